#include "tools/common/with_sandbox.h"

#include "proxy/broker/source_files.h"
#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/os/print_error.h"
#include "proxy/os/socket.h"
#include "tools/common/progress.h"

namespace devgate::common {

Result<broker::SandboxState> create_sandbox(Admin& admin, const broker::SandboxRequest& request) {
  const Progress progress(admin, request.devices);
  broker::SandboxRequest attaching = request;
  attaching.will_attach = true;
  return admin.create(attaching);
}

void end_sandbox(const ipc::SandboxDir& dir) {
  const auto connection = ipc::connect_to_supervisor(dir);
  if (connection && os::send_message(connection->get(), supervisor::Control{}))
    os::await_hang_up(connection->get());
}

Result<broker::SandboxRequest> request_for(const RunOptions& options) {
  broker::SandboxRequest request{.tenant = options.tenant};
  for (const std::string& spec : options.devices)
    request.devices.push_back(TRY(resolve_spec(spec)));
  if (!options.profiles.empty()) TRY(broker::add_dir(options.profiles, request.sources));
  for (const std::string& policy : options.policies) {
    if (!policy.empty())
      request.sources.policies.push_back(TRY(broker::read_policy_source(policy)));
  }
  if (!options.audit.empty()) {
    std::error_code error;
    request.audit_log = std::filesystem::absolute(options.audit, error);
    if (error) return fail(options.audit + ": " + error.message());
  }
  return request;
}

Result<int> with_sandbox(const broker::SandboxRequest& request, bool no_daemon,
                         const std::function<Result<int>(const broker::SandboxState&)>& use) {
  const std::unique_ptr<Admin> admin = TRY(find_admin(no_daemon));
  const broker::SandboxState sandbox = TRY(create_sandbox(*admin, request));
  Result<int> exit_code = use(sandbox);
  if (!exit_code) end_sandbox(sandbox.dir);
  const Progress progress(*admin, inventory_names(sandbox));
  for (const std::string& problem : admin->finish(sandbox, request)) {
    os::print_error("devgate: " + problem);
  }
  return exit_code;
}

}  // namespace devgate::common
