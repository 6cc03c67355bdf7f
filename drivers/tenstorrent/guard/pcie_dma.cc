#include "drivers/tenstorrent/guard/pcie_dma.h"

#include <fmt/core.h>

#include <chrono>
#include <thread>

#include "drivers/api/bytes.h"
#include "drivers/tenstorrent/guard/noc_access.h"

namespace devgate::drivers::tenstorrent::guard {

// The first channel in one direction. Other channels and linked lists are not allowed.
struct PcieDma::Channel {
  struct Setting {
    uint64_t offset;
    uint32_t value;
  };

  bool to_host;
  std::array<Setting, 3> modes;  // the only setup allowed; the first entry enables the channel
  Setting doorbell;
  uint64_t size;  // the source and the destination follow, in two words each
  uint64_t completion_address;
  uint64_t abort_address;
  uint64_t completion_value;

  uint64_t host_side() const { return size + (to_host ? 3 : 1) * kWord; }
  uint64_t chip_side() const { return size + (to_host ? 1 : 3) * kWord; }

  std::vector<uint64_t> registers() const {
    std::vector<uint64_t> all{modes[0].offset, modes[1].offset, modes[2].offset, completion_value,
                              size};
    for (const uint64_t address : {completion_address, abort_address, host_side(), chip_side()}) {
      all.insert(all.end(), {address, address + kWord});
    }
    return all;
  }
};

namespace {

constexpr std::array<PcieDma::Channel, 2> kWormholeChannels{{
    {true, {{{0x0C, 1}, {0x54, 0}, {0x200, 0x10}}}, {0x10, 0}, 0x208, 0x60, 0x68, 0x70},
    {false, {{{0x2C, 1}, {0xA8, 0}, {0x300, 0x10}}}, {0x30, 0}, 0x308, 0xCC, 0xD4, 0xDC},
}};
// The vendor's own client does not use the other direction.
constexpr std::array kBlackholeChannels{PcieDma::Channel{
    false, {{{0x100, 1}, {0x134, 0}, {0x188, 0x28}}}, {0x104, 1}, 0x11C, 0x190, 0x1A0, 0x1A8}};

constexpr std::chrono::seconds kLongestTransfer{2};

}  // namespace

uint64_t PcieDma::pair(uint64_t offset) {
  return uint64_t{shadow_[offset + kWord]} << 32U | shadow_[offset];
}

Checked<> PcieDma::check_host_side(const Channel& channel, const Rule& rule,
                                   const Resources& resources) {
  const uint64_t size = shadow_[channel.size];
  if (size == 0 || (size | pair(channel.host_side()) | pair(channel.chip_side())) % kWord != 0) {
    return refuse(rule, fmt::format("size={:#x} host={:#x} chip={:#x} is not a run of whole words",
                                    size, pair(channel.host_side()), pair(channel.chip_side())));
  }
  const auto require_pinned = [&](uint64_t address, uint64_t length, Access access) -> Checked<> {
    const auto range = Extent::of(address, length);
    if (range && resources.covers(&HostRange::bus, *range, access)) return {};
    return refuse(rule, fmt::format("bus address={:#x} length={:#x} is not pinned for that",
                                    address, length));
  };
  TRY(require_pinned(pair(channel.host_side()), size, channel.to_host ? kWrite : kRead));
  // The engine reports the end of a transfer by writing to the host too.
  TRY(require_pinned(pair(channel.completion_address), kWord, kWrite));
  return require_pinned(pair(channel.abort_address), kWord, kWrite);
}

Checked<Action> PcieDma::admit_doorbell(const Channel& channel, const Targets& targets,
                                        Resources& resources, Card& card) {
  for (const auto [offset, value] : channel.modes) {
    if (shadow_[offset] == value) continue;
    return refuse(kRegister, fmt::format("BAR2 offset={:#x} holds {:#x}, not {:#x}", offset,
                                         shadow_[offset], value));
  }
  // Clients leave the abort address zero, which is a real address. Use the completion address.
  if (pair(channel.abort_address) == 0) {
    for (const uint64_t half : {uint64_t{0}, kWord})
      shadow_[channel.abort_address + half] = shadow_[channel.completion_address + half];
  }
  if (targets.rules.pcie_dma) TRY(check_host_side(channel, *targets.rules.pcie_dma, resources));

  // On the chip's side, an address is an offset in BAR0, and so lies in a window.
  const uint64_t start = pair(channel.chip_side());
  const uint64_t length = std::max<uint64_t>(shadow_[channel.size], 1);
  TenantWindow* held = start < targets.chip.windows_end ? resources.window_at(start) : nullptr;
  if (held == nullptr || length > held->window.offsets().end - start) {
    return refuse(kNotAWindow, fmt::format("DMA at BAR0 offset={:#x} length={:#x}", start, length));
  }
  const Access access = channel.to_host ? kRead : kWrite;
  const TlbConfig tlb = TRY(wanted_tlb_config(targets, *held, access));
  const uint64_t address = tlb.address + (start - held->window.offsets().start);
  const Place place = TRY(targets.check(tlb.destination, address, length, access));
  if (!place.is_memory()) return refuse(kRegister, "DMA at " + describe(place));
  return [this, &channel, &card, held, tlb]() -> SysResult<> {
    held->window.unmap();  // makes the driver say whether a reset has revoked the window
    TRY(held->window.configure(tlb));
    return run(channel, card);
  };
}

SysResult<> PcieDma::run(const Channel& channel, Card& card) {
  for (const uint64_t offset : channel.registers())
    TRY(card.set_bar_word(kMmapBar2 + offset, shadow_[offset]));
  TRY(card.set_bar_word(kMmapBar2 + channel.doorbell.offset, channel.doorbell.value));
  // The size counts down. The completion word is not polled, since the sandbox can write it.
  const auto deadline = std::chrono::steady_clock::now() + kLongestTransfer;
  for (;;) {
    const bool late = std::chrono::steady_clock::now() > deadline;
    const uint32_t left = TRY(card.bar_word(kMmapBar2 + channel.size));
    if (left == 0) return {};
    if (left == kNoAnswer || late) {
      std::ignore = card.set_bar_word(kMmapBar2 + channel.modes[0].offset, 0);
      return fail(ETIMEDOUT);
    }
    std::this_thread::yield();
  }
}

Checked<Action> PcieDma::admit(const Targets& targets, Resources& resources, Card& card,
                               uint64_t offset, std::span<std::byte> data, bool write) {
  const auto refusal = [&] {
    return refuse(kRegister, fmt::format("BAR2 offset={:#x} length={:#x}", offset, data.size()));
  };
  if (data.size() != kWord || offset % kWord != 0) return refusal();
  if (!write)
    return [&card, offset, data] { return card.access_bar(kMmapBar2 + offset, data, false); };

  const auto value = copy_as<uint32_t>(data);
  for (const Channel& channel :
       targets.chip.wormhole ? std::span<const Channel>(kWormholeChannels) : kBlackholeChannels) {
    if (offset == channel.doorbell.offset && value == channel.doorbell.value) {
      return admit_doorbell(channel, targets, resources, card);
    }
    if (std::ranges::count(channel.registers(), offset) == 0) continue;
    return [this, offset, value]() -> SysResult<> {
      shadow_[offset] = value;
      return {};
    };
  }
  return refusal();
}

}  // namespace devgate::drivers::tenstorrent::guard
