#pragma once

#include "proxy/launch/launch.h"

namespace devgate {

// What the sandbox is started with.
struct InitDescriptors {
  int program = -1;
  int channel = -1;
  int filter = -1;
  int preload = -1;
};

// Turns this process, just forked, into bubblewrap. Returns only on failure.
Result<> become_bubblewrap(const SandboxFolder& folder, const LaunchOptions& options,
                           InitDescriptors init);

}  // namespace devgate
