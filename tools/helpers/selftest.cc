// devgate-selftest: started by `devgate selftest`, with each option's name followed by its value.
#include "tools/selftest/selftest.h"

#include <fmt/core.h>

#include "policy/spelling.h"
#include "policy/text.h"

int main(int count, char** words) try {
  const std::vector<std::string> given(std::next(words), std::next(words, count));
  devgate::Arguments arguments;
  for (size_t at = 0; at + 1 < given.size(); at += 2) arguments.add(given[at], given[at + 1]);
  const auto code = devgate::selftest::run(arguments).and_then(&devgate::flush_output);
  if (code) return *code;
  fmt::print(stderr, "devgate: {}\n", devgate::inert(devgate::in_full(code.error())));
  return devgate::kCouldNotRun;
} catch (const std::exception& error) {
  std::ignore = std::fputs(error.what(), stderr);
  return devgate::kCouldNotRun;
}
