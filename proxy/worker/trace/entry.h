// What a trace holds: each request, with all that the gate learnt from its caller and its driver.
// That is enough to put the same request to another gate.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proxy/worker/gate/request.h"

namespace devgate::trace {

// NOLINTNEXTLINE(readability-enum-initial-value): kLast is no new value
enum class Topic : uint8_t {
  // Queries to the caller.
  kProcess,
  kLiveness,
  kRead,      // (address, length)
  kProbe,     // (address)
  kShare,     // (address, length)
  kDupFd,     // (descriptor)
  kFindFile,  // (descriptor)
  // Queries to the driver.
  kOpen,
  kIoctl,   // (request, the number of buffers that it writes)
  kLoad,    // (offset, length)
  kMark,    // (mark)
  kRetire,  // of ExportedMemory
  kLast = kRetire,
};

struct Query {
  Topic topic = Topic::kProcess;
  uint64_t first = 0;
  uint64_t second = 0;
  bool operator==(const Query&) const = default;
};

struct Reply {
  int error = 0;
  uint64_t value = 0;
  std::string bytes;
  bool operator==(const Reply&) const = default;
};

struct Exchange {
  Query query;
  Reply reply;
  bool after_verdict = false;
  uint64_t times = 1;  // in a row
};

// Each request describes its file, so that a trace can begin at any moment.
struct FileInfo {
  uint64_t id = 0;
  size_t device = 0;
  size_t kind = 0;
  Access access;
  pid_t opener = 0;
};

// The client that an executor served.
struct Client {
  pid_t process = 0;
  uint64_t connection = 0;
  auto operator<=>(const Client&) const = default;
};

struct Entry {
  // NOLINTNEXTLINE(readability-enum-initial-value)
  enum class Kind : uint8_t { kRequest, kClose, kExit, kEnd, kLast = kEnd };
  Kind kind = Kind::kRequest;

  FileInfo file;  // for a close, and for any request but an open
  Client client;  // for an exit

  uint64_t nanoseconds = 0;  // of the monotonic clock
  gate::Request request;     // with no file and no path
  std::string path;
  std::vector<Exchange> exchanges;
  uint64_t made = 0;  // the id of a file, a buffer, an event or a mapping, which a close ends

  bool refused = false;
  std::string rule;
  std::string detail;
};

FileInfo info_of(const gate::OpenFile& file);

}  // namespace devgate::trace
