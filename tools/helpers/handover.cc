// devgate-handover: started by a broker, never by hand.
#include <cstdlib>

#include "proxy/broker/cgroups.h"
#include "proxy/hand_over/supervise.h"
#include "proxy/os/print_error.h"

int main() {
  devgate::join_helpers_cgroup();
  const auto done = devgate::hand_over::run();
  if (done) return EXIT_SUCCESS;
  devgate::print_error("devgate-handover: " + done.error().message);
  return EXIT_FAILURE;
}
