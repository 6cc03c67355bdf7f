// The ring, from libdevgate.

#include <devgate/devgate.h>

#include "tests/bench/calls.h"

namespace {

using namespace bench;

void ExpectOk(devgate_status* status) {
  if (status == nullptr) return;
  const std::string message = devgate_status_message(status);
  devgate_status_destroy(status);
  throw std::runtime_error(message);
}

void Run(const Options& options) {
  devgate_platform* platform = nullptr;
  ExpectOk(devgate_platform_connect(nullptr, DEVGATE_TRANSPORT_RING, &platform));
  devgate_device* device = nullptr;
  ExpectOk(devgate_device_open(platform, options.node.c_str(), DEVGATE_ACCESS_READ_WRITE, &device));
  Measure(options, [&] {
    uint64_t size = 0;
    ExpectOk(devgate_device_ioctl(device, BLKGETSIZE64, &size, sizeof size, nullptr, 0, nullptr));
    ExpectSize(size, options);
  });
  devgate_device_destroy(device);
  devgate_platform_destroy(platform);
}

}  // namespace

int main(int count, char** words) { return Main(count, words, Run); }
