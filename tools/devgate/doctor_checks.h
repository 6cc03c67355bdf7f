// The doctor's checks. They need no root, and only read.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "policy/rules/catalog.h"

namespace devgate::cli::doctor {

enum class Level : uint8_t {
  kOk,
  kWarning,  // some use of devgate fails, or is less safe
  kFailure,  // no sandbox starts, or none is safe
};

struct Finding {
  std::string check;
  Level level = Level::kOk;
  std::string found;
  std::string remedy;  // empty if it is ok
};

using Findings = std::vector<Finding>;

inline Finding ok(std::string check, std::string found) {
  return {std::move(check), Level::kOk, std::move(found), ""};
}
inline Finding warning(std::string check, std::string found, std::string remedy) {
  return {std::move(check), Level::kWarning, std::move(found), std::move(remedy)};
}
inline Finding failure(std::string check, std::string found, std::string remedy) {
  return {std::move(check), Level::kFailure, std::move(found), std::move(remedy)};
}

// All that the checks know of the host.
struct Machine {
  std::filesystem::path root = "/";  // holds dev, proc and sys
  uid_t user = 0;                    // who is asking
  Result<> kernel_features;
  uint64_t memlock_limit = 0;  // the hard limits
  uint64_t nofile_limit = 0;
  std::vector<std::filesystem::path> state_dirs;
  std::filesystem::path socket;
  std::string daemon_evidence;  // empty if no daemon is set up
  std::string search_path;
  std::function<Result<std::string>(const std::string&)> find_helper;
  std::function<std::optional<std::string>(const std::filesystem::path&)> selinux_label;
  std::chrono::milliseconds timeout{10'000};  // for the daemon, and each program

  // These read a file under `root`, without its last newline.
  std::optional<std::string> text(const std::filesystem::path& file) const;
  std::optional<uint64_t> number(const std::filesystem::path& file) const;
  std::optional<std::filesystem::path> find_program(const char* command) const;  // on search_path
};

Findings check_kernel(const Machine& machine);
Findings check_security_modules(const Machine& machine);
Findings check_limits(const Machine& machine, const policy::Catalog& catalog);
Findings check_devices(const Machine& machine, const policy::Catalog& catalog);
// Checks a driver that is given as NAME=VERSION. It need not be installed.
Result<Findings> check_driver(const std::string& asked, const policy::Catalog& catalog);
Findings check_permissions(const Machine& machine);
Finding check_daemon(const Machine& machine);
Findings check_programs(const Machine& machine);

}  // namespace devgate::cli::doctor
