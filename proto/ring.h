// The shared-memory transport: its layout, and the side channel on which it is set up. A client may
// be older than its worker, so whatever a version has defined stays as it is.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace devgate::ring {

inline constexpr uint32_t kVersion = 1;

inline constexpr size_t kSlots = 16;
inline constexpr size_t kMaxTransfer = size_t{1} << 20;
inline constexpr size_t kDataBytes = kMaxTransfer + 4096;  // only touched pages cost memory

// A slot's state, which is also its futex.
inline constexpr uint32_t kAnswered = 0;  // the client has the slot
inline constexpr uint32_t kAsked = 1;
inline constexpr uint32_t kAskedAndAsleep = 2;

enum class Op : uint8_t {
  kIoctl,     // `request`, with `value`, or with data if `is_buffer`
  kRead,      // `length` bytes at offset `value`, into the data
  kWrite,     // the data, to offset `value`
  kDescribe,  // how the argument of `request` is copied, in the case `value`: a Layout in the data
  kUndecodable,   // an instruction that touched offset `value` cannot be emulated
  kIsChecked,     // 1 if a mapping of `request` pages at offset `value` would have a checked part
  kIoctlInParts,  // `request`, with the address `value`; the data is `nested` Parts
};

struct Header {
  Op op = Op::kIoctl;
  uint8_t names_proxy_fd = 0;  // `file` is the inode of a proxy descriptor, not a handle
  uint8_t is_buffer = 0;
  uint8_t nested = 0;  // the data is this many Nested, their buffers, and then the main buffer
  uint32_t request = 0;
  uint32_t length = 0;  // of the data
  int32_t cpu = 0;      // the client's; a hint on whether to spin
  uint64_t file = 0;
  uint64_t value = 0;
};

struct Nested {
  uint64_t address = 0;  // from 1 to 2^63 - 1; the argument's pointer field holds the same
  uint64_t length = 0;
};

// A piece of the client's memory, whose bytes follow, or one of its descriptors. The client sends
// the argument with what its Layout predicts, and then each further part that the worker asks for.
struct Part {
  uint64_t address = 0;  // or the descriptor's number
  uint64_t inode = 0;    // of the descriptor
  uint32_t length = 0;
  uint32_t is_descriptor = 0;
  uint32_t changed_from = 0;  // the worker sets these to the bytes that the client must copy back
  uint32_t changed_to = 0;

  constexpr size_t size_in_slot() const { return sizeof(Part) + ((size_t{length} + 31) / 32 * 32); }
};

inline constexpr uint8_t kMaxParts = 32;

// Results of kIoctlInParts which mean that the request has not reached the gate.
inline constexpr int32_t kNeedsPart = INT32_MIN;      // the wanted Part follows the data
inline constexpr int32_t kNeedsTrap = INT32_MIN + 1;  // the client must make the system call

inline constexpr uint32_t kNowhere = UINT32_MAX;

struct Layout {
  uint8_t plain = 0;  // the argument needs only a flat copy of `size` bytes
  uint8_t copies_in = 0;
  uint8_t copies_out = 0;
  uint8_t may_sleep = 0;
  uint32_t size = 0;

  uint32_t in_parts = 0;  // kIoctlInParts can serve it

  // Offsets in the argument, for kIoctlInParts. Each is kNowhere if there is no such field.
  uint32_t select_at = kNowhere;  // of a 32-bit field, whose value has a Layout of its own
  uint32_t descriptor_at = kNowhere;
  uint32_t pointer_at = kNowhere;
  uint32_t pointee_size = 0;
};

// The rule, its reason and the offending value, each ended by a NUL. The rule is empty if the errno
// is the driver's.
using ErrorText = std::array<char, 1024>;

// A small call and its answer fit in the first cache line.
struct alignas(128) Slot {
  uint32_t state;
  int32_t result;  // negative: an errno
  Header header;
  std::array<std::byte, kDataBytes> data;
  ErrorText error;
};

struct Ring {
  alignas(128) uint32_t worker_asleep;  // a futex
  int32_t worker_cpu;
  std::array<Slot, kSlots> slots;
};

// An ioctl for any descriptor in a sandbox under the filter, with kVersion as its argument. It
// returns a memfd that holds a Ring for the calling process, replacing any that the process had.
inline constexpr uint32_t kOpenRingRequest = 0x0000DE02;

// An mmap flag that the kernel ignores (MAP_DENYWRITE). It says that the caller will turn faults on
// the mapping's checked parts into requests.
inline constexpr int kMapChecked = 0x0800;

// The side channel is a SOCK_SEQPACKET socket of this name, beside the sandbox's gRPC socket. Each
// RequestMessage gets one ReplyMessage. Handles belong to the connection, and are as in gate.proto.
inline constexpr const char* kSocketName = "ring.sock";

enum class ControlOp : uint32_t {
  kRing,         // value = kVersion -> a memfd that holds this connection's Ring
  kListDevices,  // -> a memfd of text, described below
  kOpen,         // path; value = 1 to write as well as read -> a handle
  kClose,        // handle
  kBuffer,       // handle of a file; value = bytes -> a handle, its DMA address, and its memfd
  kEvent,        // handle of a file -> a handle, and its eventfd, which is non-blocking
  kListener,     // carries the seccomp listener of a process in a container, which is then served
};

struct RequestMessage {
  ControlOp op = ControlOp::kRing;
  int32_t handle = 0;
  uint64_t value = 0;
  std::array<char, 256> path{};
};

struct ReplyMessage {
  int64_t result = 0;  // negative: an errno
  uint64_t address = 0;
  ErrorText error{};
};

// The list of devices is lines of tab-separated fields, with numbers in decimal. Readers skip lines
// and trailing fields that they do not know. The others belong to the device before them.
//   device  NAME  PROFILE  IS_MODEL  PCI_ADDRESS  PCI_ID  NUMA_NODE (or -1)
//   node    PATH
//   region  NAME  DESCRIPTOR_KIND  OFFSET  SIZE
//   agent   TYPE  NAME  GFXIP, and then the numbers of gate.proto's Agent, in its order

}  // namespace devgate::ring
