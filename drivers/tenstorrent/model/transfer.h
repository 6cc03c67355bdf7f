// A load or a store on its way through the chip. Routing is the same for both.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace devgate::drivers::tenstorrent::model {

constexpr bool bit(uint64_t value, uint32_t index) { return (value >> index & 1) != 0; }
constexpr uint32_t low_half(uint64_t value) { return static_cast<uint32_t>(value); }
constexpr uint32_t high_half(uint64_t value) { return static_cast<uint32_t>(value >> 32); }
constexpr uint64_t joined(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

class Transfer {
 public:
  static Transfer load(std::span<std::byte> to) { return {to, to, false}; }
  static Transfer store(std::span<const std::byte> from) { return {{}, from, true}; }
  static Transfer load(uint32_t& word) { return load(std::as_writable_bytes(std::span(&word, 1))); }
  static Transfer store(const uint32_t& word) { return store(std::as_bytes(std::span(&word, 1))); }

  bool is_store() const { return is_store_; }
  uint64_t size() const { return bytes_.size(); }
  std::span<const std::byte> source() const { return bytes_; }
  std::span<std::byte> destination() const { return destination_; }  // empty for a store

  // At most `length` bytes, from `offset` on.
  Transfer part(uint64_t offset, uint64_t length = UINT64_MAX) const {
    length = std::min(length, size() - offset);
    return is_store_ ? store(bytes_.subspan(offset, length))
                     : load(destination_.subspan(offset, length));
  }

  // Calls `serve` with the rest of the transfer and its address until none is left. `serve` returns
  // how many bytes it handled.
  void in_pieces(uint64_t address, const auto& serve) const {
    for (uint64_t done = 0; done < size();) done += serve(address + done, part(done));
  }

  // `memory` must be at least as long as the transfer.
  void apply_to(std::span<std::byte> memory) const {
    if (is_store_) {
      std::memcpy(memory.data(), bytes_.data(), size());
    } else {
      std::memcpy(destination_.data(), memory.data(), size());
    }
  }

  // Goes through 32-bit registers in ascending order. A narrow store keeps the rest of its word.
  void apply_to_registers(uint64_t address, const auto& read, const auto& write) const {
    in_pieces(address, [&](uint64_t at, Transfer rest) {
      const uint64_t skipped = at % 4;
      const Transfer piece = rest.part(0, 4 - skipped);
      uint32_t word = is_store_ && piece.size() == 4 ? 0 : read(at - skipped);
      piece.apply_to(std::as_writable_bytes(std::span(&word, 1)).subspan(skipped));
      if (is_store_) write(at - skipped, word);
      return piece.size();
    });
  }

  // Both of these methods drop a store.
  void answer_zeros() const { std::ranges::fill(destination_, std::byte{0}); }
  void time_out() const { std::ranges::fill(destination_, std::byte{0xFF}); }

 private:
  Transfer(std::span<std::byte> destination, std::span<const std::byte> bytes, bool is_store)
      : destination_(destination), bytes_(bytes), is_store_(is_store) {}

  std::span<std::byte> destination_;
  std::span<const std::byte> bytes_;
  bool is_store_;
};

}  // namespace devgate::drivers::tenstorrent::model
