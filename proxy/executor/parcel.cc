#include "proxy/executor/parcel.h"

namespace devgate::executor {

SysResult<Parcel> Parcel::pack(const Forwarded& call, Link::Lane& lane,
                               const std::shared_ptr<Link>& link) {
  Parcel parcel(lane);
  if (call.ioctl->argument == Argument::kNone) return parcel;
  parcel.argument_ = TRY(parcel.add(call.argument));
  for (const Marshalled::Nested& nested : call.marshalled.nested)
    parcel.swap(nested.pointer, TRY(parcel.add(nested.bytes)));
  for (const auto& [place, number, kind] : call.marshalled.descriptors) {
    // A device file's number is the executor's already.
    if (kind->type == DescriptorIn::Type::kDeviceFile) continue;
    const Reply kept = TRY(lane.ask({Op::kKeep}, number));
    parcel.descriptors_.emplace_back(link, kept.object);
    parcel.swap(place, kept.value);
  }
  if (call.ioctl->argument == Argument::kValue)
    parcel.argument_ = call.ioctl->fields[0].load(parcel.copies_[0].in_lane);
  return parcel;
}

SysResult<uint64_t> Parcel::add(std::span<std::byte> original) {
  const size_t length = original.size();
  constexpr uint64_t kAlignment = alignof(std::max_align_t);
  const auto place = Extent::of(used_, length);
  if (!place || place->end > kLaneBytes) return fail(E2BIG);
  const Copy copy{original, lane_->data().subspan(place->start, length)};
  std::copy_n(copy.original.data(), length, copy.in_lane.data());
  copies_.push_back(copy);
  used_ = (place->end + kAlignment - 1) / kAlignment * kAlignment;
  return lane_->far_address() + place->start;
}

void Parcel::swap(const Place& place, uint64_t value) {
  place.field().store(copies_[place.buffer].in_lane, value);
  swapped_.push_back(place);
}

void Parcel::unpack() {
  for (const Place& place : swapped_) {
    const Copy& copy = copies_[place.buffer];
    place.field().store(copy.in_lane, place.field().load(copy.original));
  }
  for (const auto& [original, in_lane] : copies_) {
    std::copy_n(in_lane.data(), in_lane.size(), original.data());
  }
}

}  // namespace devgate::executor
