// Describes a subcommand without including CLI11, which is slow to compile.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "policy/base/result.h"

namespace devgate::common {

// Exit codes.
inline constexpr int kNoFindings = 0;
inline constexpr int kFindings = 1;
inline constexpr int kCouldNotRun = 2;

struct Option {
  std::string name;   // "--flag", or "NAME" for an operand
  std::string value;  // what the help calls it; empty for a flag
  std::string help;
  bool repeats = false;
  bool required = false;
};

inline Option json_option() { return {"--json", "", "Print JSON"}; }
inline Option no_daemon_option() {
  return {"--no-daemon", "", "Work without devgated and its policies, even if a daemon is set up"};
}

// The parsed values, by the options' names.
class Arguments {
 public:
  void add(const std::string& name, std::string value) { given_[name].push_back(std::move(value)); }

  bool has(const std::string& name) const { return given_.contains(name); }
  std::string one(const std::string& name) const { return has(name) ? given_.at(name).back() : ""; }
  std::vector<std::string> all(const std::string& name) const {
    return has(name) ? given_.at(name) : std::vector<std::string>();
  }

 private:
  std::map<std::string, std::vector<std::string>> given_;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  Result<int> (*run)(const Arguments&) = nullptr;  // an error exits with kCouldNotRun
  std::string example;
};

Result<> at_most_one_of(const Arguments& arguments, std::initializer_list<const char*> names);

// Prints on standard output, and escapes all that is not printable except newlines. Untrusted text
// must go through `printable` first, or its newlines would start lines.
void print(std::string_view text);
// Gives `exit_code`, if all that was printed has been written.
Result<int> flush_output(int exit_code);

}  // namespace devgate::common
