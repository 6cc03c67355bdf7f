// The types that an ioctl's argument is made of.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace devgate::policy {

// The most that one request may carry, nested buffers included.
inline constexpr uint64_t kMaxArgumentBytes = uint64_t{1} << 20;

// A descriptor that the caller names in an argument.
struct DescriptorIn {
  enum class Type : uint8_t { kEventfd, kRegularFile, kDeviceFile };
  Type type = Type::kEventfd;
  size_t kind = 0;        // of a device file: index into Profile::descriptors
  bool optional = false;  // a negative number means "none"
  bool zero_is_none = false;

  bool is_none(int number) const { return number < 0 ? optional : number == 0 && zero_is_none; }
};

// A little-endian unsigned integer inside a struct.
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

// Bits that are always set in the driver's copy, whatever the caller passed.
struct ForcedBits {
  Field field;
  uint64_t bits = 0;
};

// A field or an array that the family's guard reads.
struct Member {
  Field first;
  std::string role;
  size_t count = 1;
  size_t stride = 0;
  std::optional<Field> used;  // holds the number of entries in use

  Field at(size_t index) const { return {"", first.offset + (index * stride), first.width}; }
};

struct Struct;

// A field that holds the address of another buffer.
struct Pointer {
  std::string name;
  Field address;
  Argument direction = Argument::kIn;
  std::optional<Field> count;       // the number of elements; one if absent
  std::optional<Field> times;       // multiplies the count
  std::optional<Field> size_field;  // must hold the buffer's size
  uint64_t element_size = 0;
  uint64_t max_size = 0;
  bool counts_bits = false;          // `count` is in bits, and each element is a byte
  std::shared_ptr<const Struct> to;  // the type of an element; null for plain bytes
  size_t checked_at = 0;             // see Struct::checked_size; zero if rules cannot reach it
};

struct Struct {
  std::string name;
  uint64_t size = 0;
  int depth = 1;  // the length of the longest chain of structs that starts here

  // Rules see one run of bytes: this struct, followed by each single struct that it points to.
  // `fields` includes the nested structs' fields, under names such as "params.size".
  uint64_t checked_size = 0;
  std::vector<Field> fields;  // by offset

  std::vector<Field> zeroed;
  std::vector<Field> must_be_zero;
  std::vector<ForcedBits> forced;
  std::vector<DescriptorField> descriptors;
  std::vector<Pointer> pointers;
  std::vector<Member> members;
};

}  // namespace devgate::policy
