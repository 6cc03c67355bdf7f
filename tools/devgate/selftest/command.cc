#include "tools/devgate/selftest/command.h"

#include "proxy/os/process.h"

namespace devgate::selftest {
namespace {

Result<int> become_helper(const common::Arguments& arguments) {
  std::vector<std::string> words{TRY(os::find_program("devgate-selftest"))};
  for (const common::Option& option : selftest_command().options) {
    for (const std::string& value : arguments.all(option.name))
      words.insert(words.end(), {option.name, value});
  }
  return fail(words[0] + ": " + describe(os::execute(words)));
}

}  // namespace

common::Command selftest_command() {
  return {"selftest",
          "Try an idle device and its hand-over, and write a report",
          {{"SPEC", "SPEC", "A node, a PCI address, a kind or a model", false, true},
           {"--marker", "REGION:OFFSET", "4 bytes of a TPU or PCI function that are safe to write"},
           {"--output", "FILE", "The report (default: devgate-selftest-SPEC-TIME.json)"},
           {"--policy", "FILE", "Apply this policy too (repeatable)", true},
           {"--profiles", "DIR", "A directory of more profiles and their policies"},
           {"--audit", "FILE", "Append the audit log here"},
           {"--tenant", "NAME", "The tenant to lease the device as"},
           common::no_daemon_option(),
           common::json_option()},
          &become_helper,
          "Examples:\n  devgate selftest blackhole\n"
          "  devgate selftest 0000:00:04.0 --marker bar2:0x1000"};
}

}  // namespace devgate::selftest
