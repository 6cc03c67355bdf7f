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

// Users may enter these directories, since each private file in them has its own mode.
bool is_own_folder(const fs::path& folder, const DaemonConfig& config) {
  std::error_code ignored;
  return fs::equivalent(folder, config.broker.state_dir, ignored) ||
         fs::equivalent(folder, "/run/devgate", ignored);
}

// A failure is only a warning, since `admit` checks each connection whatever the mode is.
void change_mode(const fs::path& path, mode_t mode) {
  const auto changed = explain(sys(::chmod(path.c_str(), mode)), path.native());
  if (!changed) spdlog::warn("cannot change the mode of {}", changed.error().message);
}

}  // namespace

// gRPC's threads block signals, which could otherwise interrupt the broker's system calls.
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

void AdminDoor::Desk::hang_up() const {
  for (const auto& [number, id] : connections_) {
    // This works on a duplicate, since gRPC may close the descriptor at any time.
    const auto copy = duplicate(number);
    if (copy && status_of(copy->get()).map(&id_of) == id) ::shutdown(copy->get(), SHUT_RDWR);
  }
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

// Any user can connect as often as they like, and must not be able to fill the log.
void AdminDoor::log_refusal(uid_t user, std::string_view cause) {
  constexpr std::chrono::minutes kPeriod{1};
  constexpr size_t kMostUsersLogged = 16;
  if (const auto now = std::chrono::steady_clock::now(); now >= refusals_.until) {
    if (refusals_.unlogged > 0) spdlog::warn("refused {} more connections", refusals_.unlogged);
    refusals_ = {.until = now + kPeriod};
  }
  if (refusals_.logged.size() < kMostUsersLogged && refusals_.logged.insert(user).second) {
    spdlog::warn("refused a connection from uid {}, which {}", user, cause);
  } else {
    ++refusals_.unlogged;
  }
}

void AdminDoor::admit(UniqueFd socket) {
  const auto peer = peer_of(socket.get());
  if (!peer) return;
  const std::scoped_lock lock(mutex_);
  if (peer->uid == ::geteuid()) {
    own_.serve(std::move(socket));
  } else if (!running_.broker()->tenants().of_user(peer->uid)) {
    log_refusal(peer->uid, "is not mapped to a tenant");
  } else if (!desk_of(peer->uid).serve(std::move(socket))) {
    log_refusal(peer->uid, fmt::format("has {}", kUserConnections));
  }
}

void AdminDoor::update_access() {
  const std::scoped_lock lock(mutex_);
  const auto broker = running_.broker();
  for (const auto& [user, desk] : by_user_) {
    if (!broker->tenants().of_user(user)) desk.hang_up();
  }
  const bool open = broker->tenants().has_users();
  change_mode(socket_, open ? 0666 : 0600);
  for (fs::path folder = socket_.parent_path(); open && folder.has_relative_path();
       folder = folder.parent_path()) {
    const auto status = status_at(AT_FDCWD, folder / ".");
    if (!status || (status->st_mode & S_IXOTH) != 0) continue;
    if (is_own_folder(folder, running_.config())) {
      change_mode(folder, (status->st_mode & ALLPERMS) | S_IXGRP | S_IXOTH);
    } else {
      spdlog::warn(
          "{}: its mode may keep tenants' users from reaching the socket; let others search it "
          "(chmod o+x)",
          folder.native());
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
