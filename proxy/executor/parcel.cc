#include "proxy/executor/parcel.h"

#include "proxy/gate/forwarded.h"
#include "proxy/os/cast.h"

namespace devgate::executor {

SysResult<Parcel> Parcel::pack(const Ioctl& ioctl, uint64_t argument, Link::Lane& lane,
                               const std::shared_ptr<Link>& link) {
  Parcel parcel(lane, argument);
  if (ioctl.argument == Argument::kNone) return parcel;
  if (ioctl.argument == Argument::kValue) {
    for (const auto& [field, descriptor] : ioctl.descriptors) {
      parcel.argument_ = TRY(parcel.lend(argument, descriptor, link));
    }
    return parcel;
  }
  parcel.argument_ = TRY(parcel.add(argument, length_of(ioctl, argument)));
  const std::span<const std::byte> given = parcel.copies_[0].original;
  for (const Pointer& pointer : ioctl.pointers) {
    const uint64_t address = pointer.address.load(given);
    const auto size = pointer.size_in(given);
    if (address == 0) continue;
    if (!size) return fail(EINVAL);
    parcel.swap(pointer.address, TRY(parcel.add(address, *size)));
  }
  for (const auto& [field, descriptor] : ioctl.descriptors) {
    parcel.swap(field, TRY(parcel.lend(field.load(given), descriptor, link)));
  }
  if (const Tail* tail = tail_of(ioctl, given); tail != nullptr && tail->descriptor) {
    for (Field field{"", ioctl.size, sizeof(int)}; field.offset < given.size();
         field.offset += sizeof(int)) {
      parcel.swap(field, TRY(parcel.lend(field.load(given), *tail->descriptor, link)));
    }
  }
  return parcel;
}

SysResult<uint64_t> Parcel::add(uint64_t address, uint64_t length) {
  constexpr uint64_t kAlignment = alignof(std::max_align_t);
  const auto place = Extent::of(used_, length);
  if (!place || place->end > kLaneBytes) return fail(E2BIG);
  const Copy copy{{pointer_to<std::byte>(address), length},
                  lane_->data().subspan(place->start, length)};
  std::copy_n(copy.original.data(), length, copy.in_lane.data());
  copies_.push_back(copy);
  used_ = (place->end + kAlignment - 1) / kAlignment * kAlignment;
  return lane_->far_address() + place->start;
}

void Parcel::swap(const Field& field, uint64_t value) {
  field.store(copies_[0].in_lane, value);
  swapped_.push_back(field);
}

// A device file's number is the executor's already.
SysResult<uint64_t> Parcel::lend(uint64_t number, const DescriptorIn& descriptor,
                                 const std::shared_ptr<Link>& link) {
  if (descriptor.type == DescriptorIn::Type::kDeviceFile || low_int(number) < 0) return number;
  const Reply kept = TRY(lane_->ask({Op::kKeep}, low_int(number)));
  descriptors_.emplace_back(link, kept.object);
  return kept.value;
}

void Parcel::unpack() {
  for (const Field& field : swapped_) {
    field.store(copies_[0].in_lane, field.load(copies_[0].original));
  }
  for (const auto& [original, in_lane] : copies_) {
    std::copy_n(in_lane.data(), in_lane.size(), original.data());
  }
}

}  // namespace devgate::executor
