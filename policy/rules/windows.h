// Which offsets of a device file may be touched, and how.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "policy/base/access.h"
#include "policy/base/extent.h"
#include "policy/base/rule.h"

namespace devgate::policy {

enum class Mode : uint8_t { kDirect, kChecked, kDeny };

struct Window {
  Extent offsets;              // as the sandbox names them
  uint64_t driver_offset = 0;  // the driver's offset for offsets.start
  size_t region = 0;
  Mode mode = Mode::kDeny;
  Access access;
  Rule rule;

  Window clipped_to(Extent bounds) const {
    Window part = *this;
    part.offsets = offsets.clipped_to(bounds);
    part.driver_offset += part.offsets.start - offsets.start;
    return part;
  }
  Extent driver_offsets() const { return {driver_offset, driver_offset + offsets.length()}; }
};

// The windows of one kind of descriptor.
class WindowTable {
 public:
  // The windows must not overlap.
  explicit WindowTable(std::vector<Window> windows);

  std::span<const Window> all() const { return windows_; }

  // A read or write passes only if windows of one region cover all of it. Returns the first window.
  Checked<const Window*> decide_access(Extent offsets, Access access) const;

  // A mapping passes if windows cover some of it. Returns the covered parts; the rest must fault.
  // As in a driver, a direct part that lacks the rights fails the whole mapping.
  Checked<std::vector<Window>> decide_mapping(Extent offsets, Access access) const;

 private:
  std::span<const Window> overlapping(Extent offsets) const;

  std::vector<Window> windows_;  // by offset
};

}  // namespace devgate::policy
