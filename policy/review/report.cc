// Builds the tables of a policy report.
#include "policy/review/report.h"

#include <fmt/core.h>

#include "policy/base/document.h"
#include "policy/review/coverage.h"
#include "policy/review/words.h"

namespace devgate::review {
namespace {

Section ioctls_of(const policy::Policy& policy) {
  Section section{"Ioctls", {{"IOCTL", "VERDICT", "RULE", "CONDITION"}}};
  for (const policy::Ioctl& ioctl : policy.profile.ioctls) {
    const Checked<Rule> verdict = policy.decide_request(ioctl);
    const Rule& rule = verdict ? *verdict : verdict.error().rule;
    section.rows.push_back({ioctl.name,
                            verdict ? "allow" : name_of_error(policy.profile, ioctl, rule),
                            std::string(rule.id), " "});
    if (!verdict) continue;
    const auto add = [&](const Rule& condition, const std::string& words) {
      section.rows.push_back({" ", "else " + name_of_error(policy.profile, ioctl, condition),
                              std::string(condition.id), words});
    };
    for (const policy::FieldCheck& check : policy.ioctls[ioctl.index].checks)
      add(check.rule, in_words(check));
    for (const size_t rate : policy.ioctls[ioctl.index].rates)
      add(policy.rates[rate].rule, in_words(policy.rates[rate]));
  }
  return section;
}

void add_regions(const policy::Policy& policy, std::vector<Section>& sections) {
  Section regions{"Regions", {{"REGION", "SIZE", "READABLE", "WRITABLE", "DIRECT"}}};
  Section windows{"Windows", {{"REGION", "RULE", "MODE", "ACCESS", "RANGES", "BYTES"}}};
  for (size_t index = 0; index < policy.profile.regions.size(); ++index) {
    const policy::Region& region = policy.profile.regions[index];
    const uint64_t size = region.offsets.length();
    const RegionCoverage coverage = coverage_of(policy, index);
    regions.rows.push_back({region.name, format_bytes(size), share_of(coverage.readable, size),
                            share_of(coverage.writable, size), share_of(coverage.direct, size)});
    for (const auto& [kind, part] : coverage.parts) {
      const auto [rule, mode, access] = kind;
      windows.rows.push_back({region.name, std::string(rule), std::string(mode),
                              std::string(access), std::to_string(part.windows),
                              format_bytes(part.bytes)});
    }
  }
  sections.push_back(std::move(regions));
  sections.push_back(std::move(windows));
}

Section guard_rules_of(const policy::Policy& policy) {
  constexpr size_t kLongest = 110;
  Section section{"Guard", {{"RULE", "SETTINGS"}}};
  for (const auto& [rule, table] : policy.guard_rules) {
    Value settings = *table;
    settings.erase("reason");
    std::string text = settings.as_toml();
    if (text.size() > kLongest) text = text.substr(0, kLongest) + "...";
    section.rows.push_back({std::string(rule.id), std::move(text)});
  }
  return section;
}

Section quotas_of(const policy::Policy& policy, size_t devices) {
  Section section{"Quotas", {{"QUOTA", "LIMIT", "FROM"}}};
  for (const std::string_view key : policy::quota_keys(policy.profile)) {
    const auto origin = policy.origins.quotas.find(key);
    const policy::Limit limit = policy.quota.limit(key);
    std::string words = quota_in_words(key, limit);
    if (limit.per_device && devices > 1)
      words += fmt::format(", {} in all", quota_in_words(key, {limit.for_devices(devices)}));
    section.rows.push_back({std::string(key), std::move(words),
                            origin == policy.origins.quotas.end() ? "" : origin->second->place()});
  }
  return section;
}

Section lease_of(const policy::Policy& policy) {
  Section section{"Lease", {{"SETTING", "VALUE", "FROM"}}};
  for (const auto& [key, value] : policy.origins.lease) {
    section.rows.push_back({std::string(key), value->as_toml(), value->place()});
  }
  return section;
}

Section rules_of(const policy::Policy& policy) {
  Section section{"Rules", {{"RULE", "KIND", "FROM", "REASON"}}};
  for (const auto& [id, declared] : policy.origins.rules) {
    section.rows.push_back({std::string(id), std::string(declared.kind), declared.table->place(),
                            std::string(reason_of(declared))});
  }
  for (const auto& [id, entry] : policy.origins.removed) {
    section.rows.push_back({std::string(id), "removed", entry->place(), ""});
  }
  return section;
}

}  // namespace

PolicyReporter::PolicyReporter(std::span<const policy::Policy* const> policies, std::string digest,
                               Audience audience, DescribeMemory describe_memory)
    : digest_(std::move(digest)), audience_(audience), describe_memory_(describe_memory) {
  for (const policy::Policy* policy : policies) {
    if (++devices_[policy] == 1) policies_.push_back(policy);
  }
}

PolicyReport PolicyReporter::build_report(const policy::Policy& policy) const {
  const size_t reachable = reachable_ioctls(policy);
  const size_t all = policy.ioctls.size();
  PolicyReport report{&policy, fmt::format("{} of the {} ioctls that the profile describes can be "
                                           "reached ({}); any other is refused.",
                                           reachable, all, share_of(reachable, all))};
  std::vector<Section>& sections = report.sections;
  sections.push_back(ioctls_of(policy));
  add_regions(policy, sections);
  sections.push_back(guard_rules_of(policy));
  sections.push_back(quotas_of(policy, devices_.at(&policy)));
  if (audience_ == Audience::kOperator) sections.push_back(lease_of(policy));
  if (describe_memory_ != nullptr)
    sections.push_back({"Hand-over", {{"MEMORY AFTER A HAND-OVER"}, {describe_memory_(policy)}}});
  sections.push_back(rules_of(policy));
  std::erase_if(sections, [](const Section& section) { return section.rows.size() == 1; });
  return report;
}

std::string PolicyReporter::text() const {
  std::string text;
  for (const policy::Policy* policy : policies_) {
    const PolicyReport report = build_report(*policy);
    text += fmt::format("{}: {}\n{}\n\n", printable(policy->profile.name),
                        printable(policy->profile.summary), report.headline);
    for (const Section& section : report.sections) text += format_table(section.rows) + "\n";
  }
  return text + "Policy digest: " + digest_ + "\n";
}

}  // namespace devgate::review
