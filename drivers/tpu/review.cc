#include "drivers/tpu/review.h"

#include <fmt/core.h>

#include <set>

#include "policy/review/words.h"

namespace devgate::drivers::tpu {
namespace {

using namespace review;

// The driver writes an interrupt's vector to its register. Whoever can write that register picks
// any vector, whatever the table allows.
void find_open_registers(const policy::Policy& policy, const policy::FieldCheck& check,
                         const policy::InTable& table, std::vector<Finding>& findings) {
  const auto& regions = policy.profile.regions;
  std::set<std::string_view> reported;
  for (const policy::Tuple& row : table.rows()) {
    const auto region =
        std::ranges::find(regions, fmt::format("bar{}", row[0]), &policy::Region::name);
    if (region == regions.end() || row[1] >= region->offsets.length()) continue;
    for (uint64_t byte = 0; byte < sizeof(uint64_t); ++byte) {
      const uint64_t offset = region->offsets.start + row[1] + byte;
      const auto window = policy.windows[region->on].decide_access({offset, offset + 1}, kWrite);
      if (!window || !reported.insert((*window)->rule.id).second) continue;
      findings.push_back({&kUndoes, origin_of(policy, (*window)->rule.id),
                          fmt::format("the {} window '{}' undoes '{}': the interrupt register at "
                                      "{:#x} of {} can be written",
                                      name_of((*window)->mode), (*window)->rule.id, check.rule.id,
                                      row[1], region->name)});
    }
  }
}

class GasketReview final : public GuardReview {
 public:
  void add_findings(const policy::Policy& policy, std::vector<Finding>& findings) const override {
    for (const policy::IoctlRules& rules : policy.ioctls) {
      for (const policy::FieldCheck& check : rules.checks) {
        const auto* table = std::get_if<policy::InTable>(&check.condition);
        if (table != nullptr && check.fields.size() == 2 && check.fields[0].name == "bar_index" &&
            check.fields[1].name == "reg_offset") {
          find_open_registers(policy, check, *table, findings);
        }
      }
    }
  }
};

}  // namespace

std::unique_ptr<review::GuardReview> make_review() { return std::make_unique<GasketReview>(); }

}  // namespace devgate::drivers::tpu
