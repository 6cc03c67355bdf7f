#include "tools/common/command.h"

#include <algorithm>
#include <cstdio>
#include <tuple>

#include "policy/base/text.h"

namespace devgate::common {

Result<> at_most_one_of(const Arguments& arguments, std::initializer_list<const char*> names) {
  std::string given;
  for (const char* name : names) {
    if (!arguments.has(name)) continue;
    if (!given.empty()) return fail(given + " and " + name + " cannot be used together");
    given = name;
  }
  return {};
}

void print(std::string_view text) {
  const auto is_plain = [](char letter) {
    return letter == '\n' || (letter >= ' ' && letter <= '~');
  };
  std::string escaped;
  if (!std::ranges::all_of(text, is_plain)) {
    for (const char letter : text) escaped += letter == '\n' ? "\n" : printable({&letter, 1});
    text = escaped;
  }
  std::ignore = std::fwrite(text.data(), 1, text.size(), stdout);
}

Result<int> flush_output(int exit_code) {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    return fail("the output could not be written");
  return exit_code;
}

}  // namespace devgate::common
