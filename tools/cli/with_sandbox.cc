#include "tools/cli/with_sandbox.h"

#include "proxy/broker/source_files.h"
#include "proxy/escort/supervisor_protocol.h"
#include "proxy/os/print_error.h"
#include "proxy/os/socket.h"
#include "tools/cli/progress.h"

namespace devgate {

Result<SandboxState> create_sandbox(Admin& admin, const SandboxRequest& request) {
  const Progress progress(admin, request.devices);
  SandboxRequest attended = request;
  attended.will_attach = true;
  return admin.create(attended);
}

void end_sandbox(const SandboxFolder& folder) {
  const auto connection = connect_to_escort(folder);
  if (connection && send_message(connection->get(), escort::Control{}))
    await_hang_up(connection->get());
}

Result<SandboxRequest> request_for(const RunOptions& options) {
  SandboxRequest request{.tenant = options.tenant};
  for (const std::string& spec : options.devices)
    request.devices.push_back(TRY(resolve_spec(spec)));
  if (!options.profiles.empty()) TRY(add_folder(options.profiles, request.sources));
  for (const std::string& policy : options.policies) {
    if (!policy.empty()) request.sources.policies.push_back(TRY(read_policy_source(policy)));
  }
  if (!options.audit.empty()) {
    std::error_code error;
    request.audit_log = std::filesystem::absolute(options.audit, error);
    if (error) return fail(options.audit + ": " + error.message());
  }
  return request;
}

Result<int> with_sandbox(const SandboxRequest& request, bool no_daemon,
                         const std::function<Result<int>(const SandboxState&)>& use) {
  const std::unique_ptr<Admin> admin = TRY(find_admin(no_daemon));
  const SandboxState sandbox = TRY(create_sandbox(*admin, request));
  Result<int> exit_code = use(sandbox);
  if (!exit_code) end_sandbox(sandbox.folder);
  const Progress progress(*admin, inventory_names(sandbox));
  for (const std::string& problem : admin->finish(sandbox, request)) {
    print_error("devgate: " + problem);
  }
  return exit_code;
}

}  // namespace devgate
