#include "proxy/worker/frontend/ring/device_list.h"

#include <fmt/format.h>

#include "proto/agent_fields.h"

namespace devgate::frontend {
namespace {

std::string agent_line(const drivers::AttributeMap& agent) {
  std::string texts;
  std::string numbers;
  for (const char* name : kAgentFields) {
    const auto found = agent.find(name);
    if (found != agent.end() && std::holds_alternative<std::string>(found->second)) {
      texts += "\t" + std::get<std::string>(found->second);
    } else {
      numbers += fmt::format("\t{}", drivers::attribute<uint64_t>(agent, name));
    }
  }
  return "agent" + texts + numbers + "\n";
}

}  // namespace

std::string list_devices(gate::Devices devices) {
  std::string text;
  for (const auto& granted : devices) {
    const drivers::Device& device = granted->description();
    const policy::Profile& profile = granted->policy().profile;
    text += fmt::format("device\t{}\t{}\t{:d}\t{}\t{}\t{}\n", device.name, device.profile,
                        !device.model.empty(), device.pci_address, device.pci_id, device.numa_node);
    if (device.agent) text += agent_line(*device.agent);
    for (const drivers::DeviceNode& node : device.nodes)
      text += fmt::format("node\t{}\n", node.path);
    for (const policy::Region& region : profile.regions) {
      text +=
          fmt::format("region\t{}\t{}\t{}\t{}\n", region.name, profile.descriptors[region.on].name,
                      region.shown_at, region.offsets.length());
    }
  }
  return text;
}

}  // namespace devgate::frontend
