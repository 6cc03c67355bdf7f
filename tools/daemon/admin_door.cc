#include "tools/daemon/admin_door.h"

#include <spdlog/spdlog.h>
#include <sys/un.h>

#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "tools/daemon/admin_service.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

constexpr ServerLimits kUserLimits{.message_bytes = 128 << 10,
                                   .calls_per_connection = 8,
                                   .threads = 16,
                                   .buffered_bytes = size_t{16} << 20};
constexpr size_t kUserConnections = 2 * kMaxDevices;  // `devgate run` keeps one
constexpr size_t kStrangerConnections = 16;

// Everything in these that is not for users has a mode that says so.
bool is_own_folder(const fs::path& folder, const DaemonConfig& config) {
  std::error_code ignored;
  return fs::equivalent(folder, config.broker.state_dir, ignored) ||
         fs::equivalent(folder, "/run/devgate", ignored);
}

// Whatever the mode is, `admit` judges each connection.
void change_mode(const fs::path& path, mode_t mode) {
  const auto changed = explain(sys(::chmod(path.c_str(), mode)), path.native());
  if (!changed) spdlog::warn("cannot change the mode of {}", changed.error().message);
}

}  // namespace

// Else a signal could interrupt the broker's calls on one of gRPC's threads.
AdminDoor::Desk::Desk(std::shared_ptr<grpc::Service> service, const ServerLimits& limits,
                      size_t max_connections)
    : service_(std::move(service)),
      server_(
          with_signals_blocked([&] { return std::make_unique<GrpcServer>(*service_, limits); })),
      max_connections_(max_connections) {}

bool AdminDoor::Desk::serve(UniqueFd socket) {
  // gRPC does not say when a connection ends, but its number then stops meaning that socket.
  std::erase_if(connections_, [](const auto& connection) {
    return status_of(connection.first).map(&id_of) != connection.second;
  });
  const auto status = status_of(socket.get());
  if (!status || connections_.size() >= max_connections_) return false;
  connections_.emplace_back(socket.get(), id_of(*status));
  server_->serve(std::move(socket));
  return true;
}

AdminDoor::AdminDoor(Running& running, fs::path socket)
    : running_(running),
      socket_(std::move(socket)),
      own_(make_admin_service(running), {}, SIZE_MAX) {}

AdminDoor::Desk& AdminDoor::desk_of(uid_t user) {
  if (!by_user_.contains(user)) {
    by_user_.try_emplace(user, make_admin_service(running_, user), kUserLimits, kUserConnections);
  }
  return by_user_.at(user);
}

AdminDoor::Desk& AdminDoor::desk_of_strangers() {
  if (!strangers_) strangers_.emplace(make_refusing_service(), kUserLimits, kStrangerConnections);
  return *strangers_;
}

void AdminDoor::admit(UniqueFd socket) {
  const auto peer = peer_of(socket.get());
  if (!peer) return;
  const auto broker = running_.broker();
  if (peer->uid == ::geteuid()) {
    own_.serve(std::move(socket));
  } else if (!broker->tenants().of_user(peer->uid)) {
    spdlog::warn("refused a connection from uid {}, which is not mapped to a tenant", peer->uid);
    // With no user mapped the socket's mode keeps them out, unless that has been changed.
    if (broker->tenants().has_users()) desk_of_strangers().serve(std::move(socket));
  } else if (!desk_of(peer->uid).serve(std::move(socket))) {
    spdlog::warn("refused a connection from uid {}, which has {}", peer->uid, kUserConnections);
  }
}

void AdminDoor::update_access() const {
  const bool open = running_.broker()->tenants().has_users();
  change_mode(socket_, open ? 0666 : 0600);
  for (fs::path folder = socket_.parent_path(); open && folder.has_relative_path();
       folder = folder.parent_path()) {
    const auto status = status_at(AT_FDCWD, folder / ".");
    if (!status || (status->st_mode & S_IXOTH) != 0) continue;
    if (is_own_folder(folder, running_.config())) {
      change_mode(folder, (status->st_mode & ALLPERMS) | S_IXGRP | S_IXOTH);
    } else {
      spdlog::warn("{}: its mode may keep tenants' users from the socket", folder.native());
    }
  }
}

fs::path path_of(int socket) {
  sockaddr_un address{};
  socklen_t length = sizeof(address) - 1;  // so that it ends in a NUL
  std::ignore = ::getsockname(socket, pointer_to<sockaddr>(address_of(&address)), &length);
  return std::data(address.sun_path);
}

}  // namespace devgate
