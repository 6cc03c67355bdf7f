#include "tools/devgate/as_json.h"

#include "proto/agent_fields.h"
#include "tools/common/progress.h"

namespace devgate::cli {
namespace {

Json agent_json(const drivers::AttributeMap& agent) {
  Json object = Json::object();
  for (const char* name : kAgentFields) {
    if (const auto found = agent.find(name); found != agent.end())
      std::visit([&](const auto& value) { object[name] = value; }, found->second);
  }
  return object;
}

}  // namespace

Json as_json(const broker::SandboxChange& change) {
  return {{"id", change.id},
          {"tenant", change.tenant},
          {"applied", change.applied},
          {"unreachable", change.unreachable},
          {"problem", change.problem}};
}

Json as_json(const lease::DeviceStatus& device) {
  return {{"name", device.name},
          {"kind", device.kind},
          {"model", device.model},
          {"pci_addresses", device.pci_addresses},
          {"pci_id", device.pci_id},
          {"driver", device.driver},
          {"driver_version", device.driver_version},
          {"iommu_group", device.iommu_group},
          {"uuid", device.uuid},
          {"numa_node", device.numa_node},
          {"nodes", device.nodes},
          {"state", device.state},
          {"holder", device.holder},
          {"tenant", device.tenant},
          {"detail", device.detail},
          {"seconds", device.seconds},
          {"caveats", device.caveats},
          {"out_of_service", device.out_of_service},
          {"seats", device.seats},
          {"link_group", device.link_group},
          {"advertised", device.advertised},
          {"agent", device.agent ? agent_json(*device.agent) : Json()}};
}

Json as_json(const broker::SandboxState& sandbox) {
  return {{"id", sandbox.record.id},
          {"tenant", sandbox.record.tenant},
          {"container", sandbox.record.container},
          {"pod", sandbox.record.pod},
          {"worker_version", sandbox.record.release},
          {"policy_digest", sandbox.record.policy_digest},
          {"devices", common::inventory_names(sandbox)},
          {"pinned_bytes", sandbox.counters.pinned_bytes},
          {"calls", sandbox.counters.calls},
          {"denials", sandbox.counters.denials},
          {"audit_log", sandbox.record.audit_log},
          {"damage", sandbox.damage}};
}

}  // namespace devgate::cli
