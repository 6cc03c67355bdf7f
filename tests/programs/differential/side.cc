#include "tests/programs/differential/side.h"

#include <utility>

#include "policy/base/cast.h"
#include "proxy/os/mapping.h"
#include "proxy/os/waiting.h"

namespace devgate::differential {

Side::Side(GroupNode group, GroupNode other_group)
    : group_(std::move(group)), other_group_(std::move(other_group)) {
  for (os::UniqueFd& eventfd : eventfds_) eventfd = os::make_eventfd().value();
}

Outcome Side::perform(const Call& call) {
  Outcome outcome{.bytes = call.bytes};
  if (const auto result = dispatch(call, outcome.bytes)) {
    outcome.value = *result;
  } else {
    outcome.error = result.error().value;
  }
  for (size_t i = 0; i < kEventfds; ++i)
    outcome.signals.at(i) = os::take_count(eventfds_.at(i).get());
  return outcome;
}

SysResult<int64_t> Side::dispatch(const Call& call, std::vector<std::byte>& bytes) {
  auto& file = files_.at(call.slot);
  switch (call.operation) {
    case Operation::kOpen:
      return open(call.slot);
    case Operation::kClose:
      file.reset();
      return 0;
    case Operation::kIoctl:
      return ioctl(call, bytes);
    case Operation::kPread:
      return as_signed(TRY(file->pread(call.value, bytes)));
    case Operation::kPwrite:
      return as_signed(TRY(file->pwrite(call.value, bytes)));
    case Operation::kMmap:
      return mmap(call, bytes);
  }
  return fail(ENOSYS);
}

// Each backend opens one of the containers, and each container meets both groups.
SysResult<int64_t> Side::open(Slot slot) {
  const GroupNode& node = slot == kContainerA || slot == kGroup ? group_ : other_group_;
  const bool container = slot == kContainerA || slot == kContainerB;
  files_.at(slot) = TRY(node.backend->open(container ? "/dev/vfio/vfio" : node.path, kReadWrite));
  return 0;
}

SysResult<int64_t> Side::ioctl(const Call& call, std::vector<std::byte>& bytes) {
  drivers::DriverFile& file = *files_.at(call.slot);
  for (const Reference& reference : call.references) {
    const int number = number_of(reference);
    std::memcpy(&bytes.at(reference.at), &number, sizeof(number));
  }
  const auto result =
      file.ioctl(call.request, bytes.empty() ? call.value : address_of(bytes.data()));
  for (const Reference& reference : call.references) {
    std::memset(&bytes.at(reference.at), 0, sizeof(int));
  }
  if (!result || !call.returns) return result;
  files_.at(*call.returns) = TRY(file.take_descriptor(static_cast<int>(*result)));
  return 0;
}

SysResult<int64_t> Side::mmap(const Call& call, std::vector<std::byte>& bytes) {
  drivers::DriverFile& file = *files_.at(call.slot);
  const drivers::Pages pages =
      TRY(file.pages({call.value, call.value + call.length}, kReadWrite)).at(0);
  const os::Mapping mapping = TRY(
      os::Mapping::shared(pages.descriptor, pages.file_offset, pages.offsets.length(), kReadWrite));
  // With memory decoding off the kernel takes the pages away, which no model can do.
  std::array<std::byte, 1> ignored{};
  if (file.pread(call.value + kProbeOffset, ignored)) {
    TRY(os::guarded_read(mapping.bytes().subspan(kProbeOffset, bytes.size()), bytes));
  }
  return 0;
}

int Side::number_of(const Reference& reference) const {
  if (reference.eventfd) return eventfds_.at(reference.index).get();
  const auto& file = files_.at(reference.index);
  return file ? file->number() : kClosedDescriptor;
}

}  // namespace devgate::differential
