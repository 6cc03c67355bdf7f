// The shared-memory frontend. The client library gets its ring on a side channel, and the preload
// library through the seccomp frontend.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "proxy/worker/frontend/ring/server.h"

namespace devgate::frontend {

// It starts threads that never end, so it must last as long as the process.
class RingFrontend {
 public:
  RingFrontend(gate::Gate& gate, FindProxyFd find_proxy_fd)
      : gate_(gate), find_proxy_fd_(std::move(find_proxy_fd)) {}

  using TakeListener = std::function<Checked<>(os::UniqueFd)>;
  [[noreturn]] void serve_side_channel(int listener, TakeListener take_listener);

  // Makes a ring for a process under the filter, replacing any that it had, and returns its memfd.
  SysResult<os::UniqueFd> open_for(pid_t process, pid_t inner_pid, uint64_t version);

 private:
  struct NewRing {
    std::shared_ptr<RingServer> server;
    os::UniqueFd memfd;
  };
  struct Client {
    int socket = -1;
    std::shared_ptr<Connection> connection;
    std::shared_ptr<RingServer> server;
  };

  Checked<NewRing> make_ring(std::shared_ptr<Connection> connection, uint64_t version);
  void serve_client(int socket, pid_t process);
  Checked<os::UniqueFd> serve_request(const ring::RequestMessage& request, os::UniqueFd carried,
                                      ring::ReplyMessage& answer, Client& client);
  Checked<os::UniqueFd> allocate(const ring::RequestMessage& request, ring::ReplyMessage& answer,
                                 Connection& connection);

  static constexpr Rule kTooMany = rules::kUnavailable.with(EMFILE);

  gate::Gate& gate_;
  FindProxyFd find_proxy_fd_;
  TakeListener take_listener_;
  Meter rings_{256, kTooMany};
  Meter clients_{256, kTooMany};

  std::mutex mutex_;
  std::map<pid_t, std::shared_ptr<RingServer>> of_processes_;
};

}  // namespace devgate::frontend
