#include "proxy/worker/gate/argument_copy.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "policy/base/cast.h"
#include "proxy/worker/gate/open_file.h"

namespace devgate::gate {
namespace {

Checked<uint64_t> offset_address(uint64_t address, uint64_t offset) {
  if (const auto sum = checked_add(address, offset)) return *sum;
  return refuse(rules::kBadAddress, fmt::format("address={:#x}", address));
}

}  // namespace

ArgumentCopy::ArgumentCopy(const policy::Ioctl& ioctl, const IoctlRequest& request)
    : ioctl_(&ioctl),
      file_(request.file.get()),
      address_(request.argument),
      size_given_(file_->traits().size_given(ioctl, request.request)) {}

Checked<ArgumentCopy> ArgumentCopy::take(const policy::Ioctl& ioctl, const IoctlRequest& request,
                                         Caller& caller) {
  if (request.is_buffer && ioctl.argument == policy::Argument::kValue) {
    return refuse(rules::kMalformed, "the argument is a value, not a buffer");
  }
  ArgumentCopy copy(ioctl, request);
  copy.given_.resize(ioctl.size);
  if (ioctl.argument == policy::Argument::kValue)
    ioctl.fields[0].store(copy.given_, request.argument);
  if (ioctl.argument == policy::Argument::kDeviceName) TRY(copy.take_device_name(caller));
  if (policy::copies_in(ioctl.argument)) {
    TRY(caller.read(request.argument, std::span(copy.given_).first(copy.size_given_)));
  }
  return copy;
}

// The name is read byte by byte, since it may end just before memory that cannot be read.
Checked<> ArgumentCopy::take_device_name(Caller& caller) {
  std::string name;
  for (char letter = 0; name.size() < ioctl_->max_size; name += letter) {
    TRY(caller.read(TRY(offset_address(address_, name.size())), bytes_of(letter)));
    if (letter == 0) break;
  }
  const drivers::Device& device = file_->device().description();
  if (name != device.name &&
      std::ranges::count(device.functions, name, &drivers::Function::address) == 0) {
    return refuse(rules::kOtherDevice, "name=" + name);
  }
  name += '\0';
  given_.assign(text_bytes(name).begin(), text_bytes(name).end());
  return {};
}

Checked<uint64_t> ArgumentCopy::full_size() const {
  uint64_t needed = given_.size();
  for (const policy::Tail& tail : ioctl_->tails) {
    if (tail.flags && (tail.flags->load(given_) & tail.flag) == 0) continue;
    if (&tail != policy::tail_of(*ioctl_, given_))
      return refuse(rules::kMalformed, "the flags name two kinds of data");
    needed +=
        TRY(policy::array_size(tail.count, given_, tail.element_size, ioctl_->max_size - needed));
  }
  if (!ioctl_->argsz) return needed;
  const uint64_t argsz = ioctl_->argsz->load(given_);
  if (argsz < needed) {
    return refuse(rules::kMalformed,
                  fmt::format("{}={:#x} is below {:#x}", ioctl_->argsz->name, argsz, needed));
  }
  return ioctl_->tails.empty() ? std::min(argsz, ioctl_->max_size) : needed;
}

Checked<DriverBuffer> ArgumentCopy::make_buffer(uint64_t size) const {
  return or_refuse(DriverBuffer::make(size, file_->traits().guard_pages), rules::kUnavailable,
                   "allocating a buffer");
}

Checked<> ArgumentCopy::take_rest(Caller& caller) {
  if (std::exchange(has_rest_, true)) return {};
  const size_t fixed_size = given_.size();
  given_.resize(TRY(full_size()));
  if (given_.size() > fixed_size) {
    TRY(caller.read(TRY(offset_address(address_, fixed_size)),
                    std::span(given_).subspan(fixed_size)));
  }
  // An output is read too, so that what the driver leaves untouched comes back unchanged.
  const auto copy = [&](uint64_t address, uint64_t size) -> Checked<std::span<std::byte>> {
    DriverBuffer buffer = TRY(make_buffer(size));
    TRY(caller.read(address, buffer.bytes()));
    return nested_.emplace_back(std::move(buffer)).bytes();
  };
  marshalled_ = TRY(policy::marshal(*ioctl_, given_, copy));
  return {};
}

Checked<> ArgumentCopy::check(const policy::Policy& policy, Caller& caller) {
  if (ioctl_->checked_size == ioctl_->size || policy.ioctls[ioctl_->index].checks.empty())
    return policy.decide_argument(*ioctl_, given_);
  TRY(take_rest(caller));
  return policy.decide_argument(*ioctl_, policy::checked_bytes(*ioctl_, given_, marshalled_));
}

// The driver gets room for its whole output, however little the caller wants, so that a guard can
// see all of it.
Checked<> ArgumentCopy::make_forwarded() {
  const std::optional<policy::Output>& output = ioctl_->output;
  uint64_t room = 0;
  if (output) {
    output_size_ = output->count
                       ? TRY(policy::array_size(*output->count, given_, output->element_size,
                                                ioctl_->max_size - ioctl_->size))
                       : output->least;
    room = std::max(output_size_, output->least);
  }
  forwarded_ = TRY(make_buffer(given_.size() + room));
  std::ranges::fill(forwarded().subspan(given_.size()), std::byte{0});
  std::copy_n(given_.data(), given_.size(), forwarded().data());
  if (output && output->count) swap(*output->count, room / output->element_size);
  if (ioctl_->argsz) ioctl_->argsz->store(forwarded(), given_.size());
  return {};
}

Checked<> ArgumentCopy::complete(Caller& caller) {
  TRY(take_rest(caller));
  TRY(make_forwarded());
  if (ioctl_->dma_map) swap(ioctl_->dma_map->host_address, 0);  // until its pages are shared
  for (const auto* range : {&ioctl_->pin, &ioctl_->unpin}) {
    if (*range) swap((*range)->address, 0);
  }
  // Some drivers also read this field, as a descriptor to use in place of a new one.
  if (ioctl_->returned_in) swap(*ioctl_->returned_in, as_register(-1));
  for (const auto& [place, value] : marshalled_.rewrites) swap(place, value);
  for (const policy::Marshalled::Descriptor& descriptor : marshalled_.descriptors)
    swap(descriptor.place, as_register(TRY(translate(descriptor, caller))));
  for (const policy::Marshalled::Nested& nested : marshalled_.nested)
    swap(nested.pointer, address_of(nested.bytes.data()));
  return {};
}

std::span<std::byte> ArgumentCopy::buffer_of(const policy::Place& place) const {
  return place.buffer == 0 ? forwarded() : marshalled_.nested[place.buffer - 1].bytes;
}

void ArgumentCopy::swap(const policy::Place& place, uint64_t value) {
  const policy::Field field = place.field();
  originals_.push_back({place, field.load(buffer_of(place))});
  field.store(buffer_of(place), value);
}

Checked<int> ArgumentCopy::translate(const policy::Marshalled::Descriptor& descriptor,
                                     Caller& caller) {
  const auto& [place, number, wanted] = descriptor;
  if (wanted->type != policy::DescriptorIn::Type::kDeviceFile)
    return duplicated_.emplace_back(TRY(caller.dup_fd(number, wanted->type))).get();
  const FileRef named = TRY(caller.find_file(number));
  if (&named->policy() != &file_->policy() || named->kind() != wanted->kind ||
      named->device().description().model != file_->device().description().model ||
      named->executor() != file_->executor()) {
    return refuse(rules::kBadDescriptor.with(EINVAL),
                  fmt::format("fd={} is a {} descriptor", number, named->traits().name));
  }
  files_.push_back(named);
  return named->driver()->number();
}

uint64_t ArgumentCopy::for_driver() const {
  if (ioctl_->argument == policy::Argument::kNone) return 0;
  if (ioctl_->argument == policy::Argument::kValue) return ioctl_->fields[0].load(forwarded());
  return address_of(forwarded().data());
}

std::span<std::byte> ArgumentCopy::nested(size_t offset) const {
  for (const policy::Marshalled::Nested& each : marshalled_.nested) {
    if (each.pointer.buffer == 0 && each.pointer.offset == offset) return each.bytes;
  }
  return {};
}

void ArgumentCopy::translate_region_offsets() {
  for (const policy::Field& field : ioctl_->region_offsets) {
    const uint64_t offset = field.load(forwarded());
    for (const policy::Region& region : file_->policy().profile.regions) {
      if (region.on == file_->kind() && region.offsets.contains(offset)) {
        field.store(forwarded(), region.shown_at + (offset - region.offsets.start));
      }
    }
  }
}

void ArgumentCopy::set_output(const policy::Field& field, uint64_t value) {
  originals_.insert(originals_.begin(), {{0, field.offset, field.width}, value});
}

Checked<> ArgumentCopy::copy_out(Caller& caller, bool succeeded) {
  for (const auto& [place, value] : std::views::reverse(originals_))
    place.field().store(buffer_of(place), value);
  for (const policy::Marshalled::Nested& nested : marshalled_.nested) {
    if (succeeded && copies_out(nested.direction)) TRY(caller.write(nested.address, nested.bytes));
  }
  const std::span<std::byte> answer = forwarded();
  if (succeeded && output_size_ > 0) {
    return caller.write(TRY(offset_address(address_, ioctl_->size)),
                        answer.subspan(ioctl_->size, output_size_));
  }
  if (!policy::copies_out(ioctl_->argument)) return {};
  if (ioctl_->argsz && ioctl_->argsz->load(answer) == answer.size()) {
    ioctl_->argsz->store(answer, ioctl_->argsz->load(given_));
  }
  if (succeeded) translate_region_offsets();

  // Past the struct, and after a failure, write only as far as the driver did.
  size_t length = answer.size();
  const size_t least = succeeded ? ioctl_->size : 0;
  while (length > least && answer[length - 1] == given_[length - 1]) --length;
  if (size_given_ < ioctl_->size) length = std::min(length, size_given_);
  return caller.write(address_, answer.first(length));
}

}  // namespace devgate::gate
