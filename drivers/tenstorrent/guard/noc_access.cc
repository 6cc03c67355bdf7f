#include "drivers/tenstorrent/guard/noc_access.h"

#include <fmt/core.h>

#include "drivers/api/bytes.h"
#include "drivers/tenstorrent/guard/niu.h"

namespace devgate::drivers::tenstorrent::guard {
namespace {

SysResult<> access_registers(Window& window, const TlbConfig& tlb, uint64_t offset,
                             std::span<std::byte> data, bool write) {
  return word_by_word(offset, data, [&](uint64_t at, std::span<std::byte> word) {
    return write ? window.store(tlb, at, word, Caching::kUncached) : window.load(tlb, at, word);
  });
}

// Wormhole's DRAM controller can corrupt neighbouring stores of less than a word.
SysResult<> store_whole_words(Window& window, const TlbConfig& tlb, uint64_t offset,
                              std::span<const std::byte> data, Caching caching) {
  const uint64_t first = offset - (offset % kWord);
  const uint64_t end = (offset + data.size() + kWord - 1) / kWord * kWord;
  if (end - first == data.size()) return window.store(tlb, offset, data, caching);
  std::vector<std::byte> words(end - first);
  TRY(window.load(tlb, first, std::span(words).first(kWord)));
  TRY(window.load(tlb, end - kWord, std::span(words).last(kWord)));
  std::ranges::copy(data, std::span(words).subspan(offset - first).begin());
  return window.store(tlb, first, words, caching);
}

// An initiator's registers, through one window.
struct Initiator {
  Window& window;
  TlbConfig tlb;
  uint64_t base;  // within the window

