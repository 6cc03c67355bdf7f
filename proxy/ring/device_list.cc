#include "proxy/ring/device_list.h"

#include <fmt/format.h>

#include "proto/agent_fields.h"

namespace devgate {
namespace {

std::string agent_line(const AttributeMap& agent) {
  std::string texts;
  std::string numbers;
  for (const char* name : kAgentFields) {
    const auto found = agent.find(name);
    if (found != agent.end() && std::holds_alternative<std::string>(found->second)) {
      texts += "\t" + std::get<std::string>(found->second);
    } else {
      numbers += fmt::format("\t{}", attribute<uint64_t>(agent, name));
    }
  }
  return "agent" + texts + numbers + "\n";
}

}  // namespace

std::string list_devices(Devices devices) {
  std::string text;
  for (const auto& granted : devices) {
    const Device& device = granted->description();
    const Profile& profile = granted->policy().profile;
    text += fmt::format("device\t{}\t{}\t{:d}\t{}\t{}\t{}\n", device.name, device.profile,
                        !device.model.empty(), device.pci_address, device.pci_id, device.numa_node);
    if (device.agent) text += agent_line(*device.agent);
    for (const DeviceNode& node : device.nodes) text += fmt::format("node\t{}\n", node.path);
    for (const Region& region : profile.regions) {
      text +=
          fmt::format("region\t{}\t{}\t{}\t{}\n", region.name, profile.descriptors[region.on].name,
                      region.shown_at, region.offsets.length());
    }
  }
  return text;
}

}  // namespace devgate
