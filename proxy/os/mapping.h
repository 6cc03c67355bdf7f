// Owned mappings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "policy/base/access.h"
#include "policy/base/extent.h"
#include "policy/base/result.h"

namespace devgate::os {

int protection_for(Access access);

class Mapping {
 public:
  static SysResult<Mapping> shared(int descriptor, uint64_t offset, uint64_t length, Access access);
  static SysResult<Mapping> anonymous(uint64_t length, Access access);

  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }
  uint64_t address() const;

  // Puts a file's pages in place of `part`, which counts from the start of this mapping.
  SysResult<> overlay(Extent part, int descriptor, uint64_t offset, Access access);

 private:
  explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}
  static SysResult<Mapping> map(int flags, int descriptor, uint64_t offset, uint64_t length,
                                Access access);

  std::span<std::byte> bytes_;
};

// Copies in words as wide as alignment allows, which registers need. A missing page is EIO.
SysResult<> guarded_read(std::span<const std::byte> registers, std::span<std::byte> to);
SysResult<> guarded_write(std::span<std::byte> registers, std::span<const std::byte> from);
// Adds atomically. A missing page is EIO.
SysResult<> guarded_add(uint64_t& word, uint64_t amount);

}  // namespace devgate::os
