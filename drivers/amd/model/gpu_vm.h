// Buffers, and the page tables through which one process's work on one GPU reaches them.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "drivers/api/model_host.h"

namespace devgate::drivers::amd::model {

inline constexpr Extent kGpuVmAperture{0x1'0000, uint64_t{1} << 47};

struct Buffer {
  enum class Kind : uint8_t { kVram, kGtt, kUserptr, kRegisters };

  Kind kind = Kind::kVram;
  uint32_t flags = 0;
  uint64_t va = 0;
  uint64_t size = 0;                     // of its pages
  uint64_t mmap_offset = 0;              // in the render node
  std::shared_ptr<DeviceMemory> memory;  // of VRAM and GTT
  uint64_t user_address = 0;
  uint32_t gpus_mapping = 0;
};

struct VmFault {
  uint64_t va = 0;
  bool read_only = false;  // if false, nothing is mapped there
};

template <class T = void>
using GpuResult = tl::expected<T, VmFault>;

class GpuVm {
 public:
  explicit GpuVm(ModelHost& host) : host_(&host) {}

  SysResult<> map(Buffer& buffer);
  SysResult<> unmap(Buffer& buffer);

  // Keeps the mapping that starts in the page of `va` from being unmapped while a queue uses it.
  // The mapping must be `size` long, unless `size` is under a page.
  SysResult<> hold(uint64_t va, uint64_t size);
  void release(uint64_t va);

  // The GPU's own accesses, to aligned words.
  GpuResult<> read(uint64_t va, std::span<uint64_t> words);
  GpuResult<uint64_t> load(uint64_t va);
  GpuResult<> store(uint64_t va, uint64_t value);
  GpuResult<> add(uint64_t va, uint64_t amount);

  // The copy engine's accesses, at any alignment. Only `copy` can go from one buffer into the next.
  GpuResult<> read_bytes(uint64_t va, std::span<std::byte> to);
  GpuResult<> write_bytes(uint64_t va, std::span<const std::byte> from);
  GpuResult<> copy(uint64_t to, uint64_t from, uint64_t length);

 private:
  struct Entry {
    Buffer* buffer = nullptr;
    uint32_t holders = 0;
  };

  struct Place {
    const Buffer* buffer = nullptr;
    uint64_t offset = 0;
  };

  GpuResult<Place> translate(uint64_t va, uint64_t length, bool write) const;
  GpuResult<Place> translate_words(uint64_t va, uint64_t length, bool write) const;

  ModelHost* host_;
  std::map<uint64_t, Entry> entries_;  // by address
};

}  // namespace devgate::drivers::amd::model
