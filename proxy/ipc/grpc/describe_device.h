#pragma once

#include "devgate/v1/gate.pb.h"
#include "drivers/api/device.h"

namespace devgate::ipc {

// An attribute goes into the field of its name.
inline void describe_agent(const drivers::AttributeMap& agent, v1::Agent& message) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& access = *v1::Agent::GetReflection();
  for (const auto& [name, value] : agent) {
    const FieldDescriptor* field = v1::Agent::descriptor()->FindFieldByName(name);
    if (field == nullptr) continue;
    const auto number = drivers::attribute<uint64_t>(agent, name);
    if (field->type() == FieldDescriptor::TYPE_STRING) {
      access.SetString(&message, field, drivers::attribute<std::string>(agent, name));
    } else if (field->type() == FieldDescriptor::TYPE_UINT32) {
      access.SetUInt32(&message, field, static_cast<uint32_t>(number));
    } else {
      access.SetUInt64(&message, field, number);
    }
  }
}

inline void describe_device(const drivers::Device& device, v1::Device& message) {
  message.set_name(device.name);
  message.set_profile(device.profile);
  message.set_model(!device.model.empty());
  message.set_pci_address(device.pci_address);
  message.set_pci_id(device.pci_id);
  message.set_numa_node(device.numa_node);
  for (const drivers::DeviceNode& node : device.nodes) message.add_nodes(node.path);
  if (device.agent) describe_agent(*device.agent, *message.mutable_agent());
}

}  // namespace devgate::ipc
