// Admits connections to the admin socket. Each user has a gRPC server of their own, so no call can
// be mistaken for another user's, and nobody can use up another user's threads or memory.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "proxy/ipc/grpc/server.h"
#include "proxy/os/files.h"
#include "tools/devgated/daemon_state.h"

namespace devgate::daemon {

class AdminListener {
 public:
  // `daemon_state` must outlive the listener.
  AdminListener(DaemonState& daemon_state, std::filesystem::path socket);

  // Opens the socket to all users while any user is mapped, and otherwise only to the daemon's
  // user. Closes the connections of users who are no longer mapped.
  void update_access();

  // Serves a new, non-blocking connection, or closes it unread.
  void admit(os::UniqueFd socket);

 private:
  class UserServer {
   public:
    UserServer(std::shared_ptr<grpc::Service> service, const ipc::ServerLimits& limits,
               size_t max_connections);

    // Gives false if the user has too many connections.
    bool serve(os::UniqueFd socket);
    void hang_up() const;

   private:
    std::shared_ptr<grpc::Service> service_;
    std::unique_ptr<ipc::GrpcServer> server_;
    size_t max_connections_;
    std::vector<std::pair<int, os::FileId>> connections_;
  };

  struct Refusals {
    std::chrono::steady_clock::time_point until;
    std::set<uid_t> logged;
    uint64_t unlogged = 0;
  };

  UserServer& server_for(uid_t user);
  void log_refusal(uid_t user, std::string_view cause);

  DaemonState& daemon_state_;
  std::filesystem::path socket_;
  std::mutex mutex_;
  UserServer own_;
  std::map<uid_t, UserServer> by_user_;
  Refusals refusals_;
};

// The path at which a listening socket is bound.
std::filesystem::path path_of(int socket);

}  // namespace devgate::daemon
