// VFIO's arguments: structs that start with argsz, and the capability chains that may follow them.
#pragma once

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "drivers/api/model_host.h"
#include "drivers/vfio/vfio_abi.h"

namespace devgate::drivers::vfio {

// Reads the first `minsz` bytes of a T, which is all that a caller must supply.
template <class T>
SysResult<T> copy_in_argsz(ModelHost& host, uint64_t address, size_t minsz = sizeof(T)) {
  T value{};
  TRY(host.copy_from_user(std::as_writable_bytes(std::span(&value, 1)).first(minsz), address));
  if (value.argsz < minsz) return fail(EINVAL);
  return value;
}

// Writes as much of a T as the caller made room for.
template <class T>
SysResult<> copy_out_at_most(ModelHost& host, uint64_t address, const T& value, size_t room) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  return host.copy_to_user(address, bytes.first(std::min(room, bytes.size())));
}

class CapabilityChain {
 public:
  // `start` is the size of the struct that the chain follows.
  explicit CapabilityChain(uint32_t start) : start_(start) {}

  // Adds version 1 of a capability. `body` is what follows its header.
  void add(uint16_t id, std::vector<uint64_t> body) { entries_.push_back({id, std::move(body)}); }

  // Writes the chain after `info` and sets cap_offset, or else raises argsz to the size needed.
  template <class Info>
  SysResult<> copy_out_after(ModelHost& host, uint64_t address, Info& info) const {
    std::vector<uint64_t> words;
    const auto end = [&](size_t more) {
      return static_cast<uint32_t>(start_ + (words.size() + more) * sizeof(uint64_t));
    };
    for (const Entry& entry : entries_) {
      const uint32_t next = &entry == &entries_.back() ? 0 : end(1 + entry.body.size());
      words.push_back(std::bit_cast<uint64_t>(vfio_info_cap_header{entry.id, 1, next}));
      words.insert(words.end(), entry.body.begin(), entry.body.end());
    }
    if (info.argsz < end(0)) {
      info.argsz = end(0);
      info.cap_offset = 0;
      return {};
    }
    info.cap_offset = start_;
    return host.copy_to_user(address + start_, std::as_bytes(std::span(words)));
  }

 private:
  struct Entry {
    uint16_t id = 0;
    std::vector<uint64_t> body;
  };

  uint32_t start_;
  std::vector<Entry> entries_;
};

}  // namespace devgate::drivers::vfio
