#include "drivers/amd/review.h"

#include <fmt/core.h>

#include "drivers/amd/common/share_rules.h"

namespace devgate::drivers::amd {
namespace {

using namespace review;

// Returns a GPU that `narrow` selects and `wide` does not name, or nothing if there is none.
std::string first_beyond(const Selection& narrow, const Selection& wide) {
  for (const auto list : {&Selection::names, &Selection::gfxips}) {
    for (const std::string& name : narrow.*list) {
      if (std::ranges::count(wide.*list, name) == 0) return name;
    }
  }
  return "";
}

void compare_selections(const ShareRules& old, const ShareRules& now,
                        std::vector<Widening>& widenings) {
  for (const Selection& selection : old.selections) {
    const auto keeps_it = [&](const Selection& other) {
      return first_beyond(other, selection).empty();
    };
    if (std::ranges::any_of(now.selections, keeps_it)) continue;
    const bool is_any = now.selections.empty();
    widenings.push_back(
        {"more kinds of GPU",
         "a lease of " + (is_any ? "any GPU" : "a " + first_beyond(now.selections[0], selection)),
         selection.rule, nullptr, is_any});
  }
}

class ShareReview final : public GuardReview {
 public:
  void add_widenings(const policy::Policy& before, const policy::Policy& after,
                     std::vector<Widening>& widenings) const override {
    const ShareRules old = read_share_rules(before).value();
    const ShareRules now = read_share_rules(after).value();
    compare_selections(old, now, widenings);
    if (old.same_address && !now.same_address) {
      widenings.push_back({"memory that the GPU sees at another address",
                           "AMDKFD_IOC_ALLOC_MEMORY_OF_GPU of user memory, with another va_addr",
                           *old.same_address});
    }
    if (old.priority_rule && now.max_priority > old.max_priority) {
      widenings.push_back(
          {fmt::format("queue priorities up to {}", now.max_priority),
           fmt::format("AMDKFD_IOC_CREATE_QUEUE queue_priority={}", now.max_priority),
           *old.priority_rule});
    }
    if (!old.division) return;
    const auto units_of = [](const ComputeUnitSplit& division, uint64_t seat) {
      return Extent{division.first + (seat * division.count),
                    division.first + ((seat + 1) * division.count)};
    };
    for (uint64_t seat = 0; seat < std::min(before.lease.seats, after.lease.seats); ++seat) {
      if (now.division && units_of(*old.division, seat).contains(units_of(*now.division, seat)))
        continue;
      widenings.push_back({"other compute units",
                           fmt::format("any queue of the sandbox in seat {}", seat),
                           old.division->rule});
      break;
    }
  }
};

}  // namespace

std::unique_ptr<review::GuardReview> make_review() { return std::make_unique<ShareReview>(); }

}  // namespace devgate::drivers::amd
