#include "proxy/compiler/lease_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "drivers/families.h"

namespace devgate::compiler {
namespace {

constexpr std::array kFlags{
    std::pair{"require_iommu", &policy::LeaseSettings::require_iommu},
    std::pair{"accept_uncleared_memory", &policy::LeaseSettings::accept_uncleared_memory},
    std::pair{"accept_split_links", &policy::LeaseSettings::accept_split_links}};

Result<std::string> settings_of(const policy::Policy& wide, const policy::Policy& narrow) {
  Writer out;
  for (const std::string_view key : policy::quota_keys(wide.profile))
    out.number(narrow.quota.amount(key));
  for (const auto& [key, flag] : kFlags) out.number(narrow.lease.*flag ? 1 : 0);
  out.number(static_cast<uint64_t>(narrow.lease.wait_time.count()));
  for (const uint64_t number : TRY(drivers::encode_share(wide, narrow))) out.number(number);
  return out.bytes();
}

struct Section {
  const policy::Profile* profile = nullptr;
  std::string lines;
  drivers::RuleTexts guard_rules;
};

Result<Section> read_section(const policy::Policy& wide, Reader in) {
  Section section{&wide.profile};
  for (const std::string_view key : policy::quota_keys(wide.profile))
    section.lines += fmt::format("quota.{} = {}\n", toml_text(key), TRY(in.number()));
  for (const auto& [key, flag] : kFlags)
    section.lines += fmt::format("lease.{} = {}\n", key, TRY(in.number()) != 0);
  section.lines += fmt::format("lease.wait_seconds = {}\n", TRY(in.number()));
  section.guard_rules = TRY(drivers::decode_share(wide.profile, [&] { return in.number(); }));
  for (const auto& [id, keys] : section.guard_rules) {
    section.lines += fmt::format(
        "guard.{} = {{ reason = 'The policy of this request has such a rule.', {} }}\n", id, keys);
  }
  return section;
}

// A section states all its profile's settings, so it drops the rules that its base's section added.
std::string drop_inherited(const policy::Profile& profile,
                           const std::map<std::string, Section>& sections) {
  if (profile.lineage.size() < 2) return "";
  const auto base = sections.find(profile.lineage[profile.lineage.size() - 2]);
  if (base == sections.end()) return "";
  std::string ids;
  for (const auto& [id, keys] : base->second.guard_rules) ids += "'" + id + "', ";
  return "remove = [" + ids + "]\n";
}

}  // namespace

Result<> encode_lease_settings(const policy::Catalog& wide, const policy::Catalog& narrow,
                               Writer& out) {
  policy::CanonicalPolicy settings;
  std::vector<std::string> changed;
  for (const policy::Policy& policy : narrow.policies()) {
    const std::string& name = policy.profile.name;
    const policy::Policy* bounds = wide.find(name);
    if (bounds == nullptr) return fail("no profile " + name);
    settings[name] = TRY(settings_of(*bounds, policy));
    if (settings[name] != TRY(settings_of(*bounds, *bounds))) changed.push_back(name);
  }
  // A base's section also applies to the profiles that extend it, so those are stated too.
  std::erase_if(settings, [&](const auto& entry) {
    const std::vector<std::string>& lineage = narrow.find(entry.first)->profile.lineage;
    return std::ranges::find_first_of(lineage, changed) == lineage.end();
  });
  out.canonical_policy(settings);
  return {};
}

Result<Source> decode_lease_settings(const policy::Catalog& wide, Reader& in) {
  std::map<std::string, Section> sections;
  for (const auto& [name, settings] : TRY(in.canonical_policy())) {
    const policy::Policy* policy = wide.find(name);
    if (policy == nullptr) return fail("the policy compiler names an unknown profile");
    sections[name] = TRY(read_section(*policy, Reader(settings)));
  }
  Source source{"the request's settings", sections.empty() ? "" : "version = 1\n"};
  for (const auto& [name, section] : sections) {
    source.text += fmt::format("[{}]\n{}{}", toml_text(section.profile->name),
                               drop_inherited(*section.profile, sections), section.lines);
  }
  return source;
}

}  // namespace devgate::compiler
