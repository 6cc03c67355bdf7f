#include "tools/kubelet/daemon_view.h"

#include <grpcpp/create_channel_posix.h>

#include "devgate/v1/admin.grpc.pb.h"
#include "proxy/os/socket.h"
#include "tools/admin_messages.h"

namespace devgate::kubelet {

Result<Offers> ask_daemon(const std::string& socket) {
  const std::string silent = "devgated does not answer at " + socket;
  UniqueFd connection = TRY(explain(connect_to(socket, SOCK_STREAM | SOCK_NONBLOCK), silent));
  v1::Admin::Stub daemon(grpc::CreateInsecureChannelFromFd("devgated", connection.release()));
  const auto ask = [&](auto method, auto& response) -> Result<> {
    constexpr std::chrono::seconds kPatience{10};
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kPatience);
    const grpc::Status status = (daemon.*method)(&context, {}, &response);
    if (!status.ok()) return fail(silent + ": " + status.error_message());
    return {};
  };
  v1::ListInventoryResponse inventory;
  v1::ListSandboxesResponse running;
  TRY(ask(&v1::Admin::Stub::ListInventory, inventory));
  TRY(ask(&v1::Admin::Stub::ListSandboxes, running));

  std::vector<DeviceStatus> devices;
  for (const v1::DeviceStatus& device : inventory.devices())
    devices.push_back(from_message(device));
  std::set<std::string> outsiders;
  for (const v1::Sandbox& sandbox : running.sandboxes()) {
    if (sandbox.pod().empty()) outsiders.insert(sandbox.id());
  }
  return offers_of(devices, outsiders);
}

}  // namespace devgate::kubelet
