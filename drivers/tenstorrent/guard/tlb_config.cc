#include "drivers/tenstorrent/guard/tlb_config.h"

#include <bit>

namespace devgate::drivers::tenstorrent::guard {
namespace {

using Bits = __uint128_t;

// The address is followed by four coordinates, the NoC, multicast, two ordering bits, linked and
// static VC.
constexpr uint32_t kCoordinateBits = 24;

uint32_t address_width(const ChipSpec& chip, uint64_t window_size) {
  return chip.address_bits - static_cast<uint32_t>(std::countr_zero(window_size));
}

uint32_t noc_width(const ChipSpec& chip) { return chip.wormhole ? 1 : 2; }

}  // namespace

TlbConfig decode_tlb_config(const ChipSpec& chip, uint64_t window_size,
                            const WindowRegister& words) {
  const Bits all = Bits{words[2]} << 64U | Bits{words[1]} << 32U | words[0];
  const uint32_t width = address_width(chip, window_size);
  const auto rest = static_cast<uint64_t>(all >> width);
  const uint64_t flags = rest >> (kCoordinateBits + noc_width(chip));
  return {.address = static_cast<uint64_t>(all & ((Bits{1} << width) - 1)) * window_size,
          .destination = Destination::unpack(rest, bits_of(rest, kCoordinateBits, noc_width(chip)),
                                             has_bit(flags, 0)),
          .ordering = bits_of(flags, 1, 2),
          .linked = has_bit(flags, 3),
          .static_vc = has_bit(flags, 4)};
}

WindowRegister encode_tlb_config(const ChipSpec& chip, uint64_t window_size, const TlbConfig& tlb) {
  const auto& [noc, end, start, multicast] = tlb.destination;
  const uint64_t flags = uint64_t{multicast} | tlb.ordering << 1U | uint64_t{tlb.linked} << 3U |
                         uint64_t{tlb.static_vc} << 4U;
  const uint64_t rest = end.x | end.y << 6U | start.x << 12U | start.y << 18U |
                        noc << kCoordinateBits | flags << (kCoordinateBits + noc_width(chip));
  const Bits all = Bits{rest} << address_width(chip, window_size) | tlb.address / window_size;
  return {static_cast<uint32_t>(all), static_cast<uint32_t>(all >> 32U),
          static_cast<uint32_t>(all >> 64U)};
}

std::optional<TlbConfig> tlb_config_of(const ChipSpec& chip, uint64_t window_size,
                                       const tenstorrent_noc_tlb_config& config) {
  const bool fits = (config.x_end | config.y_end | config.x_start | config.y_start) < 64 &&
                    (config.noc | config.mcast | config.linked | config.static_vc) < 2 &&
                    config.ordering < 4 && config.addr % window_size == 0 &&
                    Bits{config.addr} >> chip.address_bits == 0;
  if (!fits) return std::nullopt;
  const Point start = config.mcast == 0 ? Point{} : Point{config.x_start, config.y_start};
  return TlbConfig{config.addr,
                   {config.noc, {config.x_end, config.y_end}, start, config.mcast != 0},
                   config.ordering,
                   config.linked != 0,
                   config.static_vc != 0};
}

tenstorrent_noc_tlb_config driver_config_of(const TlbConfig& tlb) {
  const auto& [noc, end, start, multicast] = tlb.destination;
  return {.addr = tlb.address,
          .x_end = static_cast<uint16_t>(end.x),
          .y_end = static_cast<uint16_t>(end.y),
          .x_start = static_cast<uint16_t>(start.x),
          .y_start = static_cast<uint16_t>(start.y),
          .noc = static_cast<uint8_t>(noc),
          .mcast = static_cast<uint8_t>(multicast),
          .ordering = static_cast<uint8_t>(tlb.ordering),
          .linked = static_cast<uint8_t>(tlb.linked),
          .static_vc = static_cast<uint8_t>(tlb.static_vc)};
}

}  // namespace devgate::drivers::tenstorrent::guard
