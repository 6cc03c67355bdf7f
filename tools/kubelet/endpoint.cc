#include "tools/kubelet/endpoint.h"

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <condition_variable>

#include "kubelet/device_plugin.grpc.pb.h"
#include "proxy/os/files.h"
#include "proxy/os/socket.h"
#include "tools/common/allocation.h"
#include "tools/kubelet/preference.h"

namespace devgate::kubelet {
namespace {

namespace api = v1beta1;
using grpc::ServerContext;
using grpc::Status;
using Clock = std::chrono::system_clock;

api::DeviceList list_of(const Slots& slots) {
  api::DeviceList list;
  for (const Slot& slot : slots) {
    api::DeviceList::Device& device = *list.add_devices();
    device.set_id(slot.id);
    device.set_health(slot.problem.empty() ? "Healthy" : "Unhealthy");
    if (slot.numa_node >= 0) device.mutable_topology()->add_nodes()->set_id(slot.numa_node);
  }
  return list;
}

class Service final : public api::DevicePlugin::Service {
 public:
  void offer(const Slots& slots) {
    const std::scoped_lock lock(mutex_);
    slots_ = slots;
    changed_.notify_all();
  }

  bool is_watched() const { return watchers_ > 0; }

  Status GetDevicePluginOptions(ServerContext* /*context*/, const api::Empty* /*asked*/,
                                api::Options* options) override {
    options->set_get_preferred_allocation_available(true);
    return Status::OK;
  }

  Status ListAndWatch(ServerContext* context, const api::Empty* /*asked*/,
                      grpc::ServerWriter<api::DeviceList>* stream) override {
    ++watchers_;
    Slots told = slots();
    for (bool heard = stream->Write(list_of(told)); heard && !context->IsCancelled();) {
      if (await_change(told)) heard = stream->Write(list_of(told));
    }
    --watchers_;
    return Status::OK;
  }

  Status GetPreferredAllocation(ServerContext* /*context*/, const api::Choices* asked,
                                api::Selections* response) override {
    for (const api::Choices::Choice& choice : asked->containers()) {
      const auto ids =
          prefer(slots(), {{choice.available().begin(), choice.available().end()},
                           {choice.must_include().begin(), choice.must_include().end()},
                           static_cast<size_t>(std::max(choice.size(), 0))});
      response->add_containers()->mutable_ids()->Assign(ids.begin(), ids.end());
    }
    return Status::OK;
  }

  // This leases nothing, as kubelet never says when to release. The runtime leases at each start.
  Status Allocate(ServerContext* /*context*/, const api::Selections* asked,
                  api::Allocations* response) override {
    for (const api::Selections::Selection& selection : asked->containers()) {
      const std::vector<std::string> ids(selection.ids().begin(), selection.ids().end());
      const auto devices = devices_to_grant(slots(), ids);
      if (!devices) return {grpc::FAILED_PRECONDITION, devices.error().message};
      api::Allocations::Allocation& allocation = *response->add_containers();
      for (const std::string& device : *devices) {
        api::Allocations::Node& node = *allocation.add_devices();
        node.set_container_path(common::allocation_path(device));
        node.set_host_path("/dev/null");
        node.set_permissions("r");
      }
    }
    return Status::OK;
  }

 private:
  Slots slots() const {
    const std::scoped_lock lock(mutex_);
    return slots_;
  }

  // The wait is short, since gRPC's blocking interface cannot wake a handler whose call has ended.
  bool await_change(Slots& known) {
    std::unique_lock lock(mutex_);
    const bool changed =
        changed_.wait_for(lock, std::chrono::milliseconds(250), [&] { return slots_ != known; });
    if (changed) known = slots_;
    return changed;
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Slots slots_;
  std::atomic<int> watchers_ = 0;
};

struct ShutDown {
  void operator()(grpc::Server* server) const {
    server->Shutdown(Clock::now());
    std::default_delete<grpc::Server>()(server);
  }
};

class SocketEndpoint final : public Endpoint {
 public:
  SocketEndpoint(std::filesystem::path dir, std::string resource)
      : dir_(std::move(dir)), resource_(std::move(resource)) {}

  void offer(const Slots& slots) override { service_.offer(slots); }

  Result<bool> keep_registered() override {
    if (!server_ || !os::status_at(AT_FDCWD, dir_ / socket_name())) {
      TRY(listen());
    } else if (service_.is_watched() || Clock::now() < watch_due_) {
      return false;
    }
    TRY(register_with_kubelet());
    watch_due_ = Clock::now() + kTimeout;
    return true;
  }

 private:
  static constexpr std::chrono::seconds kTimeout{5};

  std::string socket_name() const { return "devgate-" + resource_ + ".sock"; }

  Result<> listen() {
    server_.reset();  // first, since it removes the socket's path as it ends
    watch_due_ = {};
    const std::string path = dir_ / socket_name();
    grpc::ServerBuilder builder;
    builder.AddListeningPort("unix:" + path, grpc::InsecureServerCredentials());
    builder.RegisterService(&service_);
    server_.reset(builder.BuildAndStart().release());
    if (!server_) return fail("cannot listen at " + path);
    return {};
  }

  Result<> register_with_kubelet() const {
    const std::string path = dir_ / "kubelet.sock";
    os::UniqueFd connection = TRY(explain(os::connect_to(path, SOCK_STREAM | SOCK_NONBLOCK),
                                          "kubelet does not answer at " + path));
    api::Registration::Stub kubelet(
        grpc::CreateInsecureChannelFromFd("kubelet", connection.release()));
    api::RegisterRequest request;
    request.set_version("v1beta1");
    request.set_endpoint(socket_name());
    request.set_resource_name(resource_name(resource_));
    request.mutable_options()->set_get_preferred_allocation_available(true);
    grpc::ClientContext context;
    context.set_deadline(Clock::now() + kTimeout);
    api::Empty nothing;
    const Status status = kubelet.Register(&context, request, &nothing);
    if (!status.ok()) return fail("kubelet refused the registration: " + status.error_message());
    return {};
  }

  std::filesystem::path dir_;
  std::string resource_;
  Service service_;
  std::unique_ptr<grpc::Server, ShutDown> server_;
  Clock::time_point watch_due_;  // kubelet starts to watch a moment after it has answered
};

}  // namespace

std::unique_ptr<Endpoint> make_endpoint(std::filesystem::path dir, std::string resource) {
  return std::make_unique<SocketEndpoint>(std::move(dir), std::move(resource));
}

}  // namespace devgate::kubelet
