#include "tools/devgated/admin_listener.h"

#include <spdlog/spdlog.h>
#include <sys/un.h>

#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "tools/devgated/admin_service.h"

namespace devgate::daemon {
namespace {

namespace fs = std::filesystem;

constexpr ipc::ServerLimits kUserLimits{.message_bytes = 128 << 10,
                                        .calls_per_connection = 8,
                                        .threads = 16,
                                        .buffered_bytes = size_t{16} << 20};
constexpr size_t kUserConnections = 2 * policy::kMaxDevices;  // `devgate run` keeps one

// Users may enter these directories, since each private file in them has its own mode.
bool is_own_dir(const fs::path& dir, const DaemonConfig& config) {
  std::error_code ignored;
  return fs::equivalent(dir, config.broker.state_dir, ignored) ||
         fs::equivalent(dir, "/run/devgate", ignored);
}

// A failure is only a warning, since `admit` checks each connection whatever the mode is.
void change_mode(const fs::path& path, mode_t mode) {
  const auto changed = explain(sys(::chmod(path.c_str(), mode)), path.native());
  if (!changed) spdlog::warn("cannot change the mode of {}", changed.error().message);
}

}  // namespace

// gRPC's threads block signals, which could otherwise interrupt the broker's system calls.
AdminListener::UserServer::UserServer(std::shared_ptr<grpc::Service> service,
                                      const ipc::ServerLimits& limits, size_t max_connections)
    : service_(std::move(service)),
      server_(os::with_signals_blocked(
          [&] { return std::make_unique<ipc::GrpcServer>(*service_, limits); })),
      max_connections_(max_connections) {}

bool AdminListener::UserServer::serve(os::UniqueFd socket) {
  // gRPC does not say when a connection ends, but its number then stops meaning that socket.
  std::erase_if(connections_, [](const auto& connection) {
    return os::status_of(connection.first).map(&os::id_of) != connection.second;
  });
  const auto status = os::status_of(socket.get());
  if (!status || connections_.size() >= max_connections_) return false;
  connections_.emplace_back(socket.get(), os::id_of(*status));
  server_->serve(std::move(socket));
  return true;
}

void AdminListener::UserServer::hang_up() const {
  for (const auto& [number, id] : connections_) {
    // This works on a duplicate, since gRPC may close the descriptor at any time.
    const auto copy = os::duplicate(number);
    if (copy && os::status_of(copy->get()).map(&os::id_of) == id)
      ::shutdown(copy->get(), SHUT_RDWR);
  }
}

AdminListener::AdminListener(DaemonState& daemon_state, fs::path socket)
    : daemon_state_(daemon_state),
      socket_(std::move(socket)),
      own_(make_admin_service(daemon_state), {}, SIZE_MAX) {}

AdminListener::UserServer& AdminListener::server_for(uid_t user) {
  if (!by_user_.contains(user)) {
    by_user_.try_emplace(user, make_admin_service(daemon_state_, user), kUserLimits,
                         kUserConnections);
  }
  return by_user_.at(user);
}

// Any user can connect as often as they like, and must not be able to fill the log.
void AdminListener::log_refusal(uid_t user, std::string_view cause) {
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

void AdminListener::admit(os::UniqueFd socket) {
  const auto peer = os::peer_of(socket.get());
  if (!peer) return;
  const std::scoped_lock lock(mutex_);
  if (peer->uid == ::geteuid()) {
    own_.serve(std::move(socket));
  } else if (!daemon_state_.broker()->tenants().of_user(peer->uid)) {
    log_refusal(peer->uid, "is not mapped to a tenant");
  } else if (!server_for(peer->uid).serve(std::move(socket))) {
    log_refusal(peer->uid, fmt::format("has {}", kUserConnections));
  }
}

void AdminListener::update_access() {
  const std::scoped_lock lock(mutex_);
  const auto broker = daemon_state_.broker();
  for (const auto& [user, server] : by_user_) {
    if (!broker->tenants().of_user(user)) server.hang_up();
  }
  const bool open = broker->tenants().has_users();
  change_mode(socket_, open ? 0666 : 0600);
  for (fs::path dir = socket_.parent_path(); open && dir.has_relative_path();
       dir = dir.parent_path()) {
    const auto status = os::status_at(AT_FDCWD, dir / ".");
    if (!status || (status->st_mode & S_IXOTH) != 0) continue;
    if (is_own_dir(dir, daemon_state_.config())) {
      change_mode(dir, (status->st_mode & ALLPERMS) | S_IXGRP | S_IXOTH);
    } else {
      spdlog::warn(
          "{}: its mode may keep tenants' users from reaching the socket; let others search it "
          "(chmod o+x)",
          dir.native());
    }
  }
}

fs::path path_of(int socket) {
  sockaddr_un address{};
  socklen_t length = sizeof(address) - 1;  // so that it ends in a NUL
  std::ignore = ::getsockname(socket, pointer_to<sockaddr>(address_of(&address)), &length);
  return std::data(address.sun_path);
}

}  // namespace devgate::daemon
