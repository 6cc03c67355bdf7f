#include <fmt/core.h>

#include "policy/review/amend.h"
#include "policy/review/words.h"

namespace devgate::review {
namespace {

struct Wanted {
  size_t region = 0;
  Extent offsets;  // as the driver numbers them
};

// A mapping may reach past its region's end.
std::optional<Wanted> locate(const policy::Profile& profile, const Attempt& attempt) {
  for (size_t index = 0; index < profile.regions.size(); ++index) {
    const policy::Region& region = profile.regions[index];
    for (const uint64_t base : {region.offsets.start, region.shown_at}) {
      const Extent place{base, base + region.offsets.length()};
      if (region.on != attempt.descriptor || !place.contains(attempt.offsets.start)) continue;
      if (attempt.kind != Attempt::Kind::kMap && !place.contains(attempt.offsets)) break;
      const Extent part = attempt.offsets.clipped_to(place);
      const uint64_t start = region.offsets.start + (part.start - base);
      return Wanted{index, {start, start + part.length()}};
    }
  }
  return std::nullopt;
}

// Cuts `hole` out of one rule. A direct rule can lose only whole pages.
void carve(const policy::Policy& policy, const policy::Window& window, Extent hole, Draft& draft) {
  const std::vector<policy::Window> all = windows_of(policy, window.region);
  const auto is_direct_part = [&](const policy::Window& other) {
    return other.rule.id == window.rule.id && other.mode == policy::Mode::kDirect;
  };
  const bool is_direct = std::ranges::any_of(all, is_direct_part);
  if (is_direct) hole = pages_around(hole);
  std::vector<Extent> left;
  for (const policy::Window& other : all) {
    if (other.rule.id == window.rule.id)
      add_all_but(is_direct ? pages_around(other.offsets) : other.offsets, hole, left);
  }
  left = merged(std::move(left));
  if (left.empty()) {
    draft.remove(policy, window.rule.id);
  } else {
    draft.edit(policy, window.rule.id)["ranges"] =
        toml_ranges(left, policy.profile.regions[window.region].offsets.start);
  }
}

void open(const policy::Policy& policy, size_t index, std::vector<Extent> ranges, policy::Mode mode,
          Access access, Draft& draft) {
  const policy::Region& region = policy.profile.regions[index];
  std::string id = fmt::format("open-{}-{}-{}", region.name, name_of(mode), name_of(access));
  std::ranges::replace(id, '_', '-');
  for (const policy::Window& window : windows_of(policy, index)) {
    if (window.rule.id == id)
      ranges.push_back(mode == policy::Mode::kDirect ? pages_around(window.offsets)
                                                     : window.offsets);
  }
  Draft::Table& table = draft.add(policy, "window", id, kReasonToFillIn);
  table["region"] = toml_text(region.name);
  table["mode"] = toml_text(name_of(mode));
  table["access"] = toml_text(name_of(access));
  table["ranges"] = toml_ranges(merged(std::move(ranges)), region.offsets.start);
}

}  // namespace

// Makes one change at a time, since the rule under a denial shows only once the denial is lifted.
bool amend_windows(const policy::Policy& policy, const Attempt& attempt,
                   std::string_view refused_by, Draft& draft) {
  const auto wanted = locate(policy.profile, attempt);
  if (!wanted) return false;
  const policy::Region& region = policy.profile.regions[wanted->region];
  if (!region.access.covers(attempt.access)) return false;
  // A guard must see each access, so its regions are opened as checked even for a mapping.
  const bool direct =
      attempt.kind == Attempt::Kind::kMap && region.io != policy::Region::Io::kGuard;
  std::vector<Extent> gaps;
  uint64_t done = wanted->offsets.start;
  for (const policy::Window& window : windows_of(policy, wanted->region)) {
    if (!window.offsets.overlaps(wanted->offsets)) continue;
    // A denial is lifted only if it caused the refusal, so that nobody overrides one unknowingly.
    if (window.mode == policy::Mode::kDeny ? window.rule.id == refused_by
                                           : !window.access.covers(attempt.access) ||
                                                 (direct && window.mode != policy::Mode::kDirect)) {
      carve(policy, window, wanted->offsets, draft);
      return true;
    }
    gaps.push_back({done, window.offsets.start});
    done = window.offsets.end;
  }
  gaps.push_back({done, wanted->offsets.end});
  gaps = merged(std::move(gaps));
  if (gaps.empty()) return false;
  const bool writes = direct ? region.access.write : attempt.access.write;
  open(policy, wanted->region, std::move(gaps),
       direct ? policy::Mode::kDirect : policy::Mode::kChecked, writes ? kReadWrite : kRead, draft);
  return true;
}

}  // namespace devgate::review
