// devgate-escort: started by a broker, never by hand.
#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/jail/cgroups.h"
#include "proxy/supervisor/supervise.h"

int main() {
  devgate::jail::join_helpers_cgroup();
  return devgate::os::report_failure(devgate::supervisor::kReadyChannel,
                                     devgate::supervisor::run().error());
}
