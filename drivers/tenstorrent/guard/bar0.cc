#include "drivers/tenstorrent/guard/bar0.h"

#include <fmt/core.h>

#include "drivers/api/bytes.h"

namespace devgate::drivers::tenstorrent::guard {
namespace {

constexpr Extent kWindowRegisters{0x1FC0'0000, 0x1FD0'0000};

// Wormhole's firmware takes messages through these registers.
constexpr uint64_t kMessageCode = 0x1FF3'0074;
constexpr uint64_t kArcControl = 0x1FF3'0100;
constexpr uint32_t kDoorbell = 1U << 16U;

// Of Blackhole's two PCIe tiles, only this one is wired to the ARC.
constexpr uint32_t kColumnWithArc = 11;
constexpr Extent kArcInBar0{0x1FE0'0000, 0x2000'0000};

Checked<> check_arc_is_wired(Card& card, Extent offsets) {
  const uint32_t node_id = TRY(from_card(card.bar_word(card.chip().node_id_register()),
                                         "reading which PCIe tile is the host's"));
  if (bits_of(node_id, 0, 6) == kColumnWithArc) return {};
  return refuse(kNoTarget, "this card shows no ARC at BAR0 " + describe(offsets));
}

// The configuration page is emulated: it shows a sandbox only its own windows, and stores to it
// never reach the hardware.
Checked<Action> admit_window_registers(const ChipSpec& chip, Resources& resources, Extent offsets,
                                       std::span<std::byte> data, bool write) {
  if (!kWindowRegisters.contains(offsets) || (offsets.start | offsets.end) % kWord != 0) {
    return refuse(kRegister, describe(offsets));
  }
  std::vector<std::pair<TenantWindow*, uint64_t>> words;
  for (uint64_t offset = offsets.start; offset < offsets.end; offset += kWord) {
    const uint64_t index = (offset - kWindowRegisters.start) / kWord;
    const uint64_t id = index / chip.window_register_words;
    TenantWindow* held = resources.window(id);
    if (write && held == nullptr) return refuse(kNotAWindow, fmt::format("id={}", id));
    if (write && held->fixed) return refuse(kFixedWindow, fmt::format("id={}", id));
    words.emplace_back(held, index % chip.window_register_words);
  }
  return [words = std::move(words), data, write]() -> SysResult<> {
    for (std::span<std::byte> rest = data; const auto& [held, index] : words) {
      WindowRegister current =
          held == nullptr ? WindowRegister{} : held->wanted.value_or(WindowRegister{});
      if (write) {
        current.at(index) = copy_as<uint32_t>(rest);
        held->wanted = current;
      } else {
        std::ranges::copy(bytes_in(current.at(index)), rest.begin());
      }
      rest = rest.subspan(kWord);
    }
    return {};
  };
}

}  // namespace

Checked<> Bar0::check_message_store(const Rules& rules, const Rule& rule, Card& card,
                                    uint64_t offset, std::span<const std::byte> data) const {
  const Extent offsets{offset, offset + data.size()};
  const bool is_code = offsets.overlaps({kMessageCode, kMessageCode + kWord});
  if (!is_code && !offsets.overlaps({kArcControl, kArcControl + kWord})) return {};
  if (data.size() != kWord || offset % kWord != 0) return refuse(kRegister, describe(offsets));
  const auto value = copy_as<uint32_t>(data);
  if (is_code) {
    if (std::ranges::count(rules.message_codes, value ^ kCodePrefix) > 0) return {};
    return refuse(rule, fmt::format("message={:#x}", value));
  }
  // The control register's other bits start and halt the firmware's cores.
  const uint32_t now =
      TRY(from_card(card.bar_word(kArcControl), "reading the ARC's control register"));
  if (has_code_ && value == (now | kDoorbell)) return {};
  return refuse(rule, fmt::format("control={:#x} was={:#x}{}", value, now,
                                  has_code_ ? "" : " with no message"));
}

Checked<Action> Bar0::admit(const Rules& rules, Resources& resources, Card& card, uint64_t offset,
                            std::span<std::byte> data, bool write) {
  const ChipSpec& chip = card.chip();
  const Extent offsets{offset, offset + data.size()};
  // The offsets below `windows_end` are the windows themselves, which may belong to anyone.
  if (offset < chip.windows_end || offsets.end > kBar0Size)
    return refuse(kNotAWindow, "BAR0 " + describe(offsets));
  if (offsets.overlaps(kWindowRegisters))
    return admit_window_registers(chip, resources, offsets, data, write);
  if (!chip.wormhole && !arc_is_wired_ && offsets.overlaps(kArcInBar0)) {
    TRY(check_arc_is_wired(card, offsets));
    arc_is_wired_ = true;
  }
  if (write && chip.wormhole && rules.messages)
    TRY(check_message_store(rules, *rules.messages, card, offset, data));
  return [this, &card, offset, data, write] {
    if (write && (offset == kMessageCode || offset == kArcControl))
      has_code_ = offset == kMessageCode;
    return card.access_bar(offset, data, write);
  };
}

}  // namespace devgate::drivers::tenstorrent::guard
