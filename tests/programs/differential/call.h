// One call, in terms that mean the same to the model and to the kernel, and what came of it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace devgate::differential {

// Where a side keeps its open files. Opening into a slot closes what was there.
enum Slot : uint8_t {
  kContainerA,
  kContainerB,
  kGroup,
  kOtherGroup,  // shares containers with the first; its device is never opened
  kDeviceA,
  kDeviceB,
  kSlots,
};

inline constexpr size_t kEventfds = 3;

enum class Operation : uint8_t { kOpen, kClose, kIoctl, kPread, kPwrite, kMmap };

// A descriptor within an argument. Each side puts its own number there.
struct Reference {
  size_t at = 0;
  bool eventfd = false;
  size_t index = 0;  // of the eventfd, or the slot
};

struct Call {
  std::string_view kind;
  Operation operation = Operation::kIoctl;
  Slot slot = kContainerA;
  uint32_t request = 0;
  uint64_t value = 0;            // the offset, or the argument of an ioctl with no `bytes`
  uint64_t length = 0;           // of an mmap
  std::vector<std::byte> bytes;  // the buffer
  std::vector<Reference> references;
  std::optional<Slot> returns;  // where a new descriptor goes
};

struct Outcome {
  int error = 0;
  int64_t value = 0;
  std::vector<std::byte> bytes;  // the buffer afterwards
  std::array<uint64_t, kEventfds> signals{};

  bool operator==(const Outcome&) const = default;
};

inline uint32_t word_at(const std::vector<std::byte>& bytes, size_t offset) {
  uint32_t word = 0;
  if (offset + sizeof(word) <= bytes.size()) std::memcpy(&word, &bytes[offset], sizeof(word));
  return word;
}

inline void put_word(std::vector<std::byte>& bytes, size_t offset, uint64_t value) {
  std::memcpy(&bytes.at(offset), &value, sizeof(uint32_t));
}

std::string describe(const Call& call);
std::string describe(const Outcome& outcome);

}  // namespace devgate::differential
