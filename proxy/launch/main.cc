// devgate-launch: started by a broker or by systemd, never by hand.
#include <cstdlib>

#include "policy/base/text.h"
#include "proxy/launch/for_peer.h"

int main() {
  // The command would inherit any signal that the daemon or systemd ignores.
  for (int number = 1; number < NSIG; ++number) std::ignore = std::signal(number, SIG_DFL);
  const auto done = devgate::launch::launch_for_peer(devgate::os::kFirstInherited);
  if (done) return EXIT_SUCCESS;
  std::ignore = devgate::os::write_all(
      STDERR_FILENO, "devgate-launch: " + devgate::printable(done.error().message) + "\n");
  return EXIT_FAILURE;
}
