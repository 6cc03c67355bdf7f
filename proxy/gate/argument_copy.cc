#include "proxy/gate/argument_copy.h"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/gate/open_file.h"
#include "proxy/os/cast.h"

namespace devgate {
namespace {

tl::unexpected<Refusal> too_many(const Field& count, std::span<const std::byte> argument,
                                 uint64_t most) {
  return refuse(rules::kMalformed,
                fmt::format("{}={:#x} is above {:#x}", count.name, count.load(argument), most));
}

Checked<uint64_t> array_size(const Field& count, std::span<const std::byte> argument,
                             uint64_t element_size, uint64_t limit) {
  const auto size = checked_multiply(count.load(argument), element_size);
  if (size && *size <= limit) return *size;
  return too_many(count, argument, limit / element_size);
}

Checked<uint64_t> nested_size(const Pointer& pointer, std::span<const std::byte> argument) {
  if (!pointer.count) return pointer.element_size;
  if (const auto size = pointer.size_in(argument)) return *size;
  return too_many(
      *pointer.count, argument,
      pointer.counts_bits ? 8 * pointer.max_size : pointer.max_size / pointer.element_size);
}

Checked<uint64_t> offset_address(uint64_t address, uint64_t offset) {
  if (const auto sum = checked_add(address, offset)) return *sum;
  return refuse(rules::kBadAddress, fmt::format("address={:#x}", address));
}

}  // namespace

ArgumentCopy::ArgumentCopy(const Ioctl& ioctl, const IoctlRequest& request)
    : ioctl_(&ioctl),
      file_(request.file.get()),
      address_(request.argument),
      size_given_(file_->traits().size_given(ioctl, request.request)) {}

Checked<ArgumentCopy> ArgumentCopy::take(const Ioctl& ioctl, const IoctlRequest& request,
                                         Caller& caller) {
  if (request.is_buffer && ioctl.argument == Argument::kValue) {
    return refuse(rules::kMalformed, "the argument is a value, not a buffer");
  }
  ArgumentCopy copy(ioctl, request);
  copy.given_.resize(ioctl.size);
  if (ioctl.argument == Argument::kValue) ioctl.fields[0].store(copy.given_, request.argument);
  if (ioctl.argument == Argument::kDeviceName) TRY(copy.take_device_name(caller));
  if (copies_in(ioctl.argument)) {
    TRY(caller.read(request.argument, std::span(copy.given_).first(copy.size_given_)));
  }
  return copy;
}

// Byte by byte, since the string may end just before memory that cannot be read.
Checked<> ArgumentCopy::take_device_name(Caller& caller) {
  std::string name;
  for (char letter = 0; name.size() < ioctl_->max_size; name += letter) {
    TRY(caller.read(TRY(offset_address(address_, name.size())), bytes_of(letter)));
    if (letter == 0) break;
  }
  const Device& device = file_->device().description();
  if (name != device.name && std::ranges::count(device.functions, name, &Function::address) == 0) {
    return refuse(rules::kOtherDevice, "name=" + name);
  }
  name += '\0';
  given_.assign(text_bytes(name).begin(), text_bytes(name).end());
  return {};
}

Checked<uint64_t> ArgumentCopy::full_size() {
  uint64_t needed = given_.size();
  for (const Tail& tail : ioctl_->tails) {
    if (tail.flags && (tail.flags->load(given_) & tail.flag) == 0) continue;
    if (tail_ != nullptr) return refuse(rules::kMalformed, "the flags name two kinds of data");
    tail_ = &tail;
    needed += TRY(array_size(tail.count, given_, tail.element_size, ioctl_->max_size - needed));
  }
  if (!ioctl_->argsz) return needed;
  const uint64_t argsz = ioctl_->argsz->load(given_);
  if (argsz < needed) {
    return refuse(rules::kMalformed,
                  fmt::format("{}={:#x} is below {:#x}", ioctl_->argsz->name, argsz, needed));
  }
  return ioctl_->tails.empty() ? std::min(argsz, ioctl_->max_size) : needed;
}

Checked<> ArgumentCopy::complete(Caller& caller) {
  const size_t fixed_size = given_.size();
  given_.resize(TRY(full_size()));
  if (given_.size() > fixed_size) {
    TRY(caller.read(TRY(offset_address(address_, fixed_size)),
                    std::span(given_).subspan(fixed_size)));
  }
  forwarded_ = given_;
  if (ioctl_->argsz) ioctl_->argsz->store(forwarded_, forwarded_.size());
  if (ioctl_->output) TRY(add_output(*ioctl_->output));
  for (const Field& field : ioctl_->zeroed) swap(field, 0);
  if (ioctl_->dma_map) swap(ioctl_->dma_map->host_address, 0);  // until its pages are shared
  for (const auto* range : {&ioctl_->pin, &ioctl_->unpin}) {
    if (*range) swap((*range)->address, 0);
  }
  for (const auto& [field, descriptor] : ioctl_->descriptors) {
    TRY(swap_descriptor(field, descriptor, caller));
  }
  if (tail_ != nullptr && tail_->descriptor) {
    for (size_t at = fixed_size; at < given_.size(); at += sizeof(int)) {
      TRY(swap_descriptor({"", at, sizeof(int)}, *tail_->descriptor, caller));
    }
  }
  for (const Pointer& pointer : ioctl_->pointers) TRY(take_nested(pointer, caller));
  return {};
}

// The driver gives its whole answer whatever the caller wants, so that a guard can see it.
Checked<> ArgumentCopy::add_output(const Output& output) {
  const uint64_t room = ioctl_->max_size - ioctl_->size;
  output_size_ = output.count ? TRY(array_size(*output.count, given_, output.element_size, room))
                              : output.least;
  const uint64_t size = std::max(output_size_, output.least);
  forwarded_.resize(ioctl_->size + size);
  if (output.count) swap(*output.count, size / output.element_size);
  return {};
}

void ArgumentCopy::swap(const Field& field, uint64_t value) {
  field.store(forwarded_, value);
  swapped_.push_back(field);
}

Checked<> ArgumentCopy::swap_descriptor(const Field& field, const DescriptorIn& descriptor,
                                        Caller& caller) {
  const int number = low_int(field.load(given_));
  if (number < 0) {
    if (!descriptor.optional) return refuse(rules::kBadDescriptor, fmt::format("fd={}", number));
    swap(field, as_register(-1));
    return {};
  }
  if (descriptor.type != DescriptorIn::Type::kDeviceFile) {
    borrowed_.push_back(TRY(caller.borrow(number, descriptor.type)));
    swap(field, as_register(borrowed_.back().get()));
    return {};
  }
  const FileRef named = TRY(caller.find_file(number));
  if (&named->policy() != &file_->policy() || named->kind() != descriptor.kind ||
      named->device().description().model != file_->device().description().model ||
      named->executor() != file_->executor()) {
    return refuse(rules::kBadDescriptor.with(EINVAL),
                  fmt::format("fd={} is a {} descriptor", number, named->traits().name));
  }
  files_.push_back(named);
  swap(field, as_register(named->driver()->number()));
  return {};
}

Checked<> ArgumentCopy::take_nested(const Pointer& pointer, Caller& caller) {
  const uint64_t address = pointer.address.load(given_);
  if (address == 0) return {};  // null means the same to the driver in any process
  const uint64_t size = TRY(nested_size(pointer, given_));
  Nested& nested =
      nested_.emplace_back(Nested{pointer.address.offset, address, pointer.direction, {}});
  nested.bytes.reserve(1);  // so that an empty buffer is not null
  nested.bytes.resize(size);
  // An output is read too, so that what the driver leaves untouched comes back unchanged.
  TRY(caller.read(address, nested.bytes));
  swap(pointer.address, address_of(nested.bytes.data()));
  return {};
}

uint64_t ArgumentCopy::for_driver() const {
  if (ioctl_->argument == Argument::kNone) return 0;
  if (ioctl_->argument == Argument::kValue) return ioctl_->fields[0].load(forwarded_);
  return address_of(forwarded_.data());
}

std::span<std::byte> ArgumentCopy::nested(size_t offset) {
  const auto found = std::ranges::find(nested_, offset, &Nested::offset);
  return found == nested_.end() ? std::span<std::byte>() : found->bytes;
}

void ArgumentCopy::translate_region_offsets() {
  for (const Field& field : ioctl_->region_offsets) {
    const uint64_t offset = field.load(forwarded_);
    for (const Region& region : file_->policy().profile.regions) {
      if (region.on == file_->kind() && region.offsets.contains(offset)) {
        field.store(forwarded_, region.shown_at + (offset - region.offsets.start));
      }
    }
  }
}

Checked<> ArgumentCopy::give_back(Caller& caller, bool succeeded) {
  for (const Nested& nested : nested_) {
    if (succeeded && copies_out(nested.direction)) TRY(caller.write(nested.address, nested.bytes));
  }
  if (succeeded && output_size_ > 0) {
    return caller.write(TRY(offset_address(address_, ioctl_->size)),
                        std::span(forwarded_).subspan(ioctl_->size, output_size_));
  }
  if (!copies_out(ioctl_->argument)) return {};
  for (const Field& field : swapped_) field.store(forwarded_, field.load(given_));
  if (ioctl_->argsz && ioctl_->argsz->load(forwarded_) == forwarded_.size()) {
    ioctl_->argsz->store(forwarded_, ioctl_->argsz->load(given_));
  }
  if (succeeded) translate_region_offsets();

  // Past the struct, and after a failure, write only as far as the driver did.
  size_t length = forwarded_.size();
  const size_t least = succeeded ? ioctl_->size : 0;
  while (length > least && forwarded_[length - 1] == given_[length - 1]) --length;
  if (size_given_ < ioctl_->size) length = std::min(length, size_given_);
  return caller.write(address_, std::span(forwarded_).first(length));
}

}  // namespace devgate
