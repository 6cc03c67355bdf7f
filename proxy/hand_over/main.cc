// devgate-handover: started by a broker, never by hand.
#include <cstdlib>

#include "proxy/hand_over/supervise.h"
#include "proxy/jail/cgroups.h"
#include "proxy/os/print_error.h"

int main() {
  devgate::jail::join_helpers_cgroup();
  const auto done = devgate::hand_over::run();
  if (done) return EXIT_SUCCESS;
  devgate::os::print_error("devgate-handover: " + done.error().message);
  return EXIT_FAILURE;
}
