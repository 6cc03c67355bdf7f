#include "proxy/compiler/terms.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "drivers/families.h"

namespace devgate::compiler {
namespace {

constexpr std::array kFlags{
    std::pair{"require_iommu", &LeaseTerms::require_iommu},
    std::pair{"accept_uncleared_memory", &LeaseTerms::accept_uncleared_memory},
    std::pair{"accept_split_links", &LeaseTerms::accept_split_links}};

Result<std::string> terms_of(const Policy& wide, const Policy& narrow) {
  Writer out;
  for (const std::string_view key : quota_keys(wide.profile)) out.number(narrow.quota.amount(key));
  for (const auto& [key, flag] : kFlags) out.number(narrow.lease.*flag ? 1 : 0);
  out.number(static_cast<uint64_t>(narrow.lease.wait_time.count()));
  for (const uint64_t number : TRY(encode_share(wide, narrow))) out.number(number);
  return out.bytes();
}

struct Section {
  const Profile* profile = nullptr;
  std::string lines;
  RuleTexts guard_rules;
};

Result<Section> read_section(const Policy& wide, Reader in) {
  Section section{&wide.profile};
  for (const std::string_view key : quota_keys(wide.profile))
    section.lines += fmt::format("quota.{} = {}\n", toml_text(key), TRY(in.number()));
  for (const auto& [key, flag] : kFlags)
    section.lines += fmt::format("lease.{} = {}\n", key, TRY(in.number()) != 0);
  section.lines += fmt::format("lease.wait_seconds = {}\n", TRY(in.number()));
  section.guard_rules = TRY(decode_share(wide.profile, [&] { return in.number(); }));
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
    if (policy == nullptr) return fail("the policy compiler names an unknown profile");
    sections[name] = TRY(read_section(*policy, Reader(terms)));
  }
  Source source{"the request's settings", sections.empty() ? "" : "version = 1\n"};
  for (const auto& [name, section] : sections) {
    source.text += fmt::format("[{}]\n{}{}", toml_text(section.profile->name),
                               drop_inherited(*section.profile, sections), section.lines);
  }
  return source;
}

}  // namespace devgate::compiler
