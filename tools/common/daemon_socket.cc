#include "tools/common/daemon_socket.h"

#include <glob.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "proxy/broker/source_files.h"
#include "proxy/os/files.h"
#include "proxy/release.h"

namespace devgate::common {
namespace {

namespace fs = std::filesystem;

std::array<fs::path, 2> config_files() {
  return {"/etc/devgate/devgated.toml", fs::path(kSettingsDir) / "devgated.toml"};
}

// The package installs a file that has only a version, which sets up nothing.
Result<std::optional<DaemonAddress>> read_address(const fs::path& file) {
  const Value root = TRY(Value::parse(TRY(broker::read_source(file))));
  if (TRY(root.entries()).size() == 1) return std::nullopt;
  DaemonAddress address{kDefaultSocket, file.native() + " configures a daemon"};
  if (const Value* socket = root.find("socket"))
    address.socket = file.parent_path() / TRY(socket->text());
  return address;
}

std::optional<DaemonAddress> configured_in(const fs::path& file) {
  std::error_code ignored;
  if (fs::symlink_status(file, ignored).type() == fs::file_type::not_found) return std::nullopt;
  const auto address = read_address(file);
  if (address) return *address;
  return DaemonAddress{kDefaultSocket,
                       "the daemon's configuration cannot be read: " + address.error().message};
}

// Installing the package enables the units even where no systemd runs, as in a container.
std::optional<std::string> enabled_unit() {
  if (!os::status_at(AT_FDCWD, "/run/systemd/system")) return std::nullopt;
  glob_t links{};
  std::optional<std::string> first;
  if (::glob("/{etc,run}/systemd/system/*.{wants,requires}/devgated.{service,socket}", GLOB_BRACE,
             nullptr, &links) == 0) {
    first = *links.gl_pathv;
  }
  ::globfree(&links);
  return first;
}

}  // namespace

std::string named_socket() {
  const char* named = ::secure_getenv("DEVGATE_SOCKET");
  return named == nullptr ? "" : named;
}

std::string host_config() {
  for (const fs::path& file : config_files()) {
    if (configured_in(file)) return file;
  }
  return "";
}

DaemonAddress locate_daemon() {
  if (std::string named = named_socket(); !named.empty())
    return {std::move(named), "DEVGATE_SOCKET names that socket"};
  for (const fs::path& file : config_files()) {
    if (auto address = configured_in(file)) return std::move(*address);
  }
  if (const auto unit = enabled_unit()) return {kDefaultSocket, *unit + " enables a daemon"};
  if (os::status_at(AT_FDCWD, kDefaultSocket))
    return {kDefaultSocket, "a daemon has run here, and left that socket"};
  return {kDefaultSocket, ""};
}

}  // namespace devgate::common
