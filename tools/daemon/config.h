#pragma once

#include <string>
#include <vector>

#include "proxy/broker/broker.h"

namespace devgate {

// The command line. What it sets wins over the file.
struct DaemonOptions {
  std::string config;
  std::string socket;
  std::string state_dir;
  std::vector<std::string> devices;
};

struct DaemonConfig {
  std::string socket;
  BrokerOptions broker;
};

Result<DaemonConfig> load_config(const DaemonOptions& options);

}  // namespace devgate
