// devgate-worker: started by a broker, never by hand.
#include "proxy/worker/worker.h"

#include "proxy/worker/spec.h"

int main() {
  return devgate::report_failure(devgate::worker::kReadyChannel, devgate::worker::run().error());
}
