// devgate-selftest: started by `devgate selftest`, with each option's name followed by its value.
#include "policy/base/spelling.h"
#include "proxy/os/print_error.h"
#include "tools/devgate/selftest/selftest.h"

namespace common = devgate::common;
namespace os = devgate::os;

int main(int count, char** words) try {
  const std::vector<std::string> given(std::next(words), std::next(words, count));
  common::Arguments arguments;
  for (size_t at = 0; at + 1 < given.size(); at += 2) arguments.add(given[at], given[at + 1]);
  const auto code = devgate::selftest::run(arguments).and_then(&common::flush_output);
  if (code) return *code;
  os::print_error("devgate: " + devgate::full_message(code.error()));
  return common::kCouldNotRun;
} catch (const std::exception& error) {
  os::print_error(error.what());
  return common::kCouldNotRun;
}
