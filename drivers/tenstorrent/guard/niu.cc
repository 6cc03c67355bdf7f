#include "drivers/tenstorrent/guard/niu.h"

#include <fmt/core.h>

#include <bit>

#include "drivers/api/bytes.h"

namespace devgate::drivers::tenstorrent::guard {
namespace {

// NOC_CTRL: the type in its low two bits, then flags.
enum class Type : uint8_t { kRead, kAtomic, kWrite, kReserved };
constexpr uint32_t kByteMask = 2;
constexpr uint32_t kInline = 3;
constexpr uint32_t kAcknowledged = 4;
constexpr uint32_t kMulticast = 5;
constexpr uint32_t kStaticChannel = 7;
constexpr uint32_t kReservePath = 8;
// The allowed bits are those above, the channel and multicast routing. They exclude "linked" and
// priority, which can hang the NoC, and Blackhole's faulty accumulation.
constexpr uint32_t kSafeControl = 0x0003'E1BF;
// Bits that the hardware itself sets in the register.
constexpr uint32_t kPortBits = 0x1C00;
constexpr uint32_t kWormholeScratchBits = 0x87FC'0000;
// Only the transaction id is allowed. The other bits feed the overlay, or cause a second write.
constexpr uint32_t kSafePacketTag = 0x3C00;

constexpr uint64_t kLine = 16;
constexpr uint64_t kSecondNiu = 0xFFB3'0000;

struct End {
  uint64_t address = 0;
  uint64_t coordinates = 0;
};

class Request {
 public:
  Request(const Targets& targets, const Place& initiator, const InitiatorRegisters& registers)
      : targets_(targets),
        chip_(targets.chip),
        rules_(targets.rules),
        tile_(initiator.tile),
        noc_(initiator.addresses.start >= kSecondNiu ? 1 : 0),
        registers_(registers) {}

  Checked<> check() const {
    TRY(check_flags());
    if (type() == Type::kRead) return check_read();
    if (type() == Type::kAtomic) return check_atomic();
    if (type() != Type::kWrite) return refuse(rules::kMalformed, "NOC_CTRL has the reserved type");
    if (has(kInline)) return check_inline_write();
    TRY(check_acknowledgement());
    return has(kByteMask) ? check_masked_write() : check_write();
  }

 private:
  uint32_t word(uint64_t offset) const { return registers_.at(offset / kWord); }
  uint64_t pair(uint64_t offset) const {
    return uint64_t{word(offset + kWord)} << 32U | word(offset);
  }
  uint32_t control() const { return word(0x1C); }
  Type type() const { return static_cast<Type>(control() % 4); }
  bool has(uint32_t flag) const { return has_bit(control(), flag); }
  // This register holds a length, a byte mask or an atomic's opcode.
  uint64_t at_len_be() const { return chip_.wormhole ? word(0x20) : pair(0x20); }
  uint32_t at_data() const { return word(chip_.wormhole ? 0x24 : 0x28); }

  // Wormhole packs the coordinates above its 36 bits of address.
  End end_at(uint64_t offset) const {
    if (!chip_.wormhole) return {pair(offset), word(offset + (2 * kWord))};
    return {pair(offset) % (uint64_t{1} << chip_.address_bits), pair(offset) >> chip_.address_bits};
  }
  End target() const { return end_at(0x00); }
  End returned() const { return end_at(0x0C); }

  Checked<Place> check_end(End end, bool multicast, uint64_t length, Access access) const {
    return targets_.check(Destination::unpack(end.coordinates, noc_, multicast), end.address,
                          length, access);
  }

  Checked<> check_flags() const {
    if (!rules_.request_flags) return {};
    const uint32_t packet_tag = word(0x18);
    const uint32_t ignored = kPortBits | (chip_.wormhole ? kWormholeScratchBits : 0);
    const uint32_t channel_class = bits_of(control(), 14, 2);
    const bool wrong_class = has(kMulticast) ? channel_class != 2 : channel_class > 1;
    const bool unsafe =
        (control() & ~(kSafeControl | ignored)) != 0 || (packet_tag & ~kSafePacketTag) != 0 ||
        (has(kStaticChannel) && wrong_class) || (has(kMulticast) && !has(kReservePath)) ||
        ((has(kMulticast) || has(kByteMask) || has(kInline)) && type() != Type::kWrite);
    if (!unsafe) return {};
    return refuse(*rules_.request_flags,
                  fmt::format("NOC_CTRL={:#x} NOC_PACKET_TAG={:#x}", control(), packet_tag));
  }

  Checked<> check_length() const {
    for (const auto& [rule, limit] : rules_.lengths) {
      if (at_len_be() == 0 || at_len_be() > limit) {
        return refuse(rule, fmt::format("length={} limit={}", at_len_be(), limit));
      }
    }
    return {};
  }

