// devgate-selftest: started by `devgate selftest`, with each option's name followed by its value.
#include "policy/base/spelling.h"
#include "proxy/os/print_error.h"
#include "tools/devgate/selftest/selftest.h"

int main(int count, char** words) try {
  const std::vector<std::string> given(std::next(words), std::next(words, count));
  devgate::common::Arguments arguments;
  for (size_t at = 0; at + 1 < given.size(); at += 2) arguments.add(given[at], given[at + 1]);
  const auto code = devgate::selftest::run(arguments).and_then(&devgate::common::flush_output);
  if (code) return *code;
  devgate::os::print_error("devgate: " + devgate::full_message(code.error()));
  return devgate::common::kCouldNotRun;
} catch (const std::exception& error) {
  devgate::os::print_error(error.what());
  return devgate::common::kCouldNotRun;
}
