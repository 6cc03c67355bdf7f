#include "tools/daemon/admin_service.h"

#include <spdlog/spdlog.h>

#include "devgate/v1/admin.grpc.pb.h"
#include "proxy/grpc/describe_device.h"

namespace devgate {
namespace {

using grpc::ServerContext;
using grpc::Status;
using grpc::StatusCode;

void describe_sandbox(const SandboxState& sandbox, v1::Sandbox& message) {
  message.set_id(sandbox.record.id);
  for (const Device& device : sandbox.record.devices)
    describe_device(device, *message.add_devices());
  message.set_gate_socket(sandbox.folder.gate_socket());
  message.set_folder(sandbox.folder.path);
  message.set_audit_log(sandbox.record.audit_log);
  message.set_calls(sandbox.counters.calls);
  message.set_denials(sandbox.counters.denials);
}

class AdminService final : public v1::Admin::Service {
 public:
  explicit AdminService(const Broker& broker) : broker_(broker) {}

  Status CreateSandbox(ServerContext* context, const v1::CreateSandboxRequest* asked,
                       v1::Sandbox* response) override {
    SandboxRequest request{
        {asked->devices().begin(), asked->devices().end()}, {}, asked->audit_log()};
    for (const auto& file : asked->profiles()) {
      request.sources.profiles.push_back({file.name(), file.text()});
    }
    for (const auto& file : asked->policies()) {
      request.sources.policies.push_back({file.name(), file.text()});
    }
    const auto sandbox = broker_.create(request);
    if (!sandbox) {
      spdlog::warn("refused a sandbox: {}", sandbox.error().message);
      return {StatusCode::FAILED_PRECONDITION, sandbox.error().message};
    }
    if (context->IsCancelled()) {  // nobody would ever learn its id
      std::ignore = broker_.destroy(sandbox->record.id);
      return Status::CANCELLED;
    }
    for (const Device& device : sandbox->record.devices) {
      spdlog::info("granted {} to sandbox {}", device.name, sandbox->record.id);
    }
    describe_sandbox(*sandbox, *response);
    return Status::OK;
  }

  Status ListSandboxes(ServerContext* /*context*/, const v1::ListSandboxesRequest* /*asked*/,
                       v1::ListSandboxesResponse* response) override {
    for (const SandboxState& sandbox : broker_.survey()) {
      describe_sandbox(sandbox, *response->add_sandboxes());
    }
    return Status::OK;
  }

  Status DestroySandbox(ServerContext* /*context*/, const v1::DestroySandboxRequest* asked,
                        v1::DestroySandboxResponse* /*response*/) override {
    const auto found = broker_.destroy(asked->id());
    if (!found) return {StatusCode::INTERNAL, found.error().message};
    if (!*found) return {StatusCode::NOT_FOUND, "no sandbox has this id"};
    spdlog::info("ended sandbox {}", asked->id());
    return Status::OK;
  }

 private:
  const Broker& broker_;
};

}  // namespace

std::shared_ptr<grpc::Service> make_admin_service(const Broker& broker) {
  return std::make_shared<AdminService>(broker);
}

}  // namespace devgate