  // With the length rule off, an empty request's address is still checked.
  uint64_t checked_length() const { return std::max<uint64_t>(at_len_be(), 1); }

  Checked<> require_memory(const Place& place) const {
    if (place.is_memory() || !rules_.bounds) return {};
    return refuse(*rules_.bounds, describe(place));
  }

  Checked<> require_l1(const Place& place) const {
    if (place.use == Place::Use::kL1 || !rules_.bounds) return {};
    return refuse(*rules_.bounds, describe(place) + " is not L1");
  }

  Checked<> check_copy(const Place& from, const Place& to) const {
    TRY(targets_.check_plain_store(to, {}));
    TRY(require_memory(to));
    const bool one_register = from.addresses.start % kWord + from.addresses.length() <= kWord;
    if (!one_register) TRY(require_memory(from));

    uint64_t modulus = from.use == Place::Use::kL1 ? kLine : chip_.flit_size;
    if (!from.is_memory() && from.tile.kind != TileKind::kArc) modulus = kWord;  // ARC has RAM
    if (!rules_.alignment || from.addresses.start % modulus == to.addresses.start % modulus)
      return {};
    return refuse(*rules_.alignment,
                  fmt::format("source={:#x} and destination={:#x} differ modulo {}",
                              from.addresses.start, to.addresses.start, modulus));
  }

  Checked<> check_read() const {
    TRY(check_length());
    const Place from = TRY(check_end(target(), has(kMulticast), checked_length(), kRead));
    const Place to = TRY(check_end(returned(), false, checked_length(), kWrite));
    TRY(check_copy(from, to));
    return require_l1(to);
  }

  // A write's source is the initiator's own tile, whatever the target's coordinates say.
  Checked<> check_write() const {
    TRY(check_length());
    const Place from = TRY(targets_.check(tile_, target().address, checked_length(), kRead));
    return check_copy(from, TRY(check_end(returned(), has(kMulticast), checked_length(), kWrite)));
  }

  // The target's coordinates name the tile that receives the acknowledgement.
  Checked<> check_acknowledgement() const {
    const Point name = Destination::unpack(target().coordinates, noc_, false).end;
    if (!has(kAcknowledged) || targets_.floorplan.tile_named(noc_, name) == tile_) return {};
    return refuse(kNoTarget,
                  fmt::format("the acknowledgement would go to ({},{})", name.x, name.y));
  }

  // These requests work on whole lines of memory, from the one that holds the address.
  Checked<Place> check_lines(End end, bool multicast, uint64_t length) const {
    end.address -= end.address % kLine;
    const Place place = TRY(check_end(end, multicast, length, kReadWrite));
    TRY(targets_.check_plain_store(place, {}));
    TRY(require_memory(place));
    return place;
  }

  Checked<> check_masked_write() const {
    const uint64_t length = std::max<uint64_t>(std::bit_width(at_len_be()), kLine);
    const uint64_t source = target().address - (target().address % kLine);
    TRY(require_memory(TRY(targets_.check(tile_, source, length, kRead))));
    TRY(check_lines(returned(), has(kMulticast), length));
    return {};
  }

  Checked<> check_inline_write() const {
    const Place place = TRY(check_end(target(), has(kMulticast), kWord, kWrite));
    if (place.is_memory()) {
      // Inline writes are faulty on Blackhole, and no chip supports them outside L1.
      if (rules_.request_flags && (!chip_.wormhole || place.use != Place::Use::kL1)) {
        return refuse(*rules_.request_flags, "an inline write to " + describe(place));
      }
      TRY(check_lines(target(), has(kMulticast), kLine));
      return {};
    }
    if (rules_.alignment && target().address % kWord != 0)
      return refuse(*rules_.alignment, describe(place));
    uint32_t value = at_data();
    return targets_.check_plain_store(place, bytes_in(value));
  }

  Checked<> check_atomic() const {
    TRY(require_l1(TRY(check_lines(target(), has(kMulticast), kLine))));
    if (!has(kAcknowledged)) return {};
    const Place old_value = TRY(check_end(returned(), false, kWord, kWrite));
    TRY(targets_.check_plain_store(old_value, {}));
    if (rules_.alignment && returned().address % kWord != 0)
      return refuse(*rules_.alignment, describe(old_value));
    return require_l1(old_value);
  }

  const Targets& targets_;
  const ChipSpec& chip_;
  const Rules& rules_;
  Tile tile_;
  uint32_t noc_;
  const InitiatorRegisters& registers_;
};

}  // namespace

Checked<> check_request(const Targets& targets, const Place& initiator,
                        const InitiatorRegisters& registers) {
  return Request(targets, initiator, registers).check();
}

}  // namespace devgate::drivers::tenstorrent::guard
