#include "tools/cli/admin_client.h"

#include <grpcpp/create_channel_posix.h>

#include "devgate/v1/admin.grpc.pb.h"
#include "proxy/os/socket.h"

namespace devgate {
namespace {

Result<MadeSandbox> create_through_daemon(const std::string& socket,
                                          const SandboxRequest& request) {
  v1::CreateSandboxRequest asked;
  for (const std::string& device : request.devices) asked.add_devices(device);
  const auto copy = [](const Source& source, v1::TomlFile* file) {
    file->set_name(source.name);
    file->set_text(source.text);
  };
  for (const Source& source : request.sources.profiles) copy(source, asked.add_profiles());
  for (const Source& source : request.sources.policies) copy(source, asked.add_policies());
  asked.set_audit_log(request.audit_log);

  UniqueFd connection = TRY(explain(connect_to(socket, SOCK_STREAM | SOCK_NONBLOCK),
                                    "devgated does not answer at " + socket));
  const auto stub =
      v1::Admin::NewStub(grpc::CreateInsecureChannelFromFd("devgated", connection.release()));
  grpc::ClientContext context;
  v1::Sandbox sandbox;
  const grpc::Status status = stub->CreateSandbox(&context, asked, &sandbox);
  if (status.error_code() == grpc::FAILED_PRECONDITION) return fail(status.error_message());
  if (!status.ok()) return fail("devgated at " + socket + ": " + status.error_message());
  return MadeSandbox{{sandbox.folder()}, sandbox.audit_log()};
}

}  // namespace

const CreateThroughDaemon kCreateThroughDaemon = &create_through_daemon;

}  // namespace devgate
