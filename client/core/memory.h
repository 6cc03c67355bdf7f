// Regions and DMA buffers.
#pragma once

#include "client/core/connection.h"

namespace devgate::library {

struct Memory {
  Status check(uint64_t offset, uint64_t length) const;
  Status check(uint64_t offset, const void* host, size_t length) const;
  // The caller must have passed the range to `check`.
  Status read(uint64_t offset, Bytes to) const;
  Status write(uint64_t offset, ConstBytes from) const;

  // Null unless the pages are in this process.
  std::byte* data() const { return pages.as<std::byte>(); }

  std::shared_ptr<Handle> handle;  // a region's file, or the buffer itself
  uint64_t start = 0;              // within the handle
  uint64_t size = 0;
  uint64_t dma_address = 0;
  Mapping pages;
};

}  // namespace devgate::library

// NOLINTNEXTLINE(readability-identifier-naming)
struct devgate_memory : devgate::library::Object<devgate::library::Memory> {};
