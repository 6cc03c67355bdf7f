// Runs a command in a sandbox that a broker has made ready.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "proxy/broker/folder.h"

namespace devgate {

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
};

struct LaunchOptions {
  std::vector<std::string> command;
  std::optional<User> user;  // set when root launches
  std::vector<std::string> readable;
  std::vector<std::string> writable;
  bool network = false;
  bool preload = true;
  bool quiet = false;
};

struct Finished {
  Result<int> exit_code;
  Counters counters;
};

// Returns once the sandbox is gone and its devices are free.
Finished launch(const SandboxFolder& folder, const LaunchOptions& options);

}  // namespace devgate
