#pragma once

#include <string>
#include <vector>

namespace devgate::common {

// The options of `devgate run`, as they were typed.
struct RunOptions {
  std::vector<std::string> devices;
  std::vector<std::string> policies;
  std::string profiles;
  std::string audit;
  std::string user;
  std::string tenant;
  std::vector<std::string> readable;
  std::vector<std::string> writable;
  std::vector<std::string> variables;
  std::string record;
  bool quiet = false;
  bool network = false;
  bool no_preload = false;
  bool no_daemon = false;
  std::vector<std::string> command;
};

}  // namespace devgate::common
