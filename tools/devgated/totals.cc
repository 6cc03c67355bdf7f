#include "tools/devgated/totals.h"

#include <algorithm>

namespace devgate::daemon {
namespace {

constexpr size_t kMaxTenants = 256;
constexpr size_t kMaxRulesOfTenant = 128;
constexpr const char* kOther = "(other)";

template <class T>
T& entry_or_other(std::map<std::string, T>& entries, const std::string& name, size_t limit) {
  return entries[entries.size() < limit || entries.contains(name) ? name : kOther];
}

std::string name_of(const ipc::RuleCount& entry) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  const std::string name(entry.rule.begin(), std::ranges::find(entry.rule, '\0'));
  return !name.empty() && name.find_first_not_of(kLetters) == std::string::npos ? name : kOther;
}

double rise(uint64_t& highest, uint64_t now) {
  return now > highest ? static_cast<double>(now - std::exchange(highest, now)) : 0;
}

}  // namespace

Totals::Totals(std::span<const broker::SandboxState> inherited) {
  for (const broker::SandboxState& sandbox : inherited) {
    if (Followed* followed = start_following(sandbox)) followed->counted = sandbox.counters;
  }
}

void Totals::follow(const broker::SandboxState& sandbox) {
  const std::scoped_lock lock(mutex_);
  if (start_following(sandbox) != nullptr) {
    ++entry_or_other(tenants_, sandbox.record.tenant, kMaxTenants).leases;
  }
}

// Gives null if the sandbox is followed already, or has gone.
Totals::Followed* Totals::start_following(const broker::SandboxState& sandbox) {
  if (followed_.contains(sandbox.record.id)) return nullptr;
  auto file = os::open_file(sandbox.dir.counters(), O_RDONLY | O_NONBLOCK);
  if (!file) return nullptr;
  return &(followed_[sandbox.record.id] = {sandbox.record.tenant, std::move(*file)});
}

std::map<std::string, TenantTotals> Totals::update() {
  const std::scoped_lock lock(mutex_);
  for (auto entry = followed_.begin(); entry != followed_.end();) {
    // The link count is read first, so that no request can come after the last reading.
    const auto status = os::status_of(entry->second.file.get());
    if (status) {
      count(entry->second,
            std::cmp_greater(status->st_size, offsetof(ipc::Counters, by_other_rules)));
    }
    entry = status && status->st_nlink > 0 ? std::next(entry) : followed_.erase(entry);
  }
  return tenants_;
}

void Totals::count(Followed& sandbox, bool has_rules) {
  const ipc::Counters now = ipc::read_counters(sandbox.file.get());
  ipc::Counters& counted = sandbox.counted;
  TenantTotals& totals = entry_or_other(tenants_, sandbox.tenant, kMaxTenants);
  totals.calls += rise(counted.calls, now.calls);
  totals.unrecorded += rise(counted.unrecorded, now.unrecorded);

  const auto deny = [&](const std::string& rule, double more) {
    if (more > 0) entry_or_other(totals.denials, rule, kMaxRulesOfTenant) += more;
  };
  for (size_t i = 0; i < now.by_rule.size(); ++i) {
    deny(name_of(now.by_rule[i]), rise(counted.by_rule[i].denials, now.by_rule[i].denials));
  }
  deny(kOther, has_rules ? rise(counted.by_other_rules, now.by_other_rules)
                         : rise(counted.denials, now.denials));

  totals.latency_nanoseconds += rise(counted.latencies.nanoseconds, now.latencies.nanoseconds);
  for (size_t i = 0; i < totals.latency_calls.size(); ++i) {
    totals.latency_calls[i] += rise(counted.latencies.calls[i], now.latencies.calls[i]);
  }
}

}  // namespace devgate::daemon
