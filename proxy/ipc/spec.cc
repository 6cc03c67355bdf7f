#include "proxy/ipc/spec.h"

#include <nlohmann/json.hpp>

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    if (value) out = *value;
  }
  static void from_json(const json& in, std::optional<T>& value) {
    if (!in.is_null()) value = in.get<T>();
  }
};

template <>
struct nlohmann::adl_serializer<devgate::drivers::AttributeValue> {
  static void to_json(json& out, const devgate::drivers::AttributeValue& value) {
    std::visit([&](const auto& held) { out = held; }, value);
  }
  static void from_json(const json& in, devgate::drivers::AttributeValue& value) {
    value = in.is_string() ? devgate::drivers::AttributeValue(in.get<std::string>())
                           : in.get<uint64_t>();
  }
};

// Each conversion is in its type's namespace, where the JSON library looks for it.
namespace devgate {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Source, name, text, shipped)
}
namespace devgate::policy {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sources, profiles, policies)
}
namespace devgate::os {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileId, device, inode)
}
namespace devgate::drivers {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceNode, path, descriptor, block, major_number, minor_number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Function, address, nodes)
// With defaults, since a sandbox may have been started by a release that knew fewer fields.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ModelFaults, reset_milliseconds, reset_fails,
                                                older_driver)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Device, name, profile, model, pci_address, pci_id,
                                                numa_node, nodes, functions, lease_name, anchors,
                                                instance, faults, seat, properties, agent, uuid,
                                                memory_attribute)
}  // namespace devgate::drivers

namespace devgate::ipc {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SandboxRecord, version, id, devices, audit_log,
                                                own_audit_log, cgroups, tenant, environment,
                                                container, policy_digest, caller, pod, release)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PolicyHistory, version, first, requested, in_force)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RevisionSpec, sources, digest, within_first)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlaceholderNode, id, path)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(WorkerSpec, sandbox, sources, stand_in_nodes,
                                                known_nodes, trusted_policies)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(HandOverSpec, device, record, new_tenant, sources,
                                                state_dir, audit_dir)

namespace {

// CBOR, because paths need not be UTF-8.
std::string to_cbor(const nlohmann::json& value) {
  std::string bytes;
  nlohmann::json::to_cbor(value, bytes);
  return bytes;
}

template <class T>
Result<T> from_cbor(std::string_view bytes) {
  try {
    return nlohmann::json::from_cbor(bytes).get<T>();
  } catch (const nlohmann::json::exception& error) {
    return fail(error.what());
  }
}

}  // namespace

std::string encode(const SandboxRecord& record) { return to_cbor(record); }
std::string encode(const WorkerSpec& spec) { return to_cbor(spec); }
std::string encode(const HandOverSpec& spec) { return to_cbor(spec); }

std::string encode(const PolicyHistory& history) { return to_cbor(history); }
std::string encode(const RevisionSpec& spec) { return to_cbor(spec); }

Result<PolicyHistory> decode_policy_history(std::string_view bytes) {
  PolicyHistory history = TRY(from_cbor<PolicyHistory>(bytes));
  if (history.version != 1) return fail("this release reads version 1 only");
  return history;
}

Result<RevisionSpec> decode_revision_spec(std::string_view bytes) {
  return from_cbor<RevisionSpec>(bytes);
}

std::vector<std::string> profiles_of(std::span<const drivers::Device> devices) {
  std::vector<std::string> names;
  for (const drivers::Device& device : devices) names.push_back(device.profile);
  return names;
}

Result<SandboxRecord> decode_record(std::string_view bytes) {
  SandboxRecord record = TRY(from_cbor<SandboxRecord>(bytes));
  if (record.version != 1) return fail("this release reads version 1 only");
  if (record.id.empty()) return fail("it names no sandbox");
  return record;
}

Result<WorkerSpec> decode_spec(std::string_view bytes) { return from_cbor<WorkerSpec>(bytes); }

Result<HandOverSpec> decode_hand_over_spec(std::string_view bytes) {
  return from_cbor<HandOverSpec>(bytes);
}

}  // namespace devgate::ipc
