// Waiting for interrupts.
#pragma once

#include "client/core/connection.h"

namespace devgate::library {

struct Event {
  explicit Event(std::shared_ptr<Connection> connection) : handle(std::move(connection)) {}

  // The wait ends early once the descriptor `cancel`, which may be -1, is readable.
  Status wait(int64_t timeout_ns, int cancel, uint64_t* count) const;

  Handle handle;
  std::unique_ptr<Interrupts> interrupts;
};

}  // namespace devgate::library

// NOLINTNEXTLINE(readability-identifier-naming)
struct devgate_event : devgate::library::Object<devgate::library::Event> {};
