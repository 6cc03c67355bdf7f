#include "tools/devgated/admin_service.h"

#include <spdlog/spdlog.h>

#include "devgate/v1/admin.grpc.pb.h"
#include "policy/base/spelling.h"
#include "tools/common/admin_messages.h"
#include "tools/devgated/log.h"

namespace devgate::daemon {
namespace {

using grpc::ServerContext;
using grpc::Status;
using grpc::StatusCode;

os::Cancelled hang_up_of(const ServerContext* context) {
  return [context] { return context->IsCancelled(); };
}

// A cause may quote the request, and a client drops a status that is too long.
Status failure(StatusCode code, const Error& error) {
  constexpr size_t kMaxLength = 6000;
  return {code, full_message(error).substr(0, kMaxLength)};
}

std::string or_host(const std::string& spec) { return spec.empty() ? "the whole host" : spec; }

// An answer quotes records, file names and sysfs, which may hold any bytes.
Status answer_with(google::protobuf::Message& response) {
  common::repair_strings(response);
  return Status::OK;
}

class AdminService final : public v1::Admin::Service {
 public:
  AdminService(DaemonState& daemon_state, broker::PeerUid peer_uid)
      : daemon_state_(daemon_state), peer_uid_(peer_uid) {}

  Status CreateSandbox(ServerContext* context, const v1::CreateSandboxRequest* asked,
                       v1::Sandbox* response) override {
    if (Status mapped = check_mapped(); !mapped.ok()) return mapped;
    broker::SandboxRequest request = common::from_message(*asked);
    request.peer_uid = peer_uid_;
    const auto sandbox = daemon_state_.create(request, hang_up_of(context));
    if (!sandbox) return refuse("a sandbox", StatusCode::FAILED_PRECONDITION, sandbox.error());
    if (context->IsCancelled()) {  // nobody would ever learn its id
      std::ignore = daemon_state_.broker()->end(*sandbox, {});
      return Status::CANCELLED;
    }
    const LogFields fields(sandbox->record);
    for (const drivers::Device& device : sandbox->record.devices) {
      spdlog::info("granted {} to sandbox {} of tenant {}{}",
                   device.lease_name.empty() ? device.name : device.lease_name, sandbox->record.id,
                   sandbox->record.tenant, for_whom());
    }
    *response = common::to_message(*sandbox);
    return answer_with(*response);
  }

  Status ListSandboxes(ServerContext* /*context*/, const v1::ListSandboxesRequest* /*asked*/,
                       v1::ListSandboxesResponse* response) override {
    if (Status mapped = check_mapped(); !mapped.ok()) return mapped;
    const auto sandboxes = daemon_state_.broker()->list_and_gc_for(peer_uid_);
    if (!sandboxes) return failure(StatusCode::INTERNAL, sandboxes.error());
    for (const broker::SandboxState& sandbox : *sandboxes)
      *response->add_sandboxes() = common::to_message(sandbox);
    return answer_with(*response);
  }

  Status DestroySandbox(ServerContext* context, const v1::DestroySandboxRequest* asked,
                        v1::DestroySandboxResponse* response) override {
    if (Status mapped = check_mapped(); !mapped.ok()) return mapped;
    const auto problems =
        daemon_state_.broker()->destroy(asked->id(), hang_up_of(context), peer_uid_);
    if (!problems) return failure(StatusCode::INTERNAL, problems.error());
    const std::optional<std::vector<std::string>>& lines = *problems;
    if (!lines)
      return failure(StatusCode::NOT_FOUND,
                     {asked->id() + ": no sandbox has this id; `devgate status` lists the ids"});
    const LogFields fields("SANDBOX", asked->id());
    spdlog::info("ended sandbox {}{}", asked->id(), for_whom());
    response->mutable_problems()->Assign(lines->begin(), lines->end());
    return answer_with(*response);
  }

  Status ListInventory(ServerContext* /*context*/, const v1::ListInventoryRequest* /*asked*/,
                       v1::ListInventoryResponse* response) override {
    if (Status mapped = check_mapped(); !mapped.ok()) return mapped;
    const auto devices = daemon_state_.broker()->devices(peer_uid_);
    if (!devices) return failure(StatusCode::INTERNAL, devices.error());
    for (const lease::DeviceStatus& device : *devices)
      *response->add_devices() = common::to_message(device);
    return answer_with(*response);
  }

