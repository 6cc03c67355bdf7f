// The one description of an ioctl. Marshalling, checks, filters and audit text derive from it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "policy/extent.h"

namespace devgate {

// The most that one request may carry, nested buffers included.
inline constexpr uint64_t kMaxArgumentBytes = uint64_t{1} << 20;

// A descriptor that the caller names in an argument.
struct DescriptorIn {
  enum class Type : uint8_t { kEventfd, kRegularFile, kDeviceFile };
  Type type = Type::kEventfd;
  size_t kind = 0;        // of a device file: index into Profile::descriptors
  bool optional = false;  // a negative number means "none"
};

// A little-endian unsigned integer inside an argument. It always lies within Ioctl::size.
struct Field {
  std::string name;
  size_t offset = 0;
  size_t width = 0;

  uint64_t load(std::span<const std::byte> argument) const {
    const std::byte* bytes = argument.subspan(offset, width).data();
    // A copy of constant size is one instruction.
    const auto as = [&](auto word) {
      std::memcpy(&word, bytes, sizeof(word));
      return uint64_t{word};
    };
    if (width == sizeof(uint64_t)) return as(uint64_t{});
    if (width == sizeof(uint32_t)) return as(uint32_t{});
    return width == sizeof(uint16_t) ? as(uint16_t{}) : as(uint8_t{});
  }
  void store(std::span<std::byte> argument, uint64_t value) const {
    std::memcpy(argument.subspan(offset, width).data(), &value, std::min(width, sizeof(value)));
  }
  uint64_t largest() const { return ~uint64_t{0} >> (64 - (8 * width)); }
};

enum class Argument : uint8_t { kNone, kValue, kIn, kOut, kInOut, kDeviceName };

constexpr bool copies_in(Argument way) { return way == Argument::kIn || way == Argument::kInOut; }
constexpr bool copies_out(Argument way) { return way == Argument::kOut || way == Argument::kInOut; }

struct DescriptorField {
  Field field;
  DescriptorIn descriptor;
};

// An array that follows the struct when `flag` is set in `flags`, or always if there is no flag.
struct Tail {
  std::optional<Field> flags;
  uint64_t flag = 0;
  Field count;
  uint64_t element_size = 0;
  std::optional<DescriptorIn> descriptor;
};

// What the driver writes after the struct, and never reads.
struct Output {
  std::optional<Field> count;  // of elements; without it, there are `least` bytes
  uint64_t element_size = 1;
  uint64_t least = 0;  // the driver is asked for this many bytes even if the caller wants fewer
};

// A field that holds the address of another buffer.
struct Pointer {
  Field address;
  Argument direction = Argument::kIn;
  std::optional<Field> count;  // of elements; one if absent
  uint64_t element_size = 0;
  uint64_t max_size = 0;
  bool counts_bits = false;  // then each element is a byte

  // Of the buffer that `argument` names. Empty if that is above `max_size`.
  std::optional<uint64_t> size_in(std::span<const std::byte> argument) const {
    const uint64_t given = count ? count->load(argument) : 1;
    const auto size = counts_bits ? (given / 8) + (given % 8 == 0 ? 0 : 1)
                                  : checked_multiply(given, element_size);
    return size && *size <= max_size ? size : std::nullopt;
  }
};

// Addresses of buffers of one length, to or from one offset in the device's memories. They can be
// far too long to copy at once, so the gate repeats the request for piece after piece.
struct BufferArray {
  size_t offset = 0;  // of the first address
  size_t count = 0;
  Argument direction = Argument::kIn;
  Field length;
  Field device_offset;

  Field address(size_t index) const {
    return {"", offset + (index * sizeof(uint64_t)), sizeof(uint64_t)};
  }
};

struct DmaMap {
  Field host_address;
  Field device_address;
  Field size;
  std::optional<Field> flags;  // without it, the device may always write
  uint64_t write_flag = 0;
};

struct DmaUnmap {
  enum class Unit : uint8_t {
    kPages,     // any run of mapped pages
    kMappings,  // whole mappings; the driver returns the bytes removed in `size`
  };
  Unit unit = Unit::kPages;
  Field device_address;
  Field size;
  std::optional<Field> flags;
  uint64_t all_flag = 0;
};

// Memory that the driver pins for an open file, and knows by its address and size.
struct PinnedRange {
  Field address;
  Field size;
  std::optional<Field> flags;
  uint64_t read_only_flag = 0;
};

// What a successful call does to state that the gate tracks.
enum class Effect : uint8_t { kNone, kClearDma, kAttach, kDetach, kAllocate };

// How a call that may sleep ends when its caller gets a signal.
enum class Blocking : uint8_t { kNever, kFails, kRestarts };

struct Ioctl {
  std::string name;
  size_t index = 0;  // in Profile::ioctls
  size_t on = 0;     // index into Profile::descriptors
  uint32_t request = 0;
  Argument argument = Argument::kNone;
  uint64_t size = 0;      // of the fixed part
  uint64_t max_size = 0;  // with argsz, a tail or an output
  Blocking blocking = Blocking::kNever;
  bool owner_only = false;
  Effect effect = Effect::kNone;

  std::vector<Field> fields;  // by offset
  std::optional<Field> argsz;
  std::vector<Field> zeroed;
  std::vector<Field> region_offsets;
  std::vector<DescriptorField> descriptors;
  std::vector<Tail> tails;
  std::vector<Pointer> pointers;
  std::optional<DmaMap> dma_map;
  std::optional<DmaUnmap> dma_unmap;
  std::optional<BufferArray> buffers;
  std::optional<Output> output;
  std::optional<PinnedRange> pin;
  std::optional<PinnedRange> unpin;
  std::optional<size_t> returns;  // a new descriptor of this kind

  // Whether it changes files or DMA mappings that the gate keeps track of.
  bool changes_state() const {
    return effect != Effect::kNone || returns || dma_map || dma_unmap || pin || unpin;
  }
};

}  // namespace devgate
