// The part of Broker that takes devices out of service, and puts them back.
#include <algorithm>

#include "proxy/broker/broker.h"

namespace devgate::broker {

Result<lease::DrainProgress> Broker::drain(const std::string& spec, bool only_watch) const {
  const lease::Inventory known = TRY(inventory());
  if (!only_watch) TRY(lease::begin_drain(spec, known));
  lease::DrainProgress progress = TRY(lease::advance_drain(spec, known, names_in_use()));
  if (spec.empty()) {
    // A sandbox may have only private models, or devices that this broker does not know.
    for (const SandboxState& sandbox : list_and_gc()) {
      const std::string& id = sandbox.record.id;
      if (std::ranges::count(progress.holders, id) > 0) continue;
      progress.holders.push_back(id);
      progress.waiting.push_back("sandbox " + id + " is running");
    }
  }
  std::ranges::sort(progress.holders);
  progress.holders.erase(std::ranges::unique(progress.holders).begin(), progress.holders.end());
  return progress;
}

Result<bool> Broker::resume(const std::string& spec) const {
  return lease::resume(spec, TRY(inventory()));
}

Result<std::vector<std::string>> Broker::quarantine(const std::string& spec,
                                                    const std::string& reason) const {
  TRY(check_label("a reason", reason));
  return lease::quarantine(spec, reason, TRY(inventory()));
}

}  // namespace devgate::broker
