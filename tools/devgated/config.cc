#include "tools/devgated/config.h"

#include <arpa/inet.h>
#include <spdlog/spdlog.h>

#include "proxy/broker/source_files.h"
#include "tools/common/daemon_socket.h"
#include "tools/devgated/read_tenants.h"

namespace devgate::daemon {
namespace {

namespace fs = std::filesystem;

struct FileSettings {
  std::string socket;
  std::string state_dir;
  std::string audit_dir;
  std::string profiles;
  std::optional<Source> policy;
  lease::Offer offer;
  broker::Tenants tenants;
  std::optional<MetricsAddress> metrics;
};

Result<drivers::ModelFaults> read_faults(const Value& table) {
  TRY(table.only_keys({"reset_milliseconds", "reset_fails", "older_driver"}));
  constexpr uint64_t kOneHour = 3'600'000;
  drivers::ModelFaults faults{.reset_fails = TRY(table.flag("reset_fails")),
                              .older_driver = TRY(table.flag("older_driver"))};
  if (const Value* time = table.find("reset_milliseconds")) {
    faults.reset_milliseconds = static_cast<uint32_t>(TRY(time->number_up_to(kOneHour)));
  }
  return faults;
}

Result<MetricsAddress> read_metrics(const Value& table) {
  TRY(table.only_keys({"address", "port"}));
  MetricsAddress metrics;
  if (const Value* address = table.find("address")) {
    metrics.address = TRY(address->text());
    const int family = metrics.address.find(':') == std::string::npos ? AF_INET : AF_INET6;
    if (in6_addr parsed{}; ::inet_pton(family, metrics.address.c_str(), &parsed) != 1) {
      return address->fault("expected an IP address, such as 127.0.0.1 or ::1");
    }
  }
  if (const Value* port = table.find("port")) {
    metrics.port = static_cast<uint16_t>(TRY(port->number_up_to(UINT16_MAX)));
  }
  return metrics;
}

Result<FileSettings> read_settings(const std::string& file) {
  const Value root = TRY(Value::parse(TRY(broker::read_source(file))));
  TRY(root.only_keys({"version", "socket", "state_dir", "audit_dir", "profiles", "policy",
                      "devices", "kubelet_devices", "metrics", "model", "tenant"}));
  FileSettings settings;
  for (const auto& [key, path] :
       {std::pair{"socket", &settings.socket}, std::pair{"state_dir", &settings.state_dir},
        std::pair{"audit_dir", &settings.audit_dir}, std::pair{"profiles", &settings.profiles}}) {
    if (const Value* value = root.find(key))
      *path = fs::path(file).parent_path() / TRY(value->text());
  }
  if (const Value* name = root.find("policy")) {
    settings.policy = TRY(
        broker::read_policy_source(std::string(TRY(name->text())), fs::path(file).parent_path()));
  }
  if (const Value* devices = root.find("devices")) {
    settings.offer.devices = TRY(devices->texts());
    if (settings.offer.devices.empty())
      return devices->fault("the list is empty; leave the key out to offer every device");
  }
  if (const Value* devices = root.find("kubelet_devices")) {
    settings.offer.kubelet_devices = TRY(devices->texts());
    if (settings.offer.kubelet_devices.empty())
      return devices->fault(
          "the list is empty; leave the key out to share every device between pods and others");
  }
  for (const Value& table : TRY(root.entries_of("model"))) {
    settings.offer.faults[table.key()] = TRY(read_faults(table));
  }
  if (const Value* table = root.find("metrics")) settings.metrics = TRY(read_metrics(*table));
  settings.tenants = TRY(read_tenants(root, fs::path(file).parent_path()));
  return settings;
}

}  // namespace

Result<DaemonConfig> load_config(const DaemonOptions& options) {
  FileSettings settings;
  // Commands take the daemon at the host's socket to be the one that the host's file describes.
  const bool is_hosts = options.socket.empty() && common::named_socket().empty();
  const std::string file =
      options.config.empty() && is_hosts ? common::host_config() : options.config;
  if (!file.empty()) settings = TRY(read_settings(file));
  if (!options.socket.empty()) settings.socket = options.socket;
  if (!options.state_dir.empty()) settings.state_dir = options.state_dir;
  if (!options.devices.empty()) settings.offer.devices = options.devices;

  DaemonConfig config;
  if (settings.socket.empty()) settings.socket = common::named_socket();
  config.socket = fs::absolute(settings.socket.empty() ? common::kDefaultSocket : settings.socket);
  config.metrics = settings.metrics;
  broker::BrokerOptions& broker = config.broker;
  const broker::Warn warn = [](const std::string& warning) { spdlog::warn("{}", warning); };
  broker = TRY(broker::default_broker_options(warn));
  broker.offer = settings.offer;
  broker.tenants = settings.tenants;
  if (!settings.state_dir.empty()) {
    broker.state_dir = fs::absolute(settings.state_dir);
    broker.audit_dir = broker.state_dir / "audit";
  }
  if (!settings.audit_dir.empty()) broker.audit_dir = fs::absolute(settings.audit_dir);
  if (!settings.profiles.empty()) TRY(broker::add_dir(settings.profiles, broker.sources, warn));
  if (settings.policy) broker.sources.policies.push_back(*settings.policy);
  return config;
}

}  // namespace devgate::daemon
