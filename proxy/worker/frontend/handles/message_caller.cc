#include "proxy/worker/frontend/handles/message_caller.h"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/os/files.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/gate/interruptible.h"

namespace devgate::frontend {

Checked<std::span<std::byte>> MessageCaller::locate(uint64_t address, size_t length) const {
  if (length == 0) return std::span<std::byte>();
  const auto wanted = Extent::of(address, length);
  for (const Memory& memory : memory_) {
    const auto held = Extent::of(memory.address, memory.bytes.size());
    if (wanted && held && held->contains(*wanted)) {
      return memory.bytes.subspan(address - memory.address, length);
    }
  }
  return refuse(
      rules::kBadAddress,
      address >= kMainAddress
          ? fmt::format("the data is shorter than {} bytes", address - kMainAddress + length)
          : fmt::format("no buffer holds address={:#x} length={:#x}", address, length));
}

Checked<> MessageCaller::read(uint64_t address, std::span<std::byte> to) {
  std::copy_n(TRY(locate(address, to.size())).data(), to.size(), to.data());
  return {};
}

Checked<> MessageCaller::write(uint64_t address, std::span<const std::byte> from) {
  // Not ranges::copy, which in GCC 12 moves const bytes one at a time.
  std::copy_n(from.data(), from.size(), TRY(locate(address, from.size())).data());
  return {};
}

std::optional<drivers::DmaMemory> MessageCaller::already_shared(Extent range) {
  const auto buffer = connection_.buffer_holding(range);
  if (!buffer) return std::nullopt;
  return drivers::DmaMemory{buffer->memory.address() + (range.start - buffer->address), buffer};
}

Checked<drivers::DmaMemory> MessageCaller::share(Extent range, Access /*access*/) {
  if (const auto buffer = connection_.buffer_holding(range)) {
    const uint64_t offset = range.start - buffer->address;
    const uint64_t address = buffer->memory.address() + offset;
    return drivers::DmaMemory{
        address, buffer, {{{address, address + range.length()}, buffer->memfd.get(), offset}}};
  }
  return refuse(rules::kBadAddress, fmt::format("no DMA buffer holds address={:#x} size={:#x}",
                                                range.start, range.length()));
}

tl::unexpected<Refusal> MessageCaller::wrong_handle(int number, std::string_view wanted) const {
  return refuse(rules::kBadDescriptor.with(connection_.holds(number) ? EINVAL : EBADF),
                fmt::format("fd={} is not an open {}", number, wanted));
}

Checked<os::UniqueFd> MessageCaller::dup_fd(int number, policy::DescriptorIn::Type type) {
  if (type != policy::DescriptorIn::Type::kEventfd) return wrong_handle(number, "regular file");
  const auto event = connection_.find<EventFile>(number);
  if (!event) return wrong_handle(number, "eventfd");
  return gate::or_refuse(os::duplicate(event->eventfd.get()), rules::kUnavailable, "dup");
}

Checked<gate::FileRef> MessageCaller::find_file(int number) {
  gate::FileRef file = connection_.find<gate::OpenFile>(number);
  if (!file) return wrong_handle(number, "device");
  return file;
}

SysResult<int64_t> MessageCaller::receive(gate::FileRef file) {
  return TRY(connection_.add(std::move(file)));
}

Checked<int64_t> MessageCaller::receive(const gate::MapRequest& request, gate::MappingPlan plan) {
  windows_ = std::move(plan.windows);
  auto mapping = std::make_shared<CheckedMapping>(
      CheckedMapping{request.file, plan.offsets, request.access, std::move(plan.handle)});
  return TRY(
      gate::or_refuse(connection_.add(std::move(mapping)), rules::kUnavailable, "new handle"));
}

SysResult<int64_t> MessageCaller::receive(uint64_t bytes, gate::Allowance allowance) {
  if (bytes > 0) {
    memfd_ = TRY(os::make_memfd("devgate-buffer", bytes));
    os::UniqueFd kept = TRY(os::duplicate(memfd_.get()));  // for executors
    os::Mapping memory = TRY(os::Mapping::shared(memfd_.get(), 0, bytes, kReadWrite));
    return TRY(connection_.add(std::make_shared<DmaBuffer>(
        DmaBuffer{std::move(allowance), std::move(kept), std::move(memory), 0})));
  }
  os::UniqueFd eventfd = TRY(os::make_eventfd());
  return TRY(connection_.add(
      std::make_shared<EventFile>(EventFile{std::move(allowance), std::move(eventfd)})));
}

SysResult<int64_t> MessageCaller::wait_for(const std::function<SysResult<int64_t>()>& call) {
  return gate::run_interruptibly(call, cancelled_);
}

}  // namespace devgate::frontend
