#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "policy/rules/readers.h"

namespace devgate::policy {
namespace {

constexpr uint64_t kMaxWindows = uint64_t{1} << 18;

// One region's windows by their start, in the driver's offsets.
using Layout = std::map<uint64_t, Window>;

// A window rule, with the ranges it covers.
struct WindowRule {
  const Value* table = nullptr;
  Window window;
  std::vector<Extent> ranges;
};

// A row is [start, length] or [start, length, count, stride].
Result<> read_window_range(const Value& row, const Region& region, uint64_t& budget,
                           std::vector<Extent>& ranges) {
  const std::vector<uint64_t> numbers = TRY(row.numbers());
  if (numbers.size() != 2 && numbers.size() != 4) {
    return row.fault("expected [START, LENGTH] or [START, LENGTH, COUNT, STRIDE]");
  }
  const uint64_t count = numbers.size() == 4 ? numbers[2] : 1;
  const uint64_t stride = numbers.size() == 4 ? numbers[3] : 0;
  if (numbers[1] == 0 || count == 0) return row.fault("the range is empty");
  if (count > budget) return row.fault(fmt::format("more than {} windows", kMaxWindows));
  budget -= count;
  auto start = checked_add(region.offsets.start, numbers[0]);
  for (uint64_t i = 0; i < count; ++i) {
    const auto range = start ? Extent::of(*start, numbers[1]) : std::nullopt;
    if (!range || !region.offsets.contains(*range)) {
      return row.fault(fmt::format("reaches past the {:#x} bytes of region '{}'",
                                   region.offsets.length(), region.name));
    }
    ranges.push_back(*range);
    start = checked_add(range->start, stride);
  }
  return {};
}

Result<> check_direct(const WindowRule& declared, const Region& region) {
  if (region.access.write && !declared.window.access.write) {
    return declared.table->fault(
        "mprotect would make a direct read-only window writable; use mode = \"checked\"");
  }
  for (const Extent range : declared.ranges) {
    if (!page_aligned(range.start) || !page_aligned(range.end)) {
      return declared.table->fault("a direct window covers whole pages; use mode = \"checked\"");
    }
  }
  return {};
}

Result<WindowRule> read_window(const Value& table, const Profile& profile, uint64_t& budget) {
  WindowRule declared{&table, {}, {}};
  Window& window = declared.window;
  window.mode =
      TRY(TRY(table.at("mode"))
              ->one_of<Mode>(
                  {{"direct", Mode::kDirect}, {"checked", Mode::kChecked}, {"deny", Mode::kDeny}}));
  const bool denies = window.mode == Mode::kDeny;
  TRY(table.only_keys({"reason", "region", "mode", "ranges", denies ? "errno" : "access"}));
  window.rule = TRY(read_rule(table));
  window.region = TRY(index_by_name(*TRY(table.at("region")), "region", profile.regions));
  const Region& region = profile.regions[window.region];
  if (!denies) window.access = TRY(read_access(*TRY(table.at("access"))));
  if (!region.access.covers(window.access)) {
    return table.fault(fmt::format("region '{}' is read-only", region.name));
  }
  if (const Value* rows = table.find("ranges")) {
    for (const Value& row : TRY(rows->items())) {
      TRY(read_window_range(row, region, budget, declared.ranges));
    }
  } else {
    declared.ranges.push_back(region.offsets);
  }
  if (window.mode == Mode::kDirect) TRY(check_direct(declared, region));
  return declared;
}

Layout::iterator first_overlap(Layout& layout, Extent range) {
  auto found = layout.lower_bound(range.start);
  if (found != layout.begin() && std::prev(found)->second.offsets.overlaps(range)) --found;
  return found != layout.end() && found->second.offsets.overlaps(range) ? found : layout.end();
}

void put(Layout& layout, Window window, Extent range) {
  window.offsets = range;
  window.driver_offset = range.start;
  if (!range.empty()) layout.emplace(range.start, window);
}

// A page that a denial overlaps can no longer be mapped, so the rest of that page becomes checked.
void put_remainder(Layout& layout, Window window, Extent range) {
  const uint64_t first_page = page_floor(range.start + kPageSize - 1);
  const Extent pages = Extent{first_page, page_floor(range.end)}.clipped_to(range);
  if (!pages.empty()) put(layout, window, pages);
  if (window.mode == Mode::kDirect) window.mode = Mode::kChecked;
  put(layout, window, {range.start, pages.empty() ? range.end : pages.start});
  if (!pages.empty()) put(layout, window, {pages.end, range.end});
}

void carve(Layout& layout, Extent hole) {
  for (auto hit = first_overlap(layout, hole); hit != layout.end();
       hit = first_overlap(layout, hole)) {
    const Window old = layout.extract(hit).mapped();
    put_remainder(layout, old, {old.offsets.start, hole.start});
    put_remainder(layout, old, {hole.end, old.offsets.end});
  }
}

Result<> place(const WindowRule& declared, Layout& layout) {
  for (const Extent range : declared.ranges) {
    if (declared.window.mode == Mode::kDeny) {
      carve(layout, range);
    } else if (const auto other = first_overlap(layout, range); other != layout.end()) {
      return declared.table->fault(fmt::format("overlaps window '{}'", other->second.rule.id));
    }
    put(layout, declared.window, range);
  }
  return {};
}

}  // namespace

Result<std::vector<WindowTable>> read_windows(std::span<const Value* const> tables,
                                              const Profile& profile) {
  uint64_t budget = kMaxWindows;
  std::vector<WindowRule> all;
  for (const Value* table : tables) all.push_back(TRY(read_window(*table, profile, budget)));
  std::ranges::stable_partition(all, [](const auto& d) { return d.window.mode != Mode::kDeny; });

  std::vector<Layout> layouts(profile.regions.size());
  for (const WindowRule& declared : all) TRY(place(declared, layouts[declared.window.region]));

  std::vector<std::vector<Window>> by_kind(profile.descriptors.size());
  for (size_t index = 0; index < layouts.size(); ++index) {
    const Region& region = profile.regions[index];
    for (auto [start, window] : layouts[index]) {
      by_kind[region.on].push_back(window);
      if (region.shown_at == region.offsets.start) continue;
      const uint64_t shown = region.shown_at + (start - region.offsets.start);
      window.offsets = {shown, shown + window.offsets.length()};
      by_kind[region.on].push_back(window);
    }
  }
  return std::vector<WindowTable>(by_kind.begin(), by_kind.end());
}

}  // namespace devgate::policy
