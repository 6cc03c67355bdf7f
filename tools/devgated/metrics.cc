#include "tools/devgated/metrics.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>
#include <spdlog/spdlog.h>

#include <future>
#include <limits>

#include "policy/base/text.h"

namespace devgate::daemon {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;
using Families = std::vector<MetricFamily>;
using Labels = std::vector<ClientMetric::Label>;

MetricFamily counter(const std::string& name, const std::string& help) {
  return {"devgate_" + name, help, MetricType::Counter};
}

MetricFamily gauge(const std::string& name, const std::string& help) {
  return {"devgate_" + name, help, MetricType::Gauge};
}

void add(MetricFamily& family, Labels labels, double value) {
  // One label that is not UTF-8 would make Prometheus drop the whole page.
  for (ClientMetric::Label& label : labels) label.value = printable(label.value);
  family.metric.push_back({.label = std::move(labels), .counter = {value}, .gauge = {value}});
}

ClientMetric::Histogram histogram_of(const TenantTotals& totals) {
  using Seconds = std::chrono::duration<double>;
  constexpr double kMaxCount = 0x1p63;
  ClientMetric::Histogram histogram{.sample_sum = totals.latency_nanoseconds / std::nano::den};
  double so_far = 0;
  for (size_t i = 0; i < totals.latency_calls.size(); ++i) {
    so_far += totals.latency_calls[i];
    histogram.sample_count = static_cast<uint64_t>(std::min(so_far, kMaxCount));
    histogram.bucket.push_back(
        {histogram.sample_count, i < ipc::Latencies::kBounds.size()
                                     ? Seconds(ipc::Latencies::kBounds[i]).count()
                                     : std::numeric_limits<double>::infinity()});
  }
  return histogram;
}

void add_totals(const std::map<std::string, TenantTotals>& tenants, Families& families) {
  auto leases = counter("leases_total", "Sandboxes that were granted devices.");
  auto calls = counter("calls_total", "Requests to the gate, allowed or not.");
  auto denials = counter("denials_total", "Requests that the gate refused.");
  auto unrecorded = counter("unrecorded_total", "Requests whose audit record was not written.");
  MetricFamily latency{"devgate_call_duration_seconds",
                       "Time in the gate and the driver, of a sample of the requests.",
                       MetricType::Histogram};
  for (const auto& [tenant, totals] : tenants) {
    const Labels labels{{"tenant", tenant}};
    add(leases, labels, totals.leases);
    add(calls, labels, totals.calls);
    add(unrecorded, labels, totals.unrecorded);
    for (const auto& [rule, count] : totals.denials) {
      add(denials, {{"tenant", tenant}, {"rule", rule}}, count);
    }
    latency.metric.push_back(
        {.label = {{"tenant", printable(tenant)}}, .histogram = histogram_of(totals)});
  }
  families.insert(families.end(), {leases, calls, denials, unrecorded, latency});
}

void add_sandboxes(std::span<const broker::SandboxState> sandboxes, Families& families) {
  auto live = gauge("sandboxes", "Live sandboxes.");
  auto info = gauge("sandbox_info", "The digest of the policy in force in a sandbox.");
  auto pinned = gauge("pinned_bytes", "Memory that a sandbox has mapped for DMA.");
  add(live, {}, static_cast<double>(sandboxes.size()));
  for (const broker::SandboxState& sandbox : sandboxes) {
    Labels labels{{"sandbox", sandbox.record.id}, {"tenant", sandbox.record.tenant}};
    add(pinned, labels, static_cast<double>(sandbox.counters.pinned_bytes));
    labels.push_back({"policy_digest", sandbox.record.policy_digest});
    add(info, labels, 1);
  }
  families.insert(families.end(), {live, info, pinned});
}

void add_devices(const Result<std::vector<lease::DeviceStatus>>& devices, Families& families) {
  auto readable = gauge("inventory_readable", "Whether the devices could be listed.");
  add(readable, {}, devices ? 1 : 0);
  families.push_back(readable);
  if (!devices) return;

  auto all = gauge("devices", "Devices in each state.");
  auto quarantined = gauge("device_quarantined", "Whether a device is quarantined.");
  std::map<std::string, double> by_state{{"free", 0},         {"draining", 0},  {"drained", 0},
                                         {"leased", 0},       {"releasing", 0}, {"dirty", 0},
                                         {"handing-over", 0}, {"unusable", 0},  {"quarantined", 0}};
  for (const lease::DeviceStatus& device : *devices) {
    ++by_state[device.state];
    add(quarantined, {{"device", device.name}, {"kind", device.kind}},
        device.state == "quarantined" ? 1 : 0);
  }
  for (const auto& [state, count] : by_state) add(all, {{"state", state}}, count);
  families.insert(families.end(), {all, quarantined});
}

class Collector final : public prometheus::Collectable {
 public:
  Collector(const DaemonState& daemon_state, Totals& totals)
      : daemon_state_(daemon_state), totals_(totals) {}

  // The web server's own threads may have stacks too small to load the policies on.
  Families Collect() const override {
    return std::async(std::launch::async, [this] { return collect(); }).get();
  }

 private:
  Families collect() const {
    Families families{gauge("policy_info", "The digest of the daemon's policies.")};
    add(families.front(), {{"policy_digest", daemon_state_.policy_digest()}}, 1);
    const auto broker = daemon_state_.broker();
    const std::vector<broker::SandboxState> sandboxes = broker->list_and_gc();
    add_totals(totals_.update(), families);
    add_sandboxes(sandboxes, families);
    add_devices(broker->devices(), families);
    std::erase_if(families, [](const MetricFamily& family) { return family.metric.empty(); });
    return families;
  }

  const DaemonState& daemon_state_;
  Totals& totals_;
};

}  // namespace

Metrics::Metrics(const DaemonState& daemon_state)
    : totals_(daemon_state.broker()->list_and_gc()),
      collector_(std::make_shared<Collector>(daemon_state, totals_)) {}

Metrics::~Metrics() = default;

Result<std::unique_ptr<Metrics>> Metrics::serve(const MetricsAddress& at,
                                                const DaemonState& daemon_state) {
  auto metrics = std::make_unique<Metrics>(daemon_state);
  const std::string host =
      at.address.find(':') == std::string::npos ? at.address : "[" + at.address + "]";
  const std::string place = fmt::format("{}:{}", host, at.port);
  try {
    metrics->exposer_ = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
        "listening_ports", place, "num_threads", "2", "request_timeout_ms", "5000"});
  } catch (const std::runtime_error&) {
    return fail("metrics: cannot listen on " + place +
                ": the port is in use, or the address is not this host's");
  }
  metrics->exposer_->RegisterCollectable(metrics->collector_);
  spdlog::info("serving metrics at http://{}:{}/metrics", host,
               metrics->exposer_->GetListeningPorts().at(0));
  return metrics;
}

}  // namespace devgate::daemon
