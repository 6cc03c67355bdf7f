// For a profile's `poll`: such a driver clears the event that its poll reports. A socket does not,
// so this library clears the event instead.
#pragma once

#include <sys/socket.h>
#include <sys/syscall.h>

#include "client/preload/proxy_fd.h"

namespace devgate::preload {

// `descriptor` must be a polled proxy descriptor.
inline void clear_events(int descriptor) {
  char event = 0;
  while (raw_call(SYS_recvfrom, descriptor, &event, 1, MSG_DONTWAIT) > 0) {
  }
}

}  // namespace devgate::preload
