#include "tools/daemon/config.h"

#include "proxy/broker/source_files.h"
#include "tools/daemon_socket.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

struct FileSettings {
  std::string socket;
  std::string state_dir;
  std::string audit_dir;
  std::string profiles;
  std::string policy;
  std::vector<std::string> devices;
};

Result<FileSettings> read_settings(const std::string& file) {
  const Value root = TRY(Value::parse(TRY(read_source(file))));
  TRY(root.only_keys(
      {"version", "socket", "state_dir", "audit_dir", "profiles", "policy", "devices"}));
  FileSettings settings;
  for (const auto& [key, path] :
       {std::pair{"socket", &settings.socket}, std::pair{"state_dir", &settings.state_dir},
        std::pair{"audit_dir", &settings.audit_dir}, std::pair{"profiles", &settings.profiles},
        std::pair{"policy", &settings.policy}}) {
    if (const Value* value = root.find(key))
      *path = fs::path(file).parent_path() / TRY(value->text());
  }
  if (const Value* devices = root.find("devices")) {
    settings.devices = TRY(devices->texts());
    if (settings.devices.empty()) return devices->fault("leave this out to offer every device");
  }
  return settings;
}

}  // namespace

Result<DaemonConfig> load_config(const DaemonOptions& options) {
  FileSettings settings;
  if (!options.config.empty()) settings = TRY(read_settings(options.config));
  if (!options.socket.empty()) settings.socket = options.socket;
  if (!options.state_dir.empty()) settings.state_dir = options.state_dir;
  if (!options.devices.empty()) settings.devices = options.devices;

  DaemonConfig config;
  config.socket = fs::absolute(settings.socket.empty() ? daemon_socket() : settings.socket);
  BrokerOptions& broker = config.broker;
  broker = TRY(default_broker_options());
  broker.offered = settings.devices;
  if (!settings.state_dir.empty()) {
    broker.state_dir = fs::absolute(settings.state_dir);
    broker.audit_dir = broker.state_dir / "audit";
  }
  if (!settings.audit_dir.empty()) broker.audit_dir = fs::absolute(settings.audit_dir);
  if (!settings.profiles.empty()) TRY(add_folder(settings.profiles, broker.sources));
  if (!settings.policy.empty())
    broker.sources.policies.push_back(TRY(read_source(settings.policy)));
  return config;
}

}  // namespace devgate
