// devgate-handover: started by a broker, never by hand.
#include <cstdlib>

#include "proxy/broker/cgroups.h"
#include "proxy/hand_over/supervise.h"
#include "proxy/os/files.h"

int main() {
  devgate::join_helpers_cgroup();
  const auto done = devgate::hand_over::run();
  if (done) return EXIT_SUCCESS;
  std::ignore =
      devgate::write_all(STDERR_FILENO, "devgate-handover: " + done.error().message + "\n");
  return EXIT_FAILURE;
}
