// The daemon's side of `Admin`, in a module of its own.
#include <grpcpp/create_channel_posix.h>

#include "devgate/v1/admin.grpc.pb.h"
#include "proxy/os/socket.h"
#include "tools/admin_messages.h"
#include "tools/cli/admin.h"

namespace devgate {
namespace {

using Stub = v1::Admin::Stub;

template <class Messages>
auto from_messages(const Messages& messages) {
  std::vector<decltype(from_message(messages[0]))> values;
  values.reserve(static_cast<size_t>(messages.size()));
  for (const auto& message : messages) values.push_back(from_message(message));
  return values;
}

class DaemonClient final : public Admin {
 public:
  DaemonClient(std::string socket, UniqueFd connection)
      : socket_(std::move(socket)),
        stub_(grpc::CreateInsecureChannelFromFd("devgated", connection.release())) {}

  Result<SandboxState> create(const SandboxRequest& request) override {
    return from_message(TRY(call(&Stub::CreateSandbox, to_message(request))));
  }

  // The daemon sees to it.
  Lines finish(const SandboxState& /*sandbox*/, const SandboxRequest& /*request*/) override {
    return {};
  }

  Result<std::vector<SandboxState>> sandboxes() override {
    return from_messages(TRY(call(&Stub::ListSandboxes, {})).sandboxes());
  }

  Result<Lines> revoke(const std::string& sandbox) override {
    v1::DestroySandboxRequest asked;
    asked.set_id(sandbox);
    const auto response = TRY(call(&Stub::DestroySandbox, asked));
    return Lines(response.problems().begin(), response.problems().end());
  }

  Result<std::vector<DeviceStatus>> devices() override {
    return from_messages(TRY(call(&Stub::ListInventory, {})).devices());
  }

  Result<Lines> reset(const std::string& spec, bool new_tenant) override {
    v1::ResetDeviceRequest asked;
    asked.set_device(spec);
    asked.set_new_tenant(new_tenant);
    const auto response = TRY(call(&Stub::ResetDevice, asked));
    return Lines(response.devices().begin(), response.devices().end());
  }

  Result<DrainProgress> drain(const std::string& spec, bool only_watch) override {
    v1::DrainRequest asked;
    asked.set_device(spec);
    asked.set_only_watch(only_watch);
    return from_message(TRY(call(&Stub::Drain, asked)));
  }

  Result<bool> resume(const std::string& spec) override {
    v1::ResumeRequest asked;
    asked.set_device(spec);
    return TRY(call(&Stub::Resume, asked)).was_drained();
  }

  Result<Lines> quarantine(const std::string& spec, const std::string& reason) override {
    v1::QuarantineDeviceRequest asked;
    asked.set_device(spec);
    asked.set_reason(reason);
    const auto response = TRY(call(&Stub::QuarantineDevice, asked));
    return Lines(response.devices().begin(), response.devices().end());
  }

  Result<Reloaded> reload(bool dry_run) override {
    v1::ReloadRequest asked;
    asked.set_dry_run(dry_run);
    return from_message(TRY(call(&Stub::Reload, asked)));
  }

 private:
  template <class Asked, class Response>
  Result<Response> call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Asked&, Response*),
                        const Asked& asked) {
    grpc::ClientContext context;
    Response response;
    const grpc::Status status = (stub_.*method)(&context, asked, &response);
    switch (status.error_code()) {
      case grpc::OK:
        return response;
      case grpc::FAILED_PRECONDITION:
      case grpc::NOT_FOUND:
      case grpc::PERMISSION_DENIED:
        return fail(status.error_message());
      case grpc::UNIMPLEMENTED:
        return fail("devgated at " + socket_ + " is of an older release; restart it");
      default:
        return fail("devgated at " + socket_ + ": " + status.error_message());
    }
  }

  std::string socket_;
  Stub stub_;
};

Result<std::unique_ptr<Admin>> connect(const std::string& socket) {
  UniqueFd connection = TRY(explain(connect_to(socket, SOCK_STREAM | SOCK_NONBLOCK),
                                    "devgated does not answer at " + socket));
  return std::make_unique<DaemonClient>(socket, std::move(connection));
}

}  // namespace

const ConnectToDaemon kConnectToDaemon = &connect;

}  // namespace devgate
