// Serves /metrics to Prometheus. Each scrape reads the sandboxes' and the devices' files anew.
#pragma once

#include <memory>

#include "tools/devgated/daemon_state.h"
#include "tools/devgated/totals.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace devgate::daemon {

class Metrics {
 public:
  // Starts the web server's threads. `daemon_state` must outlive the result.
  static Result<std::unique_ptr<Metrics>> serve(const MetricsAddress& at,
                                                const DaemonState& daemon_state);

  explicit Metrics(const DaemonState& daemon_state);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  Metrics(Metrics&&) = delete;
  Metrics& operator=(Metrics&&) = delete;
  ~Metrics();

  Totals& totals() { return totals_; }

 private:
  Totals totals_;
  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace devgate::daemon
