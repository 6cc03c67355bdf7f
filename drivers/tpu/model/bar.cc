#include "drivers/tpu/model/bar.h"

#include <cerrno>

namespace devgate::drivers::tpu {

Bar::Bar(ModelHost& host, Extent offsets, Access mappable, const std::vector<Extent>& windows)
    : host_(host), offsets_(offsets), mappable_(mappable) {
  windows_.reserve(windows.size());
  for (const Extent window : windows) {
    windows_.emplace_back().offsets = {.start = offsets.start + window.start,
                                       .end = offsets.start + window.end};
  }
}

SysResult<std::vector<Pages>> Bar::pages(Extent offsets, Access access) {
  if (!mappable_.covers(access)) return fail(EPERM);
  std::vector<Pages> shown;
  for (Window& window : windows_) {
    const Extent part = offsets.clipped_to(window.offsets);
    if (part.empty()) continue;
    const DeviceMemory* memory = TRY(memory_of(window));
    shown.push_back({.offsets = part,
                     .descriptor = memory->descriptor(),
                     .file_offset = part.start - window.offsets.start});
  }
  if (shown.empty()) return fail(EINVAL);
  return shown;
}

SysResult<DeviceMemory*> Bar::memory_at(uint64_t offset) {
  for (Window& window : windows_) {
    if (window.offsets.contains(offsets_.start + offset)) return memory_of(window);
  }
  return fail(EINVAL);
}

SysResult<DeviceMemory*> Bar::memory_of(Window& window) {
  if (!window.memory) window.memory = TRY(host_.allocate(window.offsets.length(), mappable_));
  return window.memory.get();
}

}  // namespace devgate::drivers::tpu
