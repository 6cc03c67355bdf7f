#include "tools/kubelet/daemon_view.h"

#include <grpcpp/create_channel_posix.h>

#include "devgate/v1/admin.grpc.pb.h"
#include "proxy/os/socket.h"
#include "tools/common/admin_messages.h"

namespace devgate::kubelet {

Result<Offers> ask_daemon(const std::string& socket) {
  const std::string silent = "devgated does not answer at " + socket;
  os::UniqueFd connection =
      TRY(explain(os::connect_to(socket, SOCK_STREAM | SOCK_NONBLOCK), silent));
  v1::Admin::Stub daemon(grpc::CreateInsecureChannelFromFd("devgated", connection.release()));
  const auto ask = [&](auto method, auto& response) -> Result<> {
    constexpr std::chrono::seconds kTimeout{10};
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kTimeout);
    const grpc::Status status = (daemon.*method)(&context, {}, &response);
    if (!status.ok()) return fail(silent + ": " + status.error_message());
    return {};
  };
  v1::ListInventoryResponse inventory;
  v1::ListSandboxesResponse running;
  TRY(ask(&v1::Admin::Stub::ListInventory, inventory));
  TRY(ask(&v1::Admin::Stub::ListSandboxes, running));

  std::vector<lease::DeviceStatus> devices;
  for (const v1::DeviceStatus& device : inventory.devices())
    devices.push_back(common::from_message(device));
  std::set<std::string> non_pod_sandboxes;
  for (const v1::Sandbox& sandbox : running.sandboxes()) {
    if (sandbox.pod().empty()) non_pod_sandboxes.insert(sandbox.id());
  }
  return offers_of(devices, non_pod_sandboxes);
}

}  // namespace devgate::kubelet
