#include "client/preload/parts.h"

#include <algorithm>
#include <cstring>

#include "client/preload/next.h"
#include "client/preload/proxy_fd.h"
#include "client/preload/usable.h"

namespace devgate::preload {
namespace {

template <class T>
T load(uint64_t address) {
  T value{};
  std::memcpy(&value, pointer_to(address), sizeof(value));
  return value;
}

// Writes only what has changed. Calls often repeat, and untouched bytes stay in the worker's cache.
void copy_changes(uint64_t to, uint64_t from, size_t length) {
  constexpr size_t kStep = 256;
  for (size_t done = 0; done < length; done += kStep) {
    const size_t step = std::min(kStep, length - done);
    if (std::memcmp(pointer_to(to + done), pointer_to(from + done), step) != 0)
      std::memcpy(pointer_to(to + done), pointer_to(from + done), step);
  }
}

// The parts of one call, as they lie in a slot.
class Parts {
 public:
  explicit Parts(std::byte* data) : start_(address_of(data)), end_(start_) {}

  uint8_t count() const { return count_; }
  ring::Part asked_for() const { return load<ring::Part>(end_); }

  // Returns false if the process has no such memory or proxy descriptor. The seccomp frontend then
  // reports the error.
  bool add(ring::Part part) {
    if (part.is_descriptor != 0) {
      part.inode = proxy_fd_inode(static_cast<int>(part.address));
      if (part.inode == 0) return false;
    } else if (is_usable(part.address, part.length, true)) {
      copy_changes(end_ + sizeof(part), part.address, part.length);
    } else {
      return false;
    }
    copy_changes(end_, address_of(&part), sizeof(part));
    end_ += part.size_in_slot();
    ++count_;
    return true;
  }

  void copy_back() const {
    for (uint64_t at = start_; at < end_;) {
      const auto part = load<ring::Part>(at);
      if (part.changed_to != 0) {
        std::memcpy(pointer_to(part.address + part.changed_from),
                    pointer_to(at + sizeof(part) + part.changed_from),
                    part.changed_to - part.changed_from);
      }
      at += part.size_in_slot();
    }
  }

 private:
  uint64_t start_;
  uint64_t end_;
  uint8_t count_ = 0;
};

}  // namespace

std::optional<int32_t> call_in_parts(const HeldSlot& slot, ring::Header header,
                                     ring::Layout layout) {
  const uint64_t argument = header.value;
  if (layout.select_at != ring::kNowhere) {
    if (!is_usable(argument, layout.size, true) ||
        layout.select_at + sizeof(uint32_t) > layout.size)
      return std::nullopt;
    layout = slot.layout(header.file, header.request, load<uint32_t>(argument + layout.select_at));
  }
  Parts parts(slot.data());
  if (!parts.add({.address = argument, .length = layout.size})) return std::nullopt;
  // These two parts are sent in advance. If the worker needs others, it asks for them.
  if (layout.pointer_at != ring::kNowhere) {
    const auto address = load<uint64_t>(argument + layout.pointer_at);
    if (address != 0) parts.add({.address = address, .length = layout.pointee_size});
  }
  if (layout.descriptor_at != ring::kNowhere) {
    const auto number = load<int>(argument + layout.descriptor_at);
    if (number >= 0) parts.add({.address = static_cast<uint64_t>(number), .is_descriptor = 1});
  }
  header.op = ring::Op::kIoctlInParts;
  for (;;) {
    header.nested = parts.count();
    const int32_t result = slot.call(header);
    if (result == ring::kNeedsTrap || (result == ring::kNeedsPart && !parts.add(parts.asked_for())))
      return std::nullopt;
    if (result == ring::kNeedsPart) continue;
    parts.copy_back();
    return result;
  }
}

}  // namespace devgate::preload
