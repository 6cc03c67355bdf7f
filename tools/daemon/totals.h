// Sums sandboxes' counters by tenant, since the daemon started. A worker that was taken over could
// write anything in its file, so no sum ever falls, and names are checked and few.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "proxy/broker/broker.h"

namespace devgate {

// In floating point, as Prometheus has them, so that none can wrap.
struct TenantTotals {
  double leases = 0;
  double calls = 0;
  double unrecorded = 0;
  std::map<std::string, double> denials;  // by rule
  double latency_nanoseconds = 0;
  std::array<double, Latencies::kBounds.size() + 1> latency_calls{};
};

// Safe from any number of threads.
class Totals {
 public:
  // What `inherited` have done so far was an earlier daemon's to count.
  explicit Totals(std::span<const SandboxState> inherited);

  // Holds its file open, to read once more after its folder has gone.
  void follow(const SandboxState& sandbox);

  // Also lets go of the sandboxes that have ended.
  std::map<std::string, TenantTotals> update();

 private:
  struct Followed {
    std::string tenant;
    UniqueFd file;
    Counters counted;  // the highest that each has been
  };

  Followed* start_following(const SandboxState& sandbox);
  void count(Followed& sandbox, bool has_rules);

  std::mutex mutex_;
  std::map<std::string, Followed> followed_;
  std::map<std::string, TenantTotals> tenants_;
};

}  // namespace devgate
