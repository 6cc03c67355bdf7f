#include "proxy/compiler/terms.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "drivers/amd/share_rules.h"
#include "policy/number.h"

namespace devgate::compiler {
namespace {

constexpr std::array kFlags{
    std::pair{"require_iommu", &LeaseTerms::require_iommu},
    std::pair{"accept_uncleared_memory", &LeaseTerms::accept_uncleared_memory},
    std::pair{"accept_split_links", &LeaseTerms::accept_split_links}};

bool has_share_rules(const Policy& policy) { return policy.profile.guard == "kfd"; }

// "gfx90a" crosses as 0x90a. A name that cannot be spelt back is no GPU's, and neither is "gfx0".
void write_gfx_names(const std::vector<std::string>& names, Writer& out) {
  constexpr int kHex = 16;
  out.number(names.size());
  for (const std::string& name : names) {
    const uint64_t number = whole_number<uint64_t>(name.substr(3), kHex).value_or(0);
    out.number(name == fmt::format("gfx{:x}", number) ? number : 0);
  }
}

Result<std::string> read_gfx_names(Reader& in) {
  std::string list;
  for (uint64_t left = TRY(in.number()); left > 0; --left)
    list += fmt::format("'gfx{:x}', ", TRY(in.number()));
  return "[" + list + "]";
}

Result<> write_share(const Policy& wide, const Policy& narrow, Writer& out) {
  amd::ShareRules rules = TRY(amd::read_share_rules(narrow));
  const auto is_operators = [&](const auto& part) {
    return wide.origins.rules.contains(part.rule.id);
  };
  std::erase_if(rules.selections, is_operators);
  out.number(rules.selections.size());
  for (const amd::Selection& selection : rules.selections) {
    write_gfx_names(selection.names, out);
    write_gfx_names(selection.gfxips, out);
  }
  const amd::Division division =
      rules.division && !is_operators(*rules.division) ? *rules.division : amd::Division{};
  out.number(division.first).number(division.count).number(rules.max_priority);
  return {};
}

// The keys of each guard rule, by its id.
using GuardRules = std::map<std::string, std::string>;

Result<GuardRules> read_share(Reader& in) {
  GuardRules rules;
  for (uint64_t left = TRY(in.number()); left > 0; --left) {
    const std::string names = TRY(read_gfx_names(in));
    const std::string gfxips = TRY(read_gfx_names(in));
    rules[fmt::format("requested-gpus-{}", rules.size() + 1)] =
        fmt::format("check = 'gpus', names = {}, gfxips = {}", names, gfxips);
  }
  const uint64_t first = TRY(in.number());
  if (const uint64_t count = TRY(in.number()); count > 0) {
    rules["requested-compute-units"] =
        fmt::format("check = 'compute-units', first = {}, count = {}", first, count);
  }
  rules["requested-priority"] = fmt::format("check = 'priority', max = {}", TRY(in.number()));
  return rules;
}

Result<std::string> terms_of(const Policy& wide, const Policy& narrow) {
  Writer out;
  for (const std::string_view key : quota_keys(wide.profile)) out.number(narrow.quota.amount(key));
  for (const auto& [key, flag] : kFlags) out.number(narrow.lease.*flag ? 1 : 0);
  out.number(static_cast<uint64_t>(narrow.lease.wait_time.count()));
  if (has_share_rules(wide)) TRY(write_share(wide, narrow, out));
  return out.bytes();
}

struct Section {
  const Profile* profile = nullptr;
  std::string lines;
  GuardRules guard_rules;
};

Result<Section> read_section(const Policy& wide, Reader in) {
  Section section{&wide.profile};
  for (const std::string_view key : quota_keys(wide.profile))
    section.lines += fmt::format("quota.{} = {}\n", toml_text(key), TRY(in.number()));
  for (const auto& [key, flag] : kFlags)
    section.lines += fmt::format("lease.{} = {}\n", key, TRY(in.number()) != 0);
  section.lines += fmt::format("lease.wait_seconds = {}\n", TRY(in.number()));
  if (has_share_rules(wide)) section.guard_rules = TRY(read_share(in));
  for (const auto& [id, keys] : section.guard_rules) {
    section.lines += fmt::format(
        "guard.{} = {{ reason = 'The policy of this request has such a rule.', {} }}\n", id, keys);
  }
  return section;
}

// A section states all its profile's settings, so it drops the rules that its base's section added.
std::string drop_inherited(const Profile& profile, const std::map<std::string, Section>& sections) {
  if (profile.lineage.size() < 2) return "";
  const auto base = sections.find(profile.lineage[profile.lineage.size() - 2]);
  if (base == sections.end()) return "";
  std::string ids;
  for (const auto& [id, keys] : base->second.guard_rules) ids += "'" + id + "', ";
  return "remove = [" + ids + "]\n";
}

}  // namespace

Result<> write_terms(const Catalog& wide, const Catalog& narrow, Writer& out) {
  Outline terms;
  std::vector<std::string> changed;
  for (const Policy& policy : narrow.policies()) {
    const std::string& name = policy.profile.name;
    const Policy* bounds = wide.find(name);
    if (bounds == nullptr) return fail("no profile " + name);
    terms[name] = TRY(terms_of(*bounds, policy));
    if (terms[name] != TRY(terms_of(*bounds, *bounds))) changed.push_back(name);
  }
  // A base's section also applies to the profiles that extend it, so those are stated too.
  std::erase_if(terms, [&](const auto& entry) {
    const std::vector<std::string>& lineage = narrow.find(entry.first)->profile.lineage;
    return std::ranges::find_first_of(lineage, changed) == lineage.end();
  });
  out.outline(terms);
  return {};
}

Result<Source> read_terms(const Catalog& wide, Reader& in) {
  std::map<std::string, Section> sections;
  for (const auto& [name, terms] : TRY(in.outline())) {
    const Policy* policy = wide.find(name);
    if (policy == nullptr) return fail("the policy compiler names a profile that there is not");
    sections[name] = TRY(read_section(*policy, Reader(terms)));
  }
  Source source{"the request's terms", sections.empty() ? "" : "version = 1\n"};
  for (const auto& [name, section] : sections) {
    source.text += fmt::format("[{}]\n{}{}", toml_text(section.profile->name),
                               drop_inherited(*section.profile, sections), section.lines);
  }
  return source;
}

}  // namespace devgate::compiler
