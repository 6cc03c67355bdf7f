// What on this host a guarded container must not reach.
#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "drivers/api/device.h"
#include "policy/rules/catalog.h"
#include "proxy/os/paths.h"

namespace devgate::runtime {

struct ProtectedPath {
  std::filesystem::path path;  // with no symbolic link in it
  std::string what;
  bool with_contents = true;  // else only it and its parent directories are forbidden
};

struct Host {
  std::set<std::string> node_patterns;     // of every profile
  std::vector<drivers::DeviceNode> nodes;  // those that exist, and those granted
  std::vector<ProtectedPath> kept;

  static Result<Host> probe(const std::string& admin_socket);
  Result<> add_profiles(const policy::Sources& sources);
  void keep(const std::filesystem::path& path, const std::string& what, bool with_contents = true);
};

}  // namespace devgate::runtime
