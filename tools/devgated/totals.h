// Sums the sandboxes' counters by tenant, since the daemon started. A compromised worker could
// write anything in its file, so no sum ever falls, and rule names are checked and few.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "proxy/broker/broker.h"

namespace devgate::daemon {

// The sums are in floating point, as Prometheus has them, so that none can wrap.
struct TenantTotals {
  double leases = 0;
  double calls = 0;
  double unrecorded = 0;
  std::map<std::string, double> denials;  // by rule
  double latency_nanoseconds = 0;
  std::array<double, ipc::Latencies::kBounds.size() + 1> latency_calls{};
};

// Any number of threads may use this at once.
class Totals {
 public:
  // What the `inherited` sandboxes have done so far is left out, as an earlier daemon counted it.
  explicit Totals(std::span<const broker::SandboxState> inherited);

  // Keeps the sandbox's counters open, to read them once more after its directory has gone.
  void follow(const broker::SandboxState& sandbox);

  // Gives the current sums, and forgets the sandboxes that have ended.
  std::map<std::string, TenantTotals> update();

 private:
  struct Followed {
    std::string tenant;
    os::UniqueFd file;
    ipc::Counters counted;  // the highest that each has been
  };

  Followed* start_following(const broker::SandboxState& sandbox);
  void count(Followed& sandbox, bool has_rules);

  std::mutex mutex_;
  std::map<std::string, Followed> followed_;
  std::map<std::string, TenantTotals> tenants_;
};

}  // namespace devgate::daemon
