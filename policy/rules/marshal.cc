#include "policy/rules/marshal.h"

#include <fmt/core.h>

namespace devgate::policy {
namespace {

tl::unexpected<Refusal> too_many(const Field& count, uint64_t given, uint64_t most) {
  return refuse(rules::kMalformed, fmt::format("{}={:#x} is above {:#x}", count.name, given, most));
}

Checked<uint64_t> pointee_size(const Pointer& pointer, std::span<const std::byte> holder) {
  if (!pointer.count) return pointer.element_size;
  const uint64_t count = pointer.count->load(holder);
  if (pointer.counts_bits) {
    if (count > 8 * pointer.max_size) return too_many(*pointer.count, count, 8 * pointer.max_size);
    return (count + 7) / 8;
  }
  const uint64_t row =
      pointer.times
          ? TRY(array_size(*pointer.times, holder, pointer.element_size, pointer.max_size))
          : pointer.element_size;
  return row == 0 ? 0 : array_size(*pointer.count, holder, row, pointer.max_size);
}

class Marshaller {
 public:
  Marshaller(const Fetch& fetch, uint64_t used) : fetch_(fetch), used_(used) {}

  // One struct among a request's buffers.
  struct Instance {
    size_t buffer = 0;
    size_t offset = 0;
    std::span<const std::byte> bytes;
    std::optional<size_t> checked_at;

    Place place(const Field& field) const { return {buffer, offset + field.offset, field.width}; }
  };

  // The profile's reader bounds the depth of this recursion.
  Checked<> walk(const Struct& type, const Instance& at) {
    for (const Field& field : type.must_be_zero) {
      if (const uint64_t value = field.load(at.bytes); value != 0)
        return refuse(rules::kMalformed, fmt::format("{}={:#x} is not 0", field.name, value));
    }
    for (const Field& field : type.zeroed) found_.rewrites.push_back({at.place(field), 0});
    for (const auto& [field, bits] : type.forced)
      found_.rewrites.push_back({at.place(field), field.load(at.bytes) | bits});
    for (const auto& [field, kind] : type.descriptors) TRY(add_descriptor(field, kind, at));
    for (const Pointer& pointer : type.pointers) TRY(follow(pointer, at));
    return {};
  }

  // The kernel reads a descriptor from the low half of a wider field.
  Checked<> add_descriptor(const Field& field, const DescriptorIn& kind, const Instance& at) {
    const auto number = static_cast<int>(field.load(at.bytes));
    if (kind.is_none(number)) {
      found_.rewrites.push_back({at.place(field), number == 0 ? 0 : ~uint64_t{0}});
    } else if (number < 0) {
      return refuse(rules::kBadDescriptor, fmt::format("fd={}", number));
    } else {
      found_.descriptors.push_back({at.place(field), number, &kind});
    }
    return {};
  }

  Marshalled take() { return std::move(found_); }

 private:
  Checked<> follow(const Pointer& pointer, const Instance& at) {
    const uint64_t address = pointer.address.load(at.bytes);
    if (address == 0) return {};  // null means the same to the driver in any process
    const uint64_t size = TRY(pointee_size(pointer, at.bytes));
    if (const auto& stated = pointer.size_field; stated && stated->load(at.bytes) != size) {
      return refuse(rules::kMalformed, fmt::format("{}={:#x} is not {:#x}", stated->name,
                                                   stated->load(at.bytes), size));
    }
    used_ += size;
    if (used_ > kMaxArgumentBytes || found_.nested.size() == kMaxNestedBuffers) {
      return refuse(rules::kMalformed,
                    fmt::format("a request carries at most {} bytes in {} buffers",
                                kMaxArgumentBytes, kMaxNestedBuffers));
    }
    const std::span<std::byte> bytes = TRY(fetch_(address, size));
    std::optional<size_t> checked_at;
    if (at.checked_at && pointer.checked_at != 0) checked_at = *at.checked_at + pointer.checked_at;
    found_.nested.push_back(
        {at.place(pointer.address), address, pointer.direction, bytes, checked_at.value_or(0)});
    const size_t buffer = found_.nested.size();
    for (size_t offset = 0; pointer.to && offset < bytes.size(); offset += pointer.to->size)
      TRY(walk(*pointer.to, {buffer, offset, bytes.subspan(offset, pointer.to->size), checked_at}));
    return {};
  }

  const Fetch& fetch_;
  uint64_t used_;
  Marshalled found_;
};

}  // namespace

Checked<Marshalled> marshal(const Ioctl& ioctl, std::span<const std::byte> argument,
                            const Fetch& fetch) {
  Marshaller marshaller(fetch, argument.size());
  const Marshaller::Instance whole{0, 0, argument, 0};
  TRY(marshaller.walk(ioctl, whole));
  if (const Tail* tail = tail_of(ioctl, argument); tail != nullptr && tail->descriptor) {
    for (size_t at = ioctl.size; at < argument.size(); at += sizeof(int))
      TRY(marshaller.add_descriptor({"", at, sizeof(int)}, *tail->descriptor, whole));
  }
  return marshaller.take();
}

std::vector<std::byte> checked_bytes(const Ioctl& ioctl, std::span<const std::byte> argument,
                                     const Marshalled& marshalled) {
  std::vector<std::byte> all(ioctl.checked_size);
  std::copy_n(argument.data(), ioctl.size, all.data());
  for (const Marshalled::Nested& nested : marshalled.nested) {
    if (nested.checked_at == 0) continue;
    const auto room = std::span(all).subspan(nested.checked_at, nested.bytes.size());
    std::copy_n(nested.bytes.data(), room.size(), room.data());
  }
  return all;
}

const Tail* tail_of(const Ioctl& ioctl, std::span<const std::byte> fixed) {
  for (const Tail& tail : ioctl.tails) {
    if (!tail.flags || (tail.flags->load(fixed) & tail.flag) != 0) return &tail;
  }
  return nullptr;
}

Checked<uint64_t> array_size(const Field& count, std::span<const std::byte> argument,
                             uint64_t element_size, uint64_t limit) {
  const uint64_t given = count.load(argument);
  const auto size = checked_multiply(given, element_size);
  if (size && *size <= limit) return *size;
  return too_many(count, given, limit / element_size);
}

}  // namespace devgate::policy
