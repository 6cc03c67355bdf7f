// Who gets through the admin socket. Each user has a server of their own, so a call cannot be taken
// for another's, and nobody can use up another's threads or memory.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "proxy/grpc/server.h"
#include "proxy/os/files.h"
#include "tools/daemon/running.h"

namespace devgate {

class AdminDoor {
 public:
  // `running` outlives it.
  AdminDoor(Running& running, std::filesystem::path socket);

  // Lets all users reach the socket while any is mapped, and else the daemon's user alone.
  void update_access() const;

  // Serves a new, non-blocking connection, or closes it. For one thread.
  void admit(UniqueFd socket);

 private:
  class Desk {
   public:
    Desk(std::shared_ptr<grpc::Service> service, const ServerLimits& limits,
         size_t max_connections);

    // False if it has all the connections that it may have.
    bool serve(UniqueFd socket);

   private:
    std::shared_ptr<grpc::Service> service_;
    std::unique_ptr<GrpcServer> server_;
    size_t max_connections_;
    std::vector<std::pair<int, FileId>> connections_;
  };

  Desk& desk_of(uid_t user);
  Desk& desk_of_strangers();

  Running& running_;
  std::filesystem::path socket_;
  Desk own_;
  std::map<uid_t, Desk> by_user_;
  std::optional<Desk> strangers_;
};

// Where a listening socket is bound.
std::filesystem::path path_of(int socket);

}  // namespace devgate
