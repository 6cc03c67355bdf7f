#include "policy/review/widenings.h"

#include <fmt/core.h>

#include <map>
#include <tuple>

#include "policy/base/text.h"
#include "policy/review/field_search.h"
#include "policy/review/words.h"

namespace devgate::review {
namespace {

using Widenings = std::vector<Widening>;

void compare_ioctl(const policy::Policy& before, const policy::Policy& after,
                   const policy::Ioctl& ioctl, Widenings& widenings) {
  const Checked<Rule> allowed_by = after.decide_request(ioctl);
  if (!allowed_by) return;
  const std::vector<policy::FieldCheck>& checks = after.ioctls[ioctl.index].checks;
  const auto look = [&](const std::string& what, const Rule& rule,
                        const policy::FieldCheck* refusing) {
    const Search search = find_argument(ioctl, checks, refusing);
    if (!search.may_exist()) return;
    std::vector<policy::FieldCheck> shown = checks;
    if (refusing != nullptr) shown.push_back(*refusing);
    const Value* origin = origin_of(after, rule.id);
    widenings.push_back({what, search.found ? format_request(ioctl, *search.found, shown) : "",
                         rule, origin != nullptr ? origin : origin_of(after, allowed_by->id),
                         search.found.has_value()});
  };
  if (const Checked<Rule> earlier = before.decide_request(ioctl); !earlier) {
    look(ioctl.name, earlier.error().rule, nullptr);
    return;
  }
  for (const policy::FieldCheck& check : before.ioctls[ioctl.index].checks) {
    look(fmt::format("{}, other than where {}", ioctl.name, in_words(check)), check.rule, &check);
  }
}

// No product wraps: a count is at most 10^9, and a period at most a day.
bool is_as_slow(const policy::Rate& one, const policy::Rate& other) {
  return one.count * static_cast<uint64_t>(other.period.count()) <=
         other.count * static_cast<uint64_t>(one.period.count());
}

// A rate limit is preserved if all the ioctls that shared it still share one that is no looser.
void compare_rate(const policy::Policy& before, const policy::Policy& after, size_t index,
                  Widenings& widenings) {
  const policy::Rate& rate = before.rates[index];
  std::vector<const policy::Ioctl*> ioctls;
  for (const policy::Ioctl& ioctl : before.profile.ioctls) {
    if (std::ranges::count(before.ioctls[ioctl.index].rates, index) > 0 &&
        before.ioctls[ioctl.index].reachable() && after.ioctls[ioctl.index].reachable()) {
      ioctls.push_back(&ioctl);
    }
  }
  if (ioctls.empty()) return;
  for (size_t other = 0; other < after.rates.size(); ++other) {
    const auto binds = [&](const policy::Ioctl* ioctl) {
      // A rule that names an ioctl twice charges each call twice.
      return std::ranges::count(after.ioctls[ioctl->index].rates, other) >=
             std::ranges::count(before.ioctls[ioctl->index].rates, index);
    };
    if (after.rates[other].count <= rate.count && is_as_slow(after.rates[other], rate) &&
        std::ranges::all_of(ioctls, binds)) {
      return;
    }
  }
  Widening widening{fmt::format("more calls than {}", in_words(rate)), "", rate.rule,
                    origin_of(after, rate.rule.id), false};
  for (const policy::Ioctl* ioctl : ioctls) {
    const auto any_rate = [&](const auto& test) {
      return std::ranges::any_of(after.ioctls[ioctl->index].rates,
                                 [&](size_t other) { return test(after.rates[other]); });
    };
    if (!any_rate([&](const policy::Rate& other) { return other.count <= rate.count; })) {
      widening.example = fmt::format("{}, {} times at once", ioctl->name, rate.count + 1);
    } else if (!any_rate([&](const policy::Rate& each) { return is_as_slow(each, rate); })) {
      widening.example = ioctl->name + ", repeated at the new rate";
    }
  }
  widening.is_certain = !widening.example.empty();
  widenings.push_back(std::move(widening));
}

// Summarises the many ranges in which two window rules can differ.
class WindowWidenings {
 public:
  WindowWidenings(const policy::Policy& after, const policy::Region& region)
      : after_(after), region_(region) {}

