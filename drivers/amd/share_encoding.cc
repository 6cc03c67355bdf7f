#include "drivers/amd/share_encoding.h"

#include <fmt/core.h>

#include "drivers/amd/common/share_rules.h"
#include "policy/base/number.h"

namespace devgate::drivers::amd {
namespace {

// "gfx90a" crosses as 0x90a. A name that cannot be spelt back is no GPU's, and neither is "gfx0".
void encode_gfx_names(const std::vector<std::string>& names, std::vector<uint64_t>& out) {
  constexpr int kHex = 16;
  out.push_back(names.size());
  for (const std::string& name : names) {
    const uint64_t number = whole_number<uint64_t>(name.substr(3), kHex).value_or(0);
    out.push_back(name == fmt::format("gfx{:x}", number) ? number : 0);
  }
}

Result<std::string> decode_gfx_names(const NextNumber& next) {
  std::string list;
  for (uint64_t left = TRY(next()); left > 0; --left)
    list += fmt::format("'gfx{:x}', ", TRY(next()));
  return "[" + list + "]";
}

}  // namespace

Result<std::vector<uint64_t>> encode_share(const policy::Policy& wide,
                                           const policy::Policy& narrow) {
  ShareRules rules = TRY(read_share_rules(narrow));
  const auto is_operators = [&](const auto& part) {
    return wide.origins.rules.contains(part.rule.id);
  };
  std::erase_if(rules.selections, is_operators);
  std::vector<uint64_t> out{rules.selections.size()};
  for (const Selection& selection : rules.selections) {
    encode_gfx_names(selection.names, out);
    encode_gfx_names(selection.gfxips, out);
  }
  const ComputeUnitSplit division =
      rules.division && !is_operators(*rules.division) ? *rules.division : ComputeUnitSplit{};
  out.insert(out.end(), {division.first, division.count, rules.max_priority});
  return out;
}

Result<RuleTexts> decode_share(const NextNumber& next) {
  RuleTexts rules;
  for (uint64_t left = TRY(next()); left > 0; --left) {
    const std::string names = TRY(decode_gfx_names(next));
    const std::string gfxips = TRY(decode_gfx_names(next));
    rules[fmt::format("requested-gpus-{}", rules.size() + 1)] =
        fmt::format("check = 'gpus', names = {}, gfxips = {}", names, gfxips);
  }
  const uint64_t first = TRY(next());
  if (const uint64_t count = TRY(next()); count > 0) {
    rules["requested-compute-units"] =
        fmt::format("check = 'compute-units', first = {}, count = {}", first, count);
  }
  rules["requested-priority"] = fmt::format("check = 'priority', max = {}", TRY(next()));
  return rules;
}

}  // namespace devgate::drivers::amd
