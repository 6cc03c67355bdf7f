#include "tools/runtime/settings.h"

#include "proxy/broker/source_files.h"
#include "proxy/os/files.h"
#include "tools/common/daemon_socket.h"

namespace devgate::runtime {
namespace {

constexpr const char* kUsualFile = "/etc/devgate/runtime.toml";

Result<> read_file_into(const std::string& file, Settings& settings) {
  const Value root = TRY(Value::parse(TRY(broker::read_source(file))));
  TRY(root.only_keys({"version", "runtime", "socket", "trust_annotations"}));
  for (const auto& [key, path] :
       {std::pair{"runtime", &settings.runtime}, std::pair{"socket", &settings.socket}}) {
    const Value* value = root.find(key);
    if (value == nullptr) continue;
    *path = TRY(value->text());
    if (!path->starts_with('/')) return value->fault("not an absolute path");
  }
  settings.trust_annotations = TRY(root.flag("trust_annotations"));
  return {};
}

}  // namespace

Result<Settings> load_settings(const Options& own) {
  for (const Option& option : own.all) {
    if (!option.known) return fail("unknown flag --" + option.name);
  }
  Settings settings{.socket = common::locate_daemon().socket};
  if (const auto file = own.last("devgate-config"); file || os::status_at(AT_FDCWD, kUsualFile)) {
    TRY(read_file_into(file.value_or(kUsualFile), settings));
  }
  settings.runtime = own.last("devgate-runtime").value_or(settings.runtime);
  settings.socket = own.last("devgate-socket").value_or(settings.socket);
  settings.tenant = own.last("devgate-tenant").value_or("");
  if (own.last("devgate-tenant") == "") return fail("--devgate-tenant: it is empty");
  settings.devices = own.last("devgate-devices").value_or("");
  return settings;
}

}  // namespace devgate::runtime
