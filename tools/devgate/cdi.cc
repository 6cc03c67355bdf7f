#include "tools/devgate/cdi.h"

#include <map>
#include <nlohmann/json.hpp>

#include "drivers/families.h"
#include "proxy/ipc/container_paths.h"
#include "tools/common/daemon_socket.h"
#include "tools/common/format_line.h"
#include "tools/runtime/hook_args.h"

namespace devgate::cli {
namespace {

using Json = nlohmann::ordered_json;
using namespace runtime;

constexpr std::string_view kKind = "devgate.io/device";

// CDI allows neither / nor #.
std::string cdi_name(std::string spec) {
  constexpr std::string_view kNodes = "/dev/";
  if (spec.starts_with(kNodes)) spec.erase(0, kNodes.size());
  std::ranges::replace(spec, '/', '.');
  std::ranges::replace(spec, '#', '.');
  return spec;
}

// The key is the CDI name. The daemon decides whether a container may have a device when it starts.
Result<std::map<std::string, std::string>> known_specs(common::Admin& admin) {
  std::map<std::string, std::string> specs;
  const auto add = [&](const std::string& spec) { specs.emplace(cdi_name(spec), spec); };
  for (const lease::DeviceStatus& device : TRY(admin.devices())) {
    add(device.name);
    if (!device.model && !device.kind.empty()) add(device.kind);
  }
  for (const drivers::Model& model : drivers::built_in_models()) add(std::string(model.name));
  return specs;
}

Json hooks(const std::string& program, common::Lines words) {
  words.insert(words.begin(), kProgram);
  return Json::array({{{"hookName", "createRuntime"},
                       {"path", program},
                       {"args", words},
                       {"env", common::Lines{kHookEnvironment}}}});
}

// The spec has no deviceNodes, since each would open the device cgroup to a real node.
Json spec_for(const std::map<std::string, std::string>& specs, const std::string& program) {
  Json devices = Json::array();
  for (const auto& [name, spec] : specs) {
    devices.push_back(
        {{"name", name},
         {"containerEdits", {{"hooks", hooks(program, {kHookCommand, kWant, spec})}}}});
  }
  const Json place{{"hostPath", "tmpfs"},
                   {"containerPath", ipc::kContainerDevDir},
                   {"type", "tmpfs"},
                   {"options", common::Lines{"nosuid", "nodev", "noexec", "size=4k"}}};
  const std::string socket = std::filesystem::absolute(common::locate_daemon().socket);
  const Json edits{{"env", common::Lines{std::string("DEVGATE_GATE_SOCKET=") +
                                         ipc::kContainerDevDir + "/gate.sock"}},
                   {"mounts", Json::array({place})},
                   {"hooks", hooks(program, {"--devgate-socket=" + socket, kHookCommand, kLease})}};
  // 0.5.0 is the first version in which a name can start with a digit, as a PCI address does.
  return {
      {"cdiVersion", "0.5.0"}, {"kind", kKind}, {"containerEdits", edits}, {"devices", devices}};
}

}  // namespace

Result<std::string> describe_for_cdi(common::Admin& admin, const std::string& dir) {
  const auto specs = TRY(known_specs(admin));
  std::string text = spec_for(specs, TRY(os::find_program(kProgram))).dump(2, ' ', true) + "\n";
  if (dir.empty()) return text;
  const std::string path = dir + "/devgate.json";
  TRY(explain(os::make_dirs(dir, 0755), dir));
  TRY(explain(os::replace_file(path, text, os::Durability::kOnDisk), path));
  TRY(explain(sys(::chmod(path.c_str(), 0644)), path));  // any user's engine reads this file
  std::string names;
  for (const auto& [name, spec] : specs) names += common::format_line("{}={}", kKind, name);
  return names;
}

}  // namespace devgate::cli
