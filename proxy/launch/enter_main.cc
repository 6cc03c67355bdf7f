// devgate-enter -- COMMAND...: puts a container's command under the sandbox's filter, and runs it.
#include <sys/prctl.h>

#include "proxy/launch/enter.h"
#include "proxy/launch/init.h"
#include "proxy/os/print_error.h"
#include "proxy/os/process.h"

namespace launch = devgate::launch;
namespace os = devgate::os;

namespace {

int report_failure(const std::string& message, int exit_code) {
  os::print_error("devgate: " + message);
  return exit_code;
}

}  // namespace

int main(int count, char** words) {
  using devgate::launch::kOwnFailure;
  // Until it is under the filter, the container's other processes must not steer this one.
  if (::prctl(PR_SET_DUMPABLE, 0) != 0)
    return report_failure("PR_SET_DUMPABLE failed", kOwnFailure);
  const std::vector<std::string> all(words, std::next(words, count));
  if (all.size() < 3 || all[1] != "--") {
    return report_failure("usage: devgate-enter -- COMMAND...", kOwnFailure);
  }
  if (const auto entered = launch::enter_sandbox(); !entered) {
    return report_failure(entered.error().message, kOwnFailure);
  }
  const devgate::Errno error = os::execute({std::next(all.begin(), 2), all.end()});
  return report_failure(all[2] + ": " + devgate::describe(error),
                        error.value == ENOENT ? 127 : 126);
}
