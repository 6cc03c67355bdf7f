// What a worker asks of an executor. Each request has passed the gate, and the worker checks the
// answers.
//
// A lane is a socket, some shared memory and a thread in the executor, and carries one call at a
// time. What a call makes is an object, known by its id until kRelease.
#pragma once

#include <array>
#include <cstdint>

#include "policy/base/access.h"
#include "policy/profile/ioctl.h"

namespace devgate::executor {

// Room for an argument's parts, and for the padding between them.
inline constexpr uint64_t kLaneBytes = 2 * policy::kMaxArgumentBytes;

// A message on the control socket. When that socket hangs up, the executor exits.
struct Control {
  enum class Kind : uint8_t { kAddLane, kInterrupt };
  uint64_t lane = 0;
  Kind kind = Kind::kAddLane;  // kAddLane carries the lane's socket
  std::array<uint8_t, 7> unused{};
};

enum class Op : uint8_t {
  kSetUp,     // the lane's memfd -> the address of its memory
  kRelease,   // any object
  kOpen,      // (length) of a path in the lane -> a file, and its number
  kTakeFile,  // file (number) that its ioctl returned -> the same
  kIoctl,     // file (request, argument) -> the result
  kRead,      // file (offset, length), into the lane -> the length
  kWrite,     // the same, from the lane
  kPages,     // file (start, end) -> how many Parts are in the lane
  kKeep,      // a descriptor -> an object, and its number
  kCopy,      // (number) -> that descriptor
  kTake,      // the same, and it is closed
  kReserve,   // (length) -> an area, and its address
  kOverlay,   // area (start, end, offset) of a descriptor
  kZeroPage,  // (address) -> a page of zeros there
  kRelay,     // file (start, end, flush) and the memfd that the sandbox writes -> a relay
  kWatch,     // relay (offset, whether, write_index)
};

// The `flush` of a relay that has no such register.
inline constexpr uint64_t kNoFlush = ~uint64_t{0};

struct RequestMessage {
  Op op = Op::kSetUp;
  Access access;
  std::array<uint8_t, 5> unused{};
  uint64_t object = 0;
  std::array<uint64_t, 3> args{};
};

struct ReplyMessage {
  int64_t error = 0;
  uint64_t object = 0;
  uint64_t value = 0;
};

struct Part {
  Extent offsets;
  uint64_t number = 0;
  uint64_t file_offset = 0;
};

}  // namespace devgate::executor
