// Walks an ioctl's argument by its type. The gate, the ring, executors and traces all use the
// result, so that they agree on the layout.
#pragma once

#include <functional>

#include "policy/base/rule.h"
#include "policy/profile/ioctl.h"

namespace devgate::policy {

inline constexpr size_t kMaxNestedBuffers = 64;

// A field in one of a request's buffers. Buffer 0 is the argument, and buffer n is nested[n - 1].
struct Place {
  size_t buffer = 0;
  size_t offset = 0;
  size_t width = 0;

  Field field() const { return {"", offset, width}; }
};

struct Marshalled {
  struct Nested {
    Place pointer;
    uint64_t address = 0;  // the pointer's original value
    Argument direction = Argument::kIn;
    std::span<std::byte> bytes;
    size_t checked_at = 0;  // as Pointer::checked_at, but from the start of the argument
  };
  struct Descriptor {
    Place place;
    int number = -1;
    const DescriptorIn* kind = nullptr;
  };
  struct Rewrite {
    Place place;
    uint64_t value = 0;
  };

  std::vector<Nested> nested;           // each comes after the buffer that points to it
  std::vector<Descriptor> descriptors;  // omits those that mean "none"
  std::vector<Rewrite> rewrites;        // what the driver gets in place of the caller's value
};

// Returns the `size` bytes at an address that an argument holds.
using Fetch = std::function<Checked<std::span<std::byte>>(uint64_t address, uint64_t size)>;

// `argument` must hold at least the fixed part. Each size is checked before its buffer is fetched.
Checked<Marshalled> marshal(const Ioctl& ioctl, std::span<const std::byte> argument,
                            const Fetch& fetch);

// Returns the Ioctl::checked_size bytes that a policy's rules check. The struct behind a null
// pointer reads as zeros.
std::vector<std::byte> checked_bytes(const Ioctl& ioctl, std::span<const std::byte> argument,
                                     const Marshalled& marshalled);

// The array that follows the fixed part, if there is one.
const Tail* tail_of(const Ioctl& ioctl, std::span<const std::byte> fixed);

// Returns the size of `count` elements, or a refusal if it exceeds `limit`.
Checked<uint64_t> array_size(const Field& count, std::span<const std::byte> argument,
                             uint64_t element_size, uint64_t limit);

}  // namespace devgate::policy
