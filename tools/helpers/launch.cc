// devgate-launch: started by a broker or by systemd, never by hand.
#include <cstdlib>

#include "policy/text.h"
#include "proxy/launch/for_caller.h"

int main() {
  // The command would inherit any signal that the daemon or systemd ignores.
  for (int number = 1; number < NSIG; ++number) std::ignore = std::signal(number, SIG_DFL);
  const auto done = devgate::launch_for_caller(devgate::kFirstInherited);
  if (done) return EXIT_SUCCESS;
  std::ignore = devgate::write_all(
      STDERR_FILENO, "devgate-launch: " + devgate::inert(done.error().message) + "\n");
  return EXIT_FAILURE;
}
