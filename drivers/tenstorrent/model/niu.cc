#include "drivers/tenstorrent/model/niu.h"

#include "drivers/tenstorrent/model/transfer.h"

namespace devgate::drivers::tenstorrent::model {
namespace {

struct Layout {
  uint64_t initiator_stride;
  uint64_t command;  // an initiator's last register
  uint64_t node_id;
  uint64_t logical_id;
  uint64_t table_words;
  uint64_t entry_bits;
};

constexpr Layout layout_of(const Spec& spec) {
  return spec.wormhole() ? Layout{0x400, 0x28, 0x2C, 0x138, 4, 4}
                         : Layout{0x800, 0x40, 0x44, 0x148, 6, 5};
}

constexpr uint64_t kInitiators = 4;
constexpr Extent kConfiguration{0x100, 0x180};
constexpr uint64_t kNiuCfg0 = 0x100;
constexpr uint32_t kClockStopBit = 12;
constexpr uint32_t kTranslationBit = 14;
constexpr uint64_t kColumnOptOuts = 0x108;
constexpr uint64_t kRowOptOuts = 0x110;
constexpr uint64_t kTranslationTables = 0x118;
constexpr uint64_t kRowsWithRawX = 0x154;
constexpr uint64_t kCounters = 0x200;
constexpr uint32_t kFirstPortBit = 0x400;  // hardware notes in NOC_CTRL where a request went

constexpr bool is_scratch(uint64_t offset) { return offset == 0x10C || offset == 0x114; }
constexpr uint32_t packed(Point point) { return point.y << 6 | point.x; }

bool has_initiators(const Spec& spec, const Site& site) {
  if (site.kind == TileKind::kDram) return !spec.wormhole();
  return site.kind == TileKind::kTensix || site.kind == TileKind::kEthernet;
}

}  // namespace

uint32_t Niu::read(uint64_t offset) const {
  offset = without_alias(offset);
  const auto found = changed_.find(offset);
  return found == changed_.end() ? initial(offset) : found->second;
}

std::optional<Request> Niu::write(uint64_t offset, uint32_t value, Journal& journal) {
  offset = without_alias(offset);
  if (kConfiguration.contains(offset)) {
    if (offset == kNiuCfg0 && bit(value & ~read(offset), kClockStopBit)) {
      journal.record(Harm::kClockStop);
    } else if (value != read(offset) && !is_scratch(offset)) {
      journal.record(Harm::kNiuConfiguration);
    }
    changed_[offset] = value;
    return std::nullopt;
  }
  const Layout layout = layout_of(*spec_);
  const uint64_t field = offset % layout.initiator_stride;
  if (field < layout.command) changed_[offset] = value;
  if (field != layout.command || !bit(value, 0)) return std::nullopt;
  if (!has_initiators(*spec_, plan_->sites().at(tile_))) return std::nullopt;
  const Request request = request_of(offset - field);
  changed_[offset - field + 0x1C] = request.control | kFirstPortBit;
  return request;
}

void Niu::count(Counter counter, uint64_t amount) {
  changed_[kCounters + 4 * static_cast<uint64_t>(counter)] += low_half(amount);
}

bool Niu::stops_clock() const { return bit(read(kNiuCfg0), kClockStopBit); }

uint64_t Niu::without_alias(uint64_t offset) const {
  return offset % (kInitiators * layout_of(*spec_).initiator_stride);
}

uint32_t Niu::initial(uint64_t offset) const {
  const Layout layout = layout_of(*spec_);
  const Site& site = plan_->sites().at(tile_);
  if (offset % layout.initiator_stride == layout.node_id) {
    return spec_->height << 19 | spec_->width << 12 | packed(plan_->seen_from(noc_, site.position));
  }
  if (offset == layout.logical_id) return packed(site.logical);
  switch (offset) {
    case kNiuCfg0:
      return 1U << kTranslationBit | (site.fused ? 1U << kClockStopBit : 0);
    case kColumnOptOuts:
      return plan_->multicast_opt_outs(noc_).x;
    case kRowOptOuts:
      return plan_->multicast_opt_outs(noc_).y;
    case kRowsWithRawX:
      return plan_->translation(noc_).rows_with_raw_x;
    default:
      return translation_word(offset);
  }
}

// Reads the translation table for x, followed by that for y. Any other offset reads as zero.
uint32_t Niu::translation_word(uint64_t offset) const {
  const Layout layout = layout_of(*spec_);
  const uint64_t word = (offset - kTranslationTables) / 4;
  if (offset < kTranslationTables || word >= 2 * layout.table_words) return 0;
  const Translation& tables = plan_->translation(noc_);
  const auto& table = word < layout.table_words ? tables.x : tables.y;
  const uint64_t per_word = 32 / layout.entry_bits;
  const uint64_t first = word % layout.table_words * per_word;
  uint32_t value = 0;
  for (uint64_t i = 0; i < per_word && first + i < table.size(); ++i) {
    value |= table.at(first + i) << (i * layout.entry_bits);
  }
  return value;
}

Request Niu::request_of(uint64_t initiator) const {
  const auto field = [&](uint64_t offset) { return read(initiator + offset); };
  const bool wormhole = spec_->wormhole();
  // Wormhole packs the coordinates into the middle word, above four bits of address.
  const auto address = [&](uint64_t low) {
    return joined(field(low), wormhole ? field(low + 4) & 0xF : field(low + 4));
  };
  const auto coordinates = [&](uint64_t low) {
    return wormhole ? field(low + 4) >> 4 : field(low + 8);
  };
  return {.tile = tile_,
          .noc = noc_,
          .control = field(0x1C),
          .packet_tag = field(0x18),
          .target_address = address(0x00),
          .target_coordinates = coordinates(0x00),
          .return_address = address(0x0C),
          .return_coordinates = coordinates(0x0C),
          .length_or_mask = joined(field(0x20), wormhole ? 0 : field(0x24)),
          .data = field(wormhole ? 0x24 : 0x28)};
}

}  // namespace devgate::drivers::tenstorrent::model
