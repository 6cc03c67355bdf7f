#include "drivers/tenstorrent/guard/window.h"

#include "drivers/api/bytes.h"

namespace devgate::drivers::tenstorrent::guard {

SysResult<> Window::configure(const TlbConfig& tlb) {
  if (tlb_ == tlb) return {};
  tlb_.reset();
  combining_.reset();
  TRY(call_driver(*file_, TENSTORRENT_IOCTL_CONFIGURE_TLB,
                  tenstorrent_configure_tlb{.in = {.id = id_, .config = driver_config_of(tlb)}}));
  tlb_ = tlb;
  return {};
}

SysResult<DeviceMapping*> Window::view(Caching caching) {
  const bool uncached = caching == Caching::kUncached;
  std::unique_ptr<DeviceMapping>& mapping = uncached ? uncached_ : combining_;
  const uint64_t base = uncached ? kMmapTlbUc : kMmapTlbWc;
  if (!mapping) mapping = TRY(file_->map({base + offsets_.start, base + offsets_.end}, kReadWrite));
  return mapping.get();
}

// A failure means that a reset revoked the mapping, and may have cleared the configuration.
SysResult<> Window::unmap_on_failure(SysResult<> access) {
  if (!access) unmap();
  return access;
}

SysResult<> Window::load(const TlbConfig& tlb, uint64_t offset, std::span<std::byte> to) {
  TRY(configure(tlb));
  return unmap_on_failure(TRY(view(Caching::kUncached))->load(offset, to));
}

SysResult<> Window::store(const TlbConfig& tlb, uint64_t offset, std::span<const std::byte> from,
                          Caching caching) {
  TRY(configure(tlb));
  return unmap_on_failure(TRY(view(caching))->store(offset, from));
}

void Window::unmap() {
  tlb_.reset();
  uncached_.reset();
  combining_.reset();
}

}  // namespace devgate::drivers::tenstorrent::guard
