// Who gets through the admin socket. Each user has a server of their own, so a call cannot be taken
// for another's, and nobody can use up another's threads or memory.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "proxy/grpc/server.h"
#include "proxy/os/files.h"
#include "tools/daemon/running.h"

namespace devgate {

class AdminDoor {
 public:
  // `running` outlives it.
  AdminDoor(Running& running, std::filesystem::path socket);

  // Lets all users reach the socket while any is mapped, and else the daemon's user alone. Closes
  // the connections of users who are no longer mapped.
  void update_access();

  // Serves a new, non-blocking connection, or closes it unread.
  void admit(UniqueFd socket);

 private:
  class Desk {
   public:
    Desk(std::shared_ptr<grpc::Service> service, const ServerLimits& limits,
         size_t max_connections);

    // False if it has all the connections that it may have.
    bool serve(UniqueFd socket);
    void hang_up() const;

   private:
    std::shared_ptr<grpc::Service> service_;
    std::unique_ptr<GrpcServer> server_;
    size_t max_connections_;
    std::vector<std::pair<int, FileId>> connections_;
  };

  struct Refusals {
    std::chrono::steady_clock::time_point until;
    std::set<uid_t> logged;
    uint64_t unlogged = 0;
  };

  Desk& desk_of(uid_t user);
  void log_refusal(uid_t user, std::string_view cause);

  Running& running_;
  std::filesystem::path socket_;
  std::mutex mutex_;
  Desk own_;
  std::map<uid_t, Desk> by_user_;
  Refusals refusals_;
};

// Where a listening socket is bound.
std::filesystem::path path_of(int socket);

}  // namespace devgate
