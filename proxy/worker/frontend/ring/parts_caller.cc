#include "proxy/worker/frontend/ring/parts_caller.h"

#include <fmt/core.h>

#include <cstring>

#include "policy/base/cast.h"
#include "policy/rules/marshal.h"
#include "proxy/worker/frontend/ring/copy_once.h"
#include "proxy/worker/gate/open_file.h"

namespace devgate::frontend {
namespace {

// The range in which two buffers differ. Bytes that are not rewritten stay in the client's cache.
Extent difference(std::span<const std::byte> one, std::span<const std::byte> other) {
  constexpr size_t kStep = 256;
  const auto is_same = [&](size_t start, size_t end) {
    return std::memcmp(&one[start], &other[start], end - start) == 0;
  };
  Extent range{0, one.size()};
  if (is_same(0, range.end)) return {};
  while (range.length() > kStep && is_same(range.start, range.start + kStep)) range.start += kStep;
  while (range.length() > kStep && is_same(range.end - kStep, range.end)) range.end -= kStep;
  return range;
}

}  // namespace

Checked<> PartsCaller::take_parts(ring::Slot& slot, const ring::Header& header) {
  parts_.clear();
  free_room_ = slot.data;
  for (size_t index = 0; index < header.nested; ++index) {
    if (free_room_.size() < sizeof(ring::Part)) return refuse(rules::kMalformed, "too many parts");
    auto head = copy_once<ring::Part>(free_room_.data());
    if (head.size_in_slot() > free_room_.size())
      return refuse(rules::kMalformed, "a part's length");
    head.changed_from = head.length;
    head.changed_to = 0;
    parts_.push_back({head, free_room_.first(head.size_in_slot())});
    free_room_ = free_room_.subspan(head.size_in_slot());
  }
  return {};
}

Checked<PartsCaller::Held*> PartsCaller::part_holding(uint64_t address, size_t length) {
  const auto wanted = Extent::of(address, length);
  for (Held& part : parts_) {
    const auto held = Extent::of(part.head.address, part.head.length);
    if (part.head.is_descriptor == 0 && wanted && held && held->contains(*wanted)) return &part;
  }
  return refuse(rules::kBadAddress, "");
}

const PartsCaller::Held* PartsCaller::descriptor(int number) const {
  const auto found = std::ranges::find_if(parts_, [&](const Held& part) {
    return part.head.is_descriptor != 0 && part.head.address == as_register(number);
  });
  return found == parts_.end() ? nullptr : &*found;
}

int32_t PartsCaller::ask_for(const ring::Part& part) {
  if (parts_.size() >= ring::kMaxParts || part.size_in_slot() > free_room_.size())
    return ring::kNeedsTrap;
  std::memcpy(free_room_.data(), &part, sizeof(part));
  return ring::kNeedsPart;
}

// A malformed request goes on to the gate, which refuses it and records why.
std::optional<int32_t> PartsCaller::ask_for_missing(const policy::Ioctl& described,
                                                    const gate::IoctlRequest& request) {
  std::optional<ring::Part> missing;
  const auto find = [&](uint64_t address, uint64_t size) -> Checked<std::span<std::byte>> {
    if (size == 0) return std::span<std::byte>();
    const auto part = part_holding(address, size);
    if (!part) missing = ring::Part{.address = address, .length = low_word(size)};
    return TRY(part)->bytes_at(address, size);
  };
  const auto argument = find(request.argument, described.size);
  if (!argument) return ring::kNeedsTrap;
  const policy::Ioctl* ioctl = request.file->policy().profile.find_case(described, *argument);
  if (ioctl == nullptr) return std::nullopt;
  const Checked<policy::Marshalled> marshalled = policy::marshal(*ioctl, *argument, find);
  if (missing) return ask_for(*missing);
  if (!marshalled) return std::nullopt;
  for (const auto& [place, number, kind] : marshalled->descriptors) {
    // Only the tracer can copy any other kind of descriptor.
    if (kind->type != policy::DescriptorIn::Type::kDeviceFile) return ring::kNeedsTrap;
    if (descriptor(number) == nullptr)
      return ask_for({.address = as_register(number), .is_descriptor = 1});
  }
  return std::nullopt;
}

Checked<> PartsCaller::read(uint64_t address, std::span<std::byte> to) {
  if (to.empty()) return {};
  const Held& part = *TRY(part_holding(address, to.size()));
  std::copy_n(part.bytes_at(address, to.size()).data(), to.size(), to.data());
  return {};
}

Checked<> PartsCaller::write(uint64_t address, std::span<const std::byte> from) {
  if (from.empty()) return {};
  Held& part = *TRY(part_holding(address, from.size()));
  const std::span<std::byte> to = part.bytes_at(address, from.size());
  const Extent changed = difference(from, to);
  if (changed.empty()) return {};
  std::copy_n(&from[changed.start], changed.length(), &to[changed.start]);
  const uint64_t offset = address - part.head.address;
  part.head.changed_from = std::min(part.head.changed_from, low_word(offset + changed.start));
  part.head.changed_to = std::max(part.head.changed_to, low_word(offset + changed.end));
  std::memcpy(part.room.data(), &part.head, sizeof(part.head));
  return {};
}

Checked<gate::FileRef> PartsCaller::find_file(int number) {
  const Held* part = descriptor(number);
  if (gate::FileRef file = part == nullptr ? nullptr : find_proxy_fd_(part->head.inode))
    return file;
  return refuse(rules::kBadDescriptor.with(EINVAL),
                fmt::format("fd={} is not an open device", number));
}

}  // namespace devgate::frontend
