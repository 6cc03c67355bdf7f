// devgate-escort: started by a broker, never by hand.
#include "proxy/broker/cgroups.h"
#include "proxy/escort/supervisor_protocol.h"
#include "proxy/escort/supervise.h"

int main() {
  devgate::join_helpers_cgroup();
  return devgate::report_failure(devgate::escort::kReadyChannel, devgate::escort::run().error());
}
