// One DPU's bank. It costs nothing until something other than zeros is stored in it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "drivers/api/all_zeros.h"
#include "drivers/upmem/model/spec.h"
#include "policy/base/extent.h"

namespace devgate::drivers::upmem::model {

// Every range must lie within kMramBytes.
class Mram {
 public:
  void read(uint64_t offset, std::span<std::byte> to) const;
  void write(uint64_t offset, std::span<const std::byte> from);
  void fill(Extent range, std::byte value);
  void zero(Extent range);

  uint64_t allocated_chunks() const;

 private:
  static constexpr uint64_t kChunkBytes = 2 << 20;

  // Bytes outside `held` count as zeros and are never touched, so they take no pages.
  struct Chunk {
    std::unique_ptr<std::array<std::byte, kChunkBytes>> storage;
    Extent held;

    std::span<std::byte> bytes(Extent part) const;
    std::span<std::byte> hold(Extent part);
  };

  // Calls visit(index of a chunk, the part of it, bytes before that part).
  template <class Visit>
  static void split(Extent range, Visit visit);

  std::array<Chunk, kMramBytes / kChunkBytes> chunks_;
};

}  // namespace devgate::drivers::upmem::model
