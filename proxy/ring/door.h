// The shared-memory frontend. The client library gets its ring on a side channel, and the preload
// library through the seccomp frontend.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "proxy/ring/server.h"

namespace devgate {

// It starts threads that never end, so it must last as long as the process.
class RingDoor {
 public:
  RingDoor(Gate& gate, FindStandIn find_stand_in)
      : gate_(gate), find_stand_in_(std::move(find_stand_in)) {}

  using TakeListener = std::function<Checked<>(UniqueFd)>;
  [[noreturn]] void serve_side_channel(int listener, TakeListener take_listener);

  // Makes a ring for a process under the filter, replacing any that it had, and returns its memfd.
  SysResult<UniqueFd> open_for(pid_t process, pid_t inner_pid, uint64_t version);

 private:
  struct NewRing {
    std::shared_ptr<RingServer> server;
    UniqueFd memfd;
  };
  struct Client {
    std::shared_ptr<Connection> connection;
    std::shared_ptr<RingServer> server;
  };

  Checked<NewRing> make_ring(std::shared_ptr<Connection> connection, uint64_t version);
  void serve_client(int socket, pid_t process);
  Checked<UniqueFd> serve_question(const ring::Question& question, UniqueFd carried,
                                   ring::Answer& answer, Client& client);
  Checked<UniqueFd> allocate(const ring::Question& question, ring::Answer& answer,
                             Connection& connection);

  static constexpr Rule kTooMany = rules::kUnavailable.with(EMFILE);

  Gate& gate_;
  FindStandIn find_stand_in_;
  TakeListener take_listener_;
  Meter rings_{256, kTooMany};
  Meter clients_{256, kTooMany};

  std::mutex mutex_;
  std::map<pid_t, std::shared_ptr<RingServer>> of_processes_;
};

}  // namespace devgate