  // `old` is null where there was no window.
  void compare(const policy::Window& window, Extent piece, const policy::Window* old) {
    if (piece.empty()) return;
    const Rule closed = old == nullptr ? rules::kNoWindow : old->rule;
    if (old == nullptr || old->mode == policy::Mode::kDeny) {
      add(window, piece, fmt::format("{} {} access", name_of(window.mode), name_of(window.access)),
          window.access.write ? "write" : "read", closed);
      return;
    }
    if (!old->access.covers(window.access)) {
      add(window, piece, window.access.write ? "writing" : "reading",
          window.access.write ? "write" : "read", rules::kReadOnly);
    }
    if (window.mode == policy::Mode::kDirect && old->mode != policy::Mode::kDirect) {
      add(window, {page_floor(piece.start), page_ceiling(piece.end).value_or(piece.end)},
          "direct mapping", "mmap", rules::kNotDirect);
    }
  }

  void finish(Widenings& widenings) {
    for (auto& [key, sum] : sums_) {
      sum.widening.what =
          fmt::format("{} of {}: {}", format_bytes(sum.bytes), region_.name, sum.widening.what);
      widenings.push_back(std::move(sum.widening));
    }
  }

 private:
  struct Sum {
    Widening widening;
    uint64_t bytes = 0;
  };

  void add(const policy::Window& window, Extent piece, const std::string& what,
           std::string_view verb, const Rule& refused_by) {
    const auto [entry, is_new] = sums_.try_emplace({window.rule.id, refused_by.id, what});
    entry->second.bytes += piece.length();
    if (!is_new) return;
    const uint64_t length = std::min<uint64_t>(piece.length(), verb == "mmap" ? kPageSize : 4);
    const Value* origin = origin_of(after_, refused_by.id);
    entry->second.widening = {
        what, format_request(verb, region_, {piece.start, piece.start + length}), refused_by,
        origin != nullptr ? origin : origin_of(after_, window.rule.id)};
  }

  const policy::Policy& after_;
  const policy::Region& region_;
  std::map<std::tuple<std::string_view, std::string_view, std::string>, Sum> sums_;
};

void compare_region(const policy::Policy& before, const policy::Policy& after, size_t region,
                    Widenings& widenings) {
  const std::vector<policy::Window> earlier = windows_of(before, region);
  WindowWidenings sums(after, after.profile.regions[region]);
  for (const policy::Window& window : windows_of(after, region)) {
    if (window.mode == policy::Mode::kDeny) continue;
    uint64_t done = window.offsets.start;
    auto old = std::ranges::partition_point(earlier, [&](const policy::Window& each) {
      return each.offsets.end <= window.offsets.start;
    });
    for (; old != earlier.end() && old->offsets.overlaps(window.offsets); ++old) {
      const Extent shared = old->offsets.clipped_to(window.offsets);
      sums.compare(window, {done, shared.start}, nullptr);
      sums.compare(window, shared, &*old);
      done = shared.end;
    }
    sums.compare(window, {done, window.offsets.end}, nullptr);
  }
  sums.finish(widenings);
}

void compare_quotas(const policy::Policy& before, const policy::Policy& after,
                    Widenings& widenings) {
  for (const std::string_view key : policy::quota_keys(after.profile)) {
    const policy::Limit limit = before.quota.limit(key);
    const policy::Limit raised = after.quota.limit(key);
    if (!raised.can_exceed(limit)) continue;
    widenings.push_back(
        {.what = fmt::format("{} above {}, up to {}", key, quota_in_words(key, limit),
                             quota_in_words(key, raised)),
         .example =
             fmt::format("a request that brings {} above {}", key, quota_in_words(key, limit)),
         .origin = after.origins.quotas.at(key),
         .is_dangerous = false});
  }
}

}  // namespace

const Value* origin_of(const policy::Policy& policy, std::string_view id) {
  const policy::Origins& origins = policy.origins;
  if (origins.rules.contains(id)) return origins.rules.at(id).table;
  return origins.removed.contains(id) ? origins.removed.at(id) : nullptr;
}

Widenings widenings_in_tables(const policy::Policy& before, const policy::Policy& after) {
  Widenings widenings;
  for (const policy::Ioctl& ioctl : after.profile.ioctls)
    compare_ioctl(before, after, ioctl, widenings);
  for (size_t rate = 0; rate < before.rates.size(); ++rate)
    compare_rate(before, after, rate, widenings);
  for (size_t region = 0; region < after.profile.regions.size(); ++region)
    compare_region(before, after, region, widenings);
  compare_quotas(before, after, widenings);
  return widenings;
}

}  // namespace devgate::review
