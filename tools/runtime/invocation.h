// A command line of runc's or crun's, taken apart just far enough.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace devgate::runtime {

using Words = std::vector<std::string>;

struct Option {
  std::string name;  // the long one, without dashes
  std::string value;
  Words words;  // as given
  bool known = true;
};

struct Options {
  std::vector<Option> all;

  std::optional<std::string> last(std::string_view name) const;
  bool is_on(std::string_view name) const;
  void erase(std::string_view name);
  void add(const std::string& name, const std::string& value);
  void replace(const std::string& name, const std::string& value);
};

struct Invocation {
  Options own;  // --devgate-*, which the real runtime never sees
  Options global;
  std::string command;
  Options options;  // only of the commands that we act on
  Words operands;
  Words untouched;  // everything but `own`

  static Invocation parse(const Words& words);
  Words words() const;  // from the parts, as they are now
};

}  // namespace devgate::runtime