  Status ResetDevice(ServerContext* context, const v1::ResetDeviceRequest* asked,
                     v1::ResetDeviceResponse* response) override {
    if (peer_uid_) return refuse("a reset", StatusCode::PERMISSION_DENIED, {"only root can reset"});
    const auto names =
        daemon_state_.broker()->reset(asked->device(), asked->new_tenant(), hang_up_of(context));
    if (!names) return failure(StatusCode::FAILED_PRECONDITION, names.error());
    for (const std::string& name : *names) {
      spdlog::info("reset {}{}", name, asked->new_tenant() ? ", for a new tenant" : "");
      response->add_devices(name);
    }
    return answer_with(*response);
  }

  Status Drain(ServerContext* /*context*/, const v1::DrainRequest* asked,
               v1::DrainResponse* response) override {
    if (peer_uid_) return refuse("a drain", StatusCode::PERMISSION_DENIED, {"only root can drain"});
    const auto progress = daemon_state_.broker()->drain(asked->device(), asked->only_watch());
    if (!progress) return failure(StatusCode::FAILED_PRECONDITION, progress.error());
    if (!asked->only_watch()) spdlog::info("draining {}", or_host(asked->device()));
    *response = common::to_message(*progress);
    return answer_with(*response);
  }

  Status Resume(ServerContext* /*context*/, const v1::ResumeRequest* asked,
                v1::ResumeResponse* response) override {
    if (peer_uid_)
      return refuse("to resume", StatusCode::PERMISSION_DENIED, {"only root can resume"});
    const auto was_drained = daemon_state_.broker()->resume(asked->device());
    if (!was_drained) return failure(StatusCode::FAILED_PRECONDITION, was_drained.error());
    if (*was_drained) spdlog::info("resumed {}", or_host(asked->device()));
    response->set_was_drained(*was_drained);
    return answer_with(*response);
  }

  Status QuarantineDevice(ServerContext* /*context*/, const v1::QuarantineDeviceRequest* asked,
                          v1::QuarantineDeviceResponse* response) override {
    if (peer_uid_)
      return refuse("a quarantine", StatusCode::PERMISSION_DENIED, {"only root can quarantine"});
    const auto names = daemon_state_.broker()->quarantine(asked->device(), asked->reason());
    if (!names) return failure(StatusCode::FAILED_PRECONDITION, names.error());
    for (const std::string& name : *names) {
      const LogFields device("DEVICE", name);
      spdlog::warn("an operator quarantined {}", name);
      response->add_devices(name);
    }
    return answer_with(*response);
  }

  Status Reload(ServerContext* /*context*/, const v1::ReloadRequest* asked,
                v1::ReloadResponse* response) override {
    if (peer_uid_)
      return refuse("a reload", StatusCode::PERMISSION_DENIED, {"only root can reload"});
    const auto reloaded = daemon_state_.reload(asked->dry_run());
    if (!reloaded) return refuse("a reload", StatusCode::FAILED_PRECONDITION, reloaded.error());
    *response = common::to_message(*reloaded);
    return answer_with(*response);
  }

  Status GetSettings(ServerContext* /*context*/, const v1::GetSettingsRequest* /*asked*/,
                     v1::GetSettingsResponse* response) override {
    if (Status mapped = check_mapped(); !mapped.ok()) return mapped;
    response->set_audit_dir(daemon_state_.broker()->events().dir);
    return Status::OK;
  }

 private:
  std::string for_whom() const { return peer_uid_ ? fmt::format(" for uid {}", *peer_uid_) : ""; }

  Status refuse(std::string_view what, StatusCode code, const Error& error) const {
    Status status = failure(code, error);
    spdlog::warn("refused {}{}: {}", what, for_whom(), status.error_message());
    return status;
  }

  // A reload may have dropped the user while this call was on its way.
  Status check_mapped() const {
    if (!peer_uid_) return Status::OK;
    const auto broker = daemon_state_.broker();
    const auto tenant = broker->tenants().of_user(*peer_uid_);
    return tenant ? Status::OK : refuse("a call", StatusCode::PERMISSION_DENIED, tenant.error());
  }

  DaemonState& daemon_state_;
  broker::PeerUid peer_uid_;
};

}  // namespace

std::shared_ptr<grpc::Service> make_admin_service(DaemonState& daemon_state,
                                                  broker::PeerUid peer_uid) {
  return std::make_shared<AdminService>(daemon_state, peer_uid);
}

}  // namespace devgate::daemon
