#include "drivers/tenstorrent/model/windows.h"

#include <algorithm>
#include <bit>
#include <cerrno>

namespace devgate::drivers::tenstorrent::model {
namespace {

// A window's register, whose fields are taken or put in order from bit 0.
class Fields {
 public:
  std::span<std::byte> bytes(uint64_t count) {
    return std::as_writable_bytes(std::span(&bits_, 1)).first(count);
  }

  uint64_t take(uint32_t width) {
    const auto value = static_cast<uint64_t>(bits_ >> used_) & mask(width);
    used_ += width;
    return value;
  }

  void put(uint32_t width, uint64_t value) {
    bits_ |= __uint128_t{value & mask(width)} << used_;
    used_ += width;
  }

 private:
  static uint64_t mask(uint32_t width) { return (1ULL << width) - 1; }

  __uint128_t bits_ = 0;
  uint32_t used_ = 0;
};

uint32_t address_width(const Spec& spec, const Window& window) {
  return spec.address_bits - static_cast<uint32_t>(std::countr_zero(window.offsets.length()));
}

uint32_t noc_width(const Spec& spec) { return spec.wormhole() ? 1 : 2; }

}  // namespace

Windows::Windows(const Spec& spec) : spec_(spec) {
  uint64_t offset = 0;
  for (const WindowPool& pool : spec.window_pools) {
    if (pool.size > kBar0Size) offset = kBar0Size;
    for (uint32_t i = 0; i < pool.count; ++i, offset += pool.size) {
      windows_.push_back({low_half(windows_.size()), {offset, offset + pool.size}});
    }
  }
}

const Window* Windows::at(uint64_t offset) const {
  const auto found = std::ranges::upper_bound(
      windows_, offset, {}, [](const Window& window) { return window.offsets.end; });
  return found != windows_.end() && found->offsets.contains(offset) ? &*found : nullptr;
}

TlbConfig Windows::tlb_config_of(const Window& window) {
  const Extent offsets = register_of(window.id);
  Fields fields;
  registers_.access(offsets.start, Transfer::load(fields.bytes(offsets.length())));
  const uint64_t address = fields.take(address_width(spec_, window)) * window.offsets.length();
  const uint64_t coordinates = fields.take(24);
  const uint32_t noc = low_half(fields.take(noc_width(spec_))) % 2;
  const bool multicast = fields.take(1) != 0;
  fields.take(2);  // ordering
  return {Destination::unpack(coordinates, noc, multicast), address, fields.take(1) != 0};
}

SysResult<> Windows::configure(const Window& window, const tenstorrent_noc_tlb_config& config) {
  const uint64_t size = window.offsets.length();
  const uint32_t width = address_width(spec_, window);
  if (config.addr % size != 0 || config.addr / size >> width != 0) return fail(EINVAL);
  Fields fields;
  fields.put(width, config.addr / size);
  for (const uint16_t line : {config.x_end, config.y_end, config.x_start, config.y_start}) {
    fields.put(6, line);
  }
  fields.put(noc_width(spec_), config.noc);
  fields.put(1, config.mcast);
  fields.put(2, config.ordering);
  fields.put(1, config.linked);
  if (!spec_.wormhole()) fields.put(1, config.static_vc);
  const Extent offsets = register_of(window.id);
  registers_.access(offsets.start, Transfer::store(fields.bytes(offsets.length())));
  return {};
}

void Windows::access_registers(uint64_t offset, Transfer transfer, Journal& journal) {
  const Extent offsets{offset, offset + transfer.size()};
  if (transfer.is_store() && offsets.overlaps(register_of(spec_.kernel_window))) {
    journal.record(Harm::kKernelWindow);
  }
  registers_.access(offset, transfer);
}

Extent Windows::register_of(uint32_t id) const {
  const uint64_t size = spec_.wormhole() ? 8 : 12;
  return {id * size, (id + 1) * size};
}

}  // namespace devgate::drivers::tenstorrent::model
