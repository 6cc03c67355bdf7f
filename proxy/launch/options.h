// What a sandbox is to run, and what it is given.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "policy/base/result.h"
#include "policy/rules/environment.h"

namespace devgate::launch {

struct GivenPath {
  std::string real;   // with no symbolic link
  std::string named;  // absolute, but otherwise as it was typed
  bool writable = false;
};

struct LaunchOptions {
  std::vector<std::string> command;
  policy::Environment environment;
  std::string working_dir;  // real; empty if it has been removed
  std::vector<GivenPath> paths;
  bool network = false;
  bool preload = true;
};

// Splits a run of NUL-terminated strings.
std::vector<std::string> split_words(std::string_view bytes);

// A mapped user's options are parsed before the sandbox has its filter, so the format is minimal:
// NUL-terminated strings, each of which starts with a tag letter.
std::string encode(const LaunchOptions& options);
Result<LaunchOptions> decode_launch_options(std::string_view bytes);

}  // namespace devgate::launch