  SysResult<uint32_t> word(uint64_t offset) const {
    uint32_t value = 0;
    TRY(window.load(tlb, base + offset, bytes_in(value)));
    return value;
  }
};

// Until the initiator has accepted a request, stores to its registers still change the request.
Checked<> await_idle(const Initiator& initiator, const ChipSpec& chip) {
  constexpr int kMostReads = 1000;
  for (int reads = 0; reads < kMostReads; ++reads) {
    const uint32_t command =
        TRY(from_card(initiator.word(chip.command_register), "reading NOC_CMD_CTRL"));
    if (command == kNoAnswer) return refuse(kUnreachable, "NOC_CMD_CTRL reads as all ones");
    if (!has_bit(command, 0)) return {};
  }
  return refuse(kInitiatorBusy, "");
}

// The registers are read back rather than cached, so the guard checks what the hardware really has.
Checked<Action> admit_initiator_store(const Targets& targets, const Place& place,
                                      InitiatorPart part, const Initiator& initiator,
                                      std::span<std::byte> data) {
  const ChipSpec& chip = targets.chip;
  const bool commands = part.offset + data.size() > chip.command_register;
  if (!part.inside || initiator.tlb.destination.multicast || part.offset % kWord != 0 ||
      data.size() % kWord != 0 || (commands && data.size() != kWord)) {
    return refuse(kRegister, describe(place));
  }
  TRY(await_idle(initiator, chip));
  if (commands && copy_as<uint32_t>(data) != 0) {
    InitiatorRegisters registers{};
    for (uint64_t offset = 0; offset < chip.command_register && offset <= 0x28; offset += kWord) {
      registers.at(offset / kWord) =
          TRY(from_card(initiator.word(offset), "reading the initiator"));
    }
    TRY(check_request(targets, place, registers));
  }
  return [initiator, part, data]() -> SysResult<> {
    TRY(access_registers(initiator.window, initiator.tlb, initiator.base + part.offset, data,
                         true));
    // Once this read returns, the stores have landed and cannot overtake a later check.
    TRY(initiator.word(0));
    return {};
  };
}

bool shows_only_dram(const ChipSpec& chip, const Place& place, const TlbConfig& tlb,
                     const Window& window) {
  return place.use == Place::Use::kDram && tlb.address + window.size() <= chip.dram_bank_size;
}

}  // namespace

Checked<TlbConfig> wanted_tlb_config(const Targets& targets, const TenantWindow& held,
                                     Access access) {
  // An unconfigured window would still point where its last owner left it.
  if (!held.wanted)
    return refuse(kNotAWindow, fmt::format("id={} has not been aimed", held.window.id()));
  const TlbConfig tlb = decode_tlb_config(targets.chip, held.window.size(), *held.wanted);
  TRY(targets.check_flags(tlb, access));
  return tlb;
}

Checked<Action> admit_noc_access(const Targets& targets, TenantWindow& held, uint64_t offset,
                                 std::span<std::byte> data, bool write) {
  Window& window = held.window;
  if (data.size() > window.size() - offset) {
    return refuse(kNotAWindow, fmt::format("id={} ends before offset={:#x} length={:#x} does",
                                           window.id(), offset, data.size()));
  }
  const Access access = write ? kWrite : kRead;
  TlbConfig tlb = TRY(wanted_tlb_config(targets, held, access));
  const Place place =
      TRY(targets.check(tlb.destination, tlb.address + offset, data.size(), access));
  if (!place.is_memory() && !held.fixed) tlb.ordering = kStrictOrdering;
  if (write) {
    if (const auto part = initiator_part(targets.chip, place)) {
      return admit_initiator_store(targets, place, *part, {window, tlb, offset - part->offset},
                                   data);
    }
    TRY(targets.check_plain_store(place, data));
  }
  if (!place.is_memory()) {
    return [&window, tlb, offset, data, write] {
      return access_registers(window, tlb, offset, data, write);
    };
  }
  if (!write) return [&window, tlb, offset, data] { return window.load(tlb, offset, data); };

  // Write-combining costs an mmap, which is not worthwhile for a short store.
  const bool combine =
      data.size() >= kPageSize && shows_only_dram(targets.chip, place, tlb, window);
  const Caching caching = combine ? Caching::kWriteCombining : Caching::kUncached;
  if (targets.chip.wormhole && place.use == Place::Use::kDram) {
    return [&window, tlb, offset, data, caching] {
      return store_whole_words(window, tlb, offset, data, caching);
    };
  }
  return [&window, tlb, offset, data, caching] { return window.store(tlb, offset, data, caching); };
}

Checked<> fix_on_dram(const Targets& targets, TenantWindow& held, uint64_t length) {
  // Both read and write are checked, since mprotect can add either right.
  const TlbConfig tlb = TRY(wanted_tlb_config(targets, held, kReadWrite));
  const Place place = TRY(targets.check(tlb.destination, tlb.address, length, kReadWrite));
  if (place.use != Place::Use::kDram) return refuse(kOnlyDram, describe(place));
  TRY(from_card(held.window.configure(tlb), "aiming the window"));
  held.fixed = true;
  return {};
}

Checked<> check_cleanup(const Targets& targets, const tenstorrent_set_noc_cleanup& cleanup) {
  if (cleanup.enabled == 0) return {};
  // The driver accepts out-of-range values, and then writes somewhere else.
  if (cleanup.x >= 64 || cleanup.y >= 64 || cleanup.noc > 1 ||
      __uint128_t{cleanup.addr} >> targets.chip.address_bits != 0) {
    return refuse(rules::kMalformed, fmt::format("x={} y={} noc={} addr={:#x}", cleanup.x,
                                                 cleanup.y, cleanup.noc, cleanup.addr));
  }
  const Destination destination{.noc = cleanup.noc, .end = {cleanup.x, cleanup.y}};
  const Place place = TRY(targets.check(destination, cleanup.addr, kWord, kWrite));
  if (place.use == Place::Use::kHost)
    return refuse(kNotPinned, describe(place) + " may be unpinned by then");
  auto value = static_cast<uint32_t>(cleanup.data);
  return targets.check_plain_store(place, bytes_in(value));
}

}  // namespace devgate::drivers::tenstorrent::guard
