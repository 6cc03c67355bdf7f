#include "proxy/worker/frontend/grpc/frontend.h"

#include <array>
#include <optional>
#include <thread>

#include "proxy/os/files.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/frontend/grpc/gate_service.h"

namespace devgate::frontend {
namespace {

constexpr size_t kMaxConnections = 256;
constexpr uint64_t kListening = 0;

class GrpcFrontend {
 public:
  GrpcFrontend(gate::Gate& gate, const os::Epoll& epoll)
      : gate_(gate), epoll_(epoll), service_(make_gate_service(gate, connections_)) {}

  SysResult<> accept(int listener) {
    os::UniqueFd socket = TRY(os::accept_from(listener, SOCK_NONBLOCK));
    if (clients_.size() >= kMaxConnections) return {};
    const pid_t process = TRY(os::peer_of(socket.get())).pid;
    auto ticket = TRY(gate_.pending_closes().watch_client(socket.get()));
    auto connection = std::make_shared<Connection>(process, std::move(ticket));
    os::UniqueFd copy = TRY(os::duplicate(socket.get()));
    TRY(epoll_.add(copy.get(), EPOLLRDHUP, ++last_key_));
    connections_.add(ipc::GrpcServer::peer_name(socket), connection);
    clients_.emplace(last_key_, Client{std::move(copy), std::move(connection)});
    if (!server_) server_.emplace(*service_);
    server_->serve(std::move(socket));
    return {};
  }

  void hang_up(uint64_t key) {
    epoll_.remove(clients_.at(key).socket.get());
    const auto close = [connection = clients_.at(key).connection] { connection->close(); };
    if (!os::start_thread(close)) close();  // a driver's release may never return
    clients_.erase(key);
  }

 private:
  struct Client {
    os::UniqueFd socket;  // a copy to watch, since gRPC does not report a connection's end
    std::shared_ptr<Connection> connection;
  };

  gate::Gate& gate_;
  const os::Epoll& epoll_;
  Connections connections_;
  std::shared_ptr<grpc::Service> service_;
  std::optional<ipc::GrpcServer> server_;
  std::map<uint64_t, Client> clients_;
  uint64_t last_key_ = kListening;
};

}  // namespace

void serve_grpc_frontend(gate::Gate& gate, int socket, const os::Epoll& epoll) {
  if (!epoll.add(socket, EPOLLIN, kListening)) std::abort();
  GrpcFrontend frontend(gate, epoll);
  std::array<epoll_event, kMaxConnections + 1> room{};
  for (;;) {
    // Hang-ups are handled first, so that a client that reconnects finds room.
    bool has_pending_client = false;
    for (const epoll_event& event : epoll.wait(room, os::kForever)) {
      const uint64_t key = event.data.u64;
      has_pending_client = has_pending_client || key == kListening;
      if (key != kListening) frontend.hang_up(key);
    }
    // Accepting fails while the worker is out of descriptors.
    if (has_pending_client && !frontend.accept(socket))
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace devgate::frontend
