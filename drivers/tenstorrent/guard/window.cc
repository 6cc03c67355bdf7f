#include "drivers/tenstorrent/guard/window.h"

#include "drivers/bytes.h"

namespace devgate::tenstorrent::guard {

SysResult<> Window::point(const Aim& aim) {
  if (aim_ == aim) return {};
  aim_.reset();
  combining_.reset();
  TRY(call_driver(*file_, TENSTORRENT_IOCTL_CONFIGURE_TLB,
                  tenstorrent_configure_tlb{.in = {.id = id_, .config = config_of(aim)}}));
  aim_ = aim;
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
SysResult<> Window::noting_failure(SysResult<> access) {
  if (!access) let_go();
  return access;
}

SysResult<> Window::load(const Aim& aim, uint64_t offset, std::span<std::byte> to) {
  TRY(point(aim));
  return noting_failure(TRY(view(Caching::kUncached))->load(offset, to));
}

SysResult<> Window::store(const Aim& aim, uint64_t offset, std::span<const std::byte> from,
                          Caching caching) {
  TRY(point(aim));
  return noting_failure(TRY(view(caching))->store(offset, from));
}

void Window::let_go() {
  aim_.reset();
  uncached_.reset();
  combining_.reset();
}

}  // namespace devgate::tenstorrent::guard
