// A span of a device's memory that is harmless to write, and the marker that is left there.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "drivers/selftest/fixture.h"

namespace devgate::selftest {

class Memory {
 public:
  Memory(std::string name, size_t size) : name_(std::move(name)), size_(size) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  const std::string& name() const { return name_; }
  size_t size() const { return size_; }

  // Each of these transfers the whole span.
  virtual client::Status write(std::span<const std::byte> from) const = 0;
  virtual client::Status read(std::span<std::byte> to) const = 0;

 private:
  std::string name_;
  size_t size_;
};

using FoundMemory = Outcome<std::unique_ptr<Memory>>;

inline constexpr const char* kNoKnownMemory =
    "no memory of this device is known to be safe to write; name some with --marker";

// A part of a profile's region.
struct Place {
  std::string region;
  uint64_t offset = 0;
  size_t size = 4;  // every BAR takes an access of this width
};

// Parses REGION:OFFSET.
Result<Place> parse_place(const std::string& text);
// Checks that the profile has the place, and that the policy lets it be written and read.
Result<> check_place(const policy::Policy& policy, const Place& place);

FoundMemory memory_at(Fixture& fixture, const Place& place);
FoundMemory memory_in(const client::Device& file, uint64_t offset, size_t size, std::string name);

// The marker is repeated to fill a memory.
using Marker = std::array<std::byte, 8>;

Marker random_marker();
// Writes the marker, and reads it back.
CaseResult leave_marker(const Memory& memory, const Marker& marker);
// Fails if any copy of the marker is there. Leaves the memory zeroed.
CaseResult check_marker_is_gone(const Memory& memory, const Marker& marker);

}  // namespace devgate::selftest
