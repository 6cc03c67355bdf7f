#include "proxy/worker/gate/pin_table.h"

#include <algorithm>
#include <vector>

#include "policy/base/cast.h"

namespace devgate::gate {

const Pin* PinTable::find(Extent range) const {
  const auto entry = entries_.find({range.start, range.end});
  return entry == entries_.end() ? nullptr : &entry->second.pin;
}

void PinTable::add(Extent range, Pin pin) {
  entries_.emplace(std::pair(range.start, range.end), Entry{added_++, std::move(pin)});
}

void PinTable::forget(Extent range) { entries_.erase({range.start, range.end}); }

void PinTable::unpin_all(drivers::DriverFile& file, const policy::Profile& profile, size_t kind) {
  // Newest first: of the pins at one address, a driver may know only the latest.
  std::map<uint64_t, std::pair<uint64_t, uint64_t>, std::greater<>> by_age;
  for (const auto& [range, entry] : entries_) {
    by_age[entry.age] = {entry.pin.memory.address, range.second - range.first};
  }
  for (const policy::Ioctl& ioctl : profile.ioctls) {
    if (ioctl.on != kind || !ioctl.unpin) continue;
    const policy::PinnedRange& unpin = *ioctl.unpin;
    std::vector<std::byte> blank(ioctl.max_size);
    if (ioctl.argsz) ioctl.argsz->store(blank, ioctl.size);
    for (const auto& [age, pinned] : by_age) {
      std::vector<std::byte> argument = blank;
      unpin.address.store(argument, pinned.first);
      unpin.size.store(argument, pinned.second);
      std::ignore = file.ioctl(ioctl.request, address_of(argument.data()));
    }
  }
  entries_.clear();
}

}  // namespace devgate::gate
