#include "policy/base/document.h"
#include "policy/base/json.h"
#include "policy/review/coverage.h"
#include "policy/review/report.h"
#include "policy/review/words.h"

namespace devgate::review {
namespace {

Json ioctls_as_json(const policy::Policy& policy) {
  Json all = Json::array();
  for (const policy::Ioctl& ioctl : policy.profile.ioctls) {
    const Checked<Rule> verdict = policy.decide_request(ioctl);
    Json& entry = all.emplace_back();
    entry["name"] = ioctl.name;
    entry["request"] = ioctl.request;
    entry["verdict"] = verdict ? "allow" : "deny";
    entry["rule"] = verdict ? verdict->id : verdict.error().rule.id;
    if (!verdict) entry["error"] = name_of_error(policy.profile, ioctl, verdict.error().rule);
    Json& conditions = entry["conditions"] = Json::array();
    const auto add = [&](const Rule& rule, const std::string& words) {
      conditions.push_back({{"rule", rule.id},
                            {"condition", words},
                            {"error", name_of_error(policy.profile, ioctl, rule)}});
    };
    for (const policy::FieldCheck& check : policy.ioctls[ioctl.index].checks)
      add(check.rule, in_words(check));
    for (const size_t rate : policy.ioctls[ioctl.index].rates)
      add(policy.rates[rate].rule, in_words(policy.rates[rate]));
  }
  return all;
}

Json regions_of(const policy::Policy& policy) {
  Json all = Json::array();
  for (size_t index = 0; index < policy.profile.regions.size(); ++index) {
    const RegionCoverage coverage = coverage_of(policy, index);
    Json windows = Json::array();
    for (const auto& [kind, part] : coverage.parts) {
      const auto [rule, mode, access] = kind;
      windows.push_back({{"rule", rule},
                         {"mode", mode},
                         {"access", access},
                         {"ranges", part.windows},
                         {"bytes", part.bytes}});
    }
    all.push_back({{"name", policy.profile.regions[index].name},
                   {"bytes", policy.profile.regions[index].offsets.length()},
                   {"readable", coverage.readable},
                   {"writable", coverage.writable},
                   {"direct", coverage.direct},
                   {"windows", std::move(windows)}});
  }
  return all;
}

Json json_of(const policy::Policy& policy, size_t devices, bool with_lease) {
  const policy::Origins& origins = policy.origins;
  Json whole{{"profile", policy.profile.name},
             {"summary", policy.profile.summary},
             {"reachable_ioctls", reachable_ioctls(policy)},
             {"ioctls", ioctls_as_json(policy)},
             {"regions", regions_of(policy)}};
  for (const std::string_view key : policy::quota_keys(policy.profile)) {
    Json& quota = whole["quotas"][std::string(key)];
    const policy::Limit limit = policy.quota.limit(key);
    quota["limit"] = limit.for_devices(devices);
    if (limit.per_device) quota["per_device"] = limit.amount;
    if (origins.quotas.contains(key)) quota["from"] = origins.quotas.at(key)->place();
  }
  if (with_lease) {
    Json& lease = whole["lease"] = Json::object();
    for (const auto& [key, value] : origins.lease)
      lease[std::string(key)] = {{"toml", value->as_toml()}, {"from", value->place()}};
  }
  Json rules = Json::array();
  for (const auto& [id, declared] : origins.rules) {
    rules.push_back({{"id", id},
                     {"kind", declared.kind},
                     {"from", declared.table->place()},
                     {"reason", reason_of(declared)},
                     {"toml", declared.table->as_toml()}});
  }
  for (const auto& [id, entry] : origins.removed)
    rules.push_back({{"id", id}, {"kind", "removed"}, {"from", entry->place()}});
  whole["rules"] = std::move(rules);
  return whole;
}

}  // namespace

std::string PolicyReporter::json() const {
  Json profiles = Json::array();
  for (const policy::Policy* policy : policies_) {
    profiles.push_back(json_of(*policy, devices_.at(policy), audience_ == Audience::kOperator));
    if (describe_memory_ != nullptr) profiles.back()["memory"] = describe_memory_(*policy);
  }
  return json_document("policy", {{"digest", digest_}, {"profiles", std::move(profiles)}});
}

}  // namespace devgate::review
