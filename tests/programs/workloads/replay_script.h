// What a recorded NVIDIA driver expects and answers, as tests/nvidia/replay.py writes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <vector>

#include "policy/base/extent.h"

namespace devgate::replay {

using Bytes = std::vector<std::byte>;

// A field whose value differs from one run to the next.
struct Slot {
  enum class Kind : char { kPointer = 'p', kDescriptor = 'd', kPin = 'm' };

  Kind kind = Kind::kPointer;
  size_t offset = 0;
  size_t width = 0;
  uint64_t target = 0;  // the index of a buffer or a file, or the length of a pinned range
};

struct Buffer {
  Bytes in;
  Bytes out;
  std::vector<Slot> slots;
};

struct Call {
  std::string name;
  size_t file = 0;  // counts the client's opens
  std::string node;
  uint64_t marker = 0;  // at both ends of the memory that is pinned or mapped
  Extent mapped;        // empty for an ioctl
  uint32_t request = 0;
  std::vector<Buffer> buffers;  // the argument first, and each before those that it points to
};

struct Script {
  Extent client_addresses;
  Extent client_descriptors;
  Bytes card_info;
  std::vector<Call> calls;
};

std::optional<Script> read_script(std::istream& text);

}  // namespace devgate::replay
