// devgate-escort: started by a broker, never by hand.
#include "proxy/escort/protocol.h"
#include "proxy/escort/supervise.h"

int main() {
  return devgate::report_failure(devgate::escort::kReadyChannel, devgate::escort::run().error());
}
