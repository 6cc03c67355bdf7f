// Confines the tracer, so that the kernel limits it to one sandbox.
#pragma once

#include "proxy/tracer/sandbox.h"

namespace devgate::tracer {

struct Confined {
  Sandbox::Kind kind = Sandbox::Kind::kLaunched;
  os::UniqueFd map_files;  // the channel that map_files.h describes
  os::UniqueFd
      lookup_carrier;  // for each of the worker's channels, the file that protocol.h describes
  os::UniqueFd tracer_carrier;
};

// Waits for the supervisor to name the sandbox's init, and forks. It returns in the child alone,
// which is then in the sandbox's pid and user namespaces, in the worker's cgroups, and under a
// filter. Its root holds nothing but that pid namespace's processes.
Confined become_tracer();

}  // namespace devgate::tracer
