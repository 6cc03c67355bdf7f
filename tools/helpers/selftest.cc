// devgate-selftest: started by `devgate selftest`, with each option's name followed by its value.
#include "tools/selftest/selftest.h"

#include "policy/spelling.h"
#include "proxy/os/print_error.h"

int main(int count, char** words) try {
  const std::vector<std::string> given(std::next(words), std::next(words, count));
  devgate::Arguments arguments;
  for (size_t at = 0; at + 1 < given.size(); at += 2) arguments.add(given[at], given[at + 1]);
  const auto code = devgate::selftest::run(arguments).and_then(&devgate::flush_output);
  if (code) return *code;
  devgate::print_error("devgate: " + devgate::in_full(code.error()));
  return devgate::kCouldNotRun;
} catch (const std::exception& error) {
  devgate::print_error(error.what());
  return devgate::kCouldNotRun;
}
