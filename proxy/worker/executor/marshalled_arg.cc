#include "proxy/worker/executor/marshalled_arg.h"

namespace devgate::executor {

SysResult<MarshalledArg> MarshalledArg::pack(const gate::Forwarded& call, Link::Lane& lane,
                                             const std::shared_ptr<Link>& link) {
  MarshalledArg packed(lane);
  if (call.ioctl->argument == policy::Argument::kNone) return packed;
  packed.argument_ = TRY(packed.add(call.argument));
  for (const policy::Marshalled::Nested& nested : call.marshalled.nested)
    packed.swap(nested.pointer, TRY(packed.add(nested.bytes)));
  for (const auto& [place, number, kind] : call.marshalled.descriptors) {
    // A device file's number is the executor's already.
    if (kind->type == policy::DescriptorIn::Type::kDeviceFile) continue;
    const Reply kept = TRY(lane.ask({Op::kKeep}, number));
    packed.descriptors_.emplace_back(link, kept.object);
    packed.swap(place, kept.value);
  }
  if (call.ioctl->argument == policy::Argument::kValue)
    packed.argument_ = call.ioctl->fields[0].load(packed.copies_[0].in_lane);
  return packed;
}

SysResult<uint64_t> MarshalledArg::add(std::span<std::byte> original) {
  const size_t length = original.size();
  constexpr uint64_t kAlignment = alignof(std::max_align_t);
  const auto place = Extent::of(used_, length);
  if (!place || place->end > kLaneBytes) return fail(E2BIG);
  const Copy copy{original, lane_->data().subspan(place->start, length)};
  std::copy_n(copy.original.data(), length, copy.in_lane.data());
  copies_.push_back(copy);
  used_ = (place->end + kAlignment - 1) / kAlignment * kAlignment;
  return lane_->remote_address() + place->start;
}

void MarshalledArg::swap(const policy::Place& place, uint64_t value) {
  place.field().store(copies_[place.buffer].in_lane, value);
  swapped_.push_back(place);
}

void MarshalledArg::unpack() {
  for (const policy::Place& place : swapped_) {
    const Copy& copy = copies_[place.buffer];
    place.field().store(copy.in_lane, place.field().load(copy.original));
  }
  for (const auto& [original, in_lane] : copies_) {
    std::copy_n(in_lane.data(), in_lane.size(), original.data());
  }
}

}  // namespace devgate::executor
