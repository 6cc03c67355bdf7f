#include "proxy/worker/gate/buffer_transfer.h"

#include <fmt/core.h>

#include "drivers/api/guard.h"
#include "policy/base/cast.h"
#include "proxy/worker/gate/admitted.h"

namespace devgate::gate {
namespace {

// The bytes copied for one driver call. This is small enough to stay in a cache.
constexpr uint64_t kCopiedBytes = uint64_t{1} << 20;
// The most of each buffer that one driver call moves, which bounds what the driver pins.
constexpr uint64_t kLongestPiece = uint64_t{4} << 20;

}  // namespace

Checked<> BufferTransfer::add(size_t slot, uint64_t address, Caller& caller) {
  const auto twin = std::ranges::find(buffers_, address, &Buffer::address);
  if (twin != buffers_.end() && array_->direction == policy::Argument::kIn) {
    twin->slots.push_back(slot);
    return {};
  }
  const auto range = Extent::of(address, device_range_.length());
  if (!range) return refuse(rules::kBadAddress, fmt::format("address={:#x}", address));
  Buffer buffer{address, caller.already_shared(*range), {slot}};
  if (buffer.shared && address % sizeof(uint64_t) != 0) {
    return refuse(rules::kMalformed,
                  fmt::format("address={:#x} in a DMA buffer is not aligned", address));
  }
  if (!buffer.shared && !range->empty()) {
    for (const uint64_t at : {range->start, range->end - 1}) TRY(caller.probe(at));
  }
  buffers_.push_back(std::move(buffer));
  return {};
}

Checked<BufferTransfer> BufferTransfer::plan(const policy::BufferArray& array,
                                             std::span<const std::byte> given,
                                             std::span<std::byte> forwarded, Caller& caller) {
  BufferTransfer transfer(array);
  transfer.device_range_ =
      TRY(offsets_of(array.device_offset.load(given), array.length.load(given)));
  if (!transfer.device_range_.empty() &&
      transfer.device_range_.end - 1 > array.device_offset.largest()) {
    return refuse(rules::kMalformed, describe(transfer.device_range_) + " wraps");
  }
  for (size_t slot = 0; slot < array.count; ++slot) {
    const uint64_t address = array.address(slot).load(given);
    array.address(slot).store(forwarded,
                              address == 0 ? drivers::kNoBuffer : drivers::kCallersBuffer);
    if (address != 0) TRY(transfer.add(slot, address, caller));
  }
  return transfer;
}

// Zero-filled, aligned buffers of equal length.
class BufferTransfer::Staging {
 public:
  Staging(size_t pieces, uint64_t length)
      : stride_((length + sizeof(uint64_t) - 1) / sizeof(uint64_t)), words_(pieces * stride_) {}

  std::span<std::byte> operator[](size_t piece) {
    return std::as_writable_bytes(std::span(words_).subspan(piece * stride_, stride_));
  }

 private:
  size_t stride_;
  std::vector<uint64_t> words_;
};

void BufferTransfer::set_addresses(Extent part, Staging& staging,
                                   std::span<std::byte> forwarded) const {
  for (size_t piece = 0; const Buffer& buffer : buffers_) {
    const std::optional<drivers::DmaMemory>& shared = buffer.shared;
    const uint64_t address =
        shared ? shared->address + part.start : address_of(staging[piece++].data());
    for (const size_t slot : buffer.slots) array_->address(slot).store(forwarded, address);
  }
  array_->device_offset.store(forwarded, device_range_.start + part.start);
  array_->length.store(forwarded, part.length());
}

Checked<> BufferTransfer::copy(Extent part, Staging& staging, Caller& caller) const {
  for (size_t piece = 0; const Buffer& buffer : buffers_) {
    if (buffer.shared) continue;
    const uint64_t address = buffer.address + part.start;
    const std::span<std::byte> bytes = staging[piece++].first(part.length());
    TRY(array_->direction == policy::Argument::kIn ? caller.read(address, bytes)
                                                   : caller.write(address, bytes));
  }
  return {};
}

Checked<> BufferTransfer::run(drivers::DriverFile& driver, uint32_t request,
                              std::span<std::byte> forwarded, Caller& caller) const {
  const policy::BufferArray& array = *array_;
  const auto is_copied = [](const Buffer& buffer) { return !buffer.shared; };
  std::vector<size_t> zero_slots;
  for (size_t slot = 0; slot < array.count; ++slot) {
    if (array.address(slot).load(forwarded) == drivers::kBufferOfZeros) zero_slots.push_back(slot);
  }
  const uint64_t copies =
      as_register(std::ranges::count_if(buffers_, is_copied)) + (zero_slots.empty() ? 0 : 1);
  const uint64_t piece =
      copies == 0 ? kLongestPiece : std::max(kPageSize, page_floor(kCopiedBytes / copies));
  Staging staging(copies, std::min(piece, device_range_.length()));
  for (const size_t slot : zero_slots)
    array.address(slot).store(forwarded, address_of(staging[copies - 1].data()));

  for (uint64_t done = 0; done < device_range_.length(); done += piece) {
    const Extent part{done, done + std::min(piece, device_range_.length() - done)};
    set_addresses(part, staging, forwarded);
    if (array.direction == policy::Argument::kIn) TRY(copy(part, staging, caller));
    TRY(from_driver(driver.ioctl(request, address_of(forwarded.data()))));
    if (array.direction == policy::Argument::kOut) TRY(copy(part, staging, caller));
  }
  return {};
}

}  // namespace devgate::gate
