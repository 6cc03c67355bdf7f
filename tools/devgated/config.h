#pragma once

#include <string>
#include <vector>

#include "proxy/broker/broker.h"

namespace devgate::daemon {

// The command line. What it sets wins over the file.
struct DaemonOptions {
  std::string config;
  std::string socket;
  std::string state_dir;
  std::vector<std::string> devices;
};

struct MetricsAddress {
  std::string address = "127.0.0.1";
  uint16_t port = 9746;  // 0 takes any that is free
  bool operator==(const MetricsAddress&) const = default;
};

struct DaemonConfig {
  std::string socket;
  broker::BrokerOptions broker;
  std::optional<MetricsAddress> metrics;
};

Result<DaemonConfig> load_config(const DaemonOptions& options);

}  // namespace devgate::daemon
