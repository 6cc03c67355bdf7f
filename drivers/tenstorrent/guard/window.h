// One of the driver's TLB windows onto the NoC, which only the worker configures and maps.
#pragma once

#include <memory>
#include <optional>

#include "drivers/api/backend.h"
#include "drivers/tenstorrent/guard/tlb_config.h"

namespace devgate::drivers::tenstorrent::guard {

// A processor may read a write-combining mapping speculatively. So such a mapping is used only for
// a window that shows nothing but DRAM, and is dropped when the window is reconfigured.
enum class Caching : uint8_t { kUncached, kWriteCombining };

class Window {
 public:
  // `file` must outlive the window.
  Window(DriverFile& file, const tenstorrent_allocate_tlb& allocated)
      : file_(&file),
        id_(allocated.out.id),
        offsets_{allocated.out.mmap_offset_uc - kMmapTlbUc,
                 allocated.out.mmap_offset_uc - kMmapTlbUc + allocated.in.size} {}

  DriverFile& file() const { return *file_; }
  uint32_t id() const { return id_; }
  Extent offsets() const { return offsets_; }  // as in BAR0
  uint64_t size() const { return offsets_.length(); }

  SysResult<> configure(const TlbConfig& tlb);

  // `load` and `store` configure the window first, if necessary.
  SysResult<> load(const TlbConfig& tlb, uint64_t offset, std::span<std::byte> to);
  SysResult<> store(const TlbConfig& tlb, uint64_t offset, std::span<const std::byte> from,
                    Caching caching);

  // Drops the mappings, and forgets the window's configuration.
  void unmap();

 private:
  SysResult<DeviceMapping*> view(Caching caching);
  SysResult<> unmap_on_failure(SysResult<> access);

  DriverFile* file_;
  uint32_t id_;
  Extent offsets_;
  std::optional<TlbConfig> tlb_;
  std::unique_ptr<DeviceMapping> uncached_;
  std::unique_ptr<DeviceMapping> combining_;
};

}  // namespace devgate::drivers::tenstorrent::guard
