// devgate-worker: started by a broker, never by hand.
#include "proxy/ipc/spec.h"
#include "proxy/worker/worker.h"

int main() {
  return devgate::os::report_failure(devgate::worker::kReadyChannel,
                                     devgate::worker::run().error());
}
