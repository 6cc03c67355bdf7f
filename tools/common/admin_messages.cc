#include "tools/common/admin_messages.h"

#include <algorithm>

#include "policy/base/json.h"
#include "proxy/ipc/grpc/describe_device.h"

namespace devgate::common {
namespace {

template <class Item>
using Repeated = google::protobuf::RepeatedPtrField<Item>;

std::string as_utf8(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte <= '~'; })) return text;
  return Json::parse(json_line(text)).get<std::string>();
}

void add_files(const std::vector<Source>& sources, Repeated<v1::TomlFile>& files) {
  for (const Source& source : sources) {
    v1::TomlFile& file = *files.Add();
    file.set_name(as_utf8(source.name));
    file.set_text(source.text);
  }
}

std::vector<Source> sources_in(const Repeated<v1::TomlFile>& files) {
  std::vector<Source> sources;
  for (const v1::TomlFile& file : files) sources.push_back({file.name(), file.text()});
  return sources;
}

std::vector<std::string> texts_in(const Repeated<std::string>& texts) {
  return {texts.begin(), texts.end()};
}

drivers::AttributeMap agent_in(const v1::Agent& message) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& access = *v1::Agent::GetReflection();
  drivers::AttributeMap agent;
  for (int index = 0; index < v1::Agent::descriptor()->field_count(); ++index) {
    const FieldDescriptor* field = v1::Agent::descriptor()->field(index);
    drivers::AttributeValue& value = agent[field->name()];
    if (field->type() == FieldDescriptor::TYPE_STRING) {
      value = access.GetString(message, field);
    } else if (field->type() == FieldDescriptor::TYPE_UINT32) {
      value = access.GetUInt32(message, field);
    } else {
      value = access.GetUInt64(message, field);
    }
  }
  return agent;
}

}  // namespace

void repair_strings(google::protobuf::Message& message) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& access = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool is_string = field->type() == FieldDescriptor::TYPE_STRING;
    if (!is_string && field->type() != FieldDescriptor::TYPE_MESSAGE) continue;
    if (!field->is_repeated()) {
      if (is_string) access.SetString(&message, field, as_utf8(access.GetString(message, field)));
      if (!is_string) repair_strings(*access.MutableMessage(&message, field));
      continue;
    }
    for (int at = 0; at < access.FieldSize(message, field); ++at) {
      if (is_string) {
        access.SetRepeatedString(&message, field, at,
                                 as_utf8(access.GetRepeatedString(message, field, at)));
      } else {
        repair_strings(*access.MutableRepeatedMessage(&message, field, at));
      }
    }
  }
}

v1::CreateSandboxRequest to_message(const broker::SandboxRequest& request) {
  v1::CreateSandboxRequest message;
  message.mutable_devices()->Assign(request.devices.begin(), request.devices.end());
  add_files(request.sources.profiles, *message.mutable_profiles());
  add_files(request.sources.policies, *message.mutable_policies());
  message.set_audit_log(request.audit_log);
  message.set_tenant(request.tenant);
  message.set_container(request.container);
  message.set_tenant_is_annotated(request.tenant_is_annotated);
  message.set_pod(request.pod);
  message.set_will_attach(request.will_attach);
  message.set_will_launch(request.will_launch);
  message.set_user(request.user.value_or(0));
  return message;
}

broker::SandboxRequest from_message(const v1::CreateSandboxRequest& message) {
  return {.devices = texts_in(message.devices()),
          .sources = {sources_in(message.profiles()), sources_in(message.policies())},
          .audit_log = message.audit_log(),
          .tenant = message.tenant(),
          .container = message.container(),
          .tenant_is_annotated = message.tenant_is_annotated(),
          .pod = message.pod(),
          .will_attach = message.will_attach(),
          .will_launch = message.will_launch(),
          .user = message.user() == 0 ? std::nullopt : std::optional(message.user())};
}

v1::Sandbox to_message(const broker::SandboxState& sandbox) {
  const ipc::SandboxRecord& record = sandbox.record;
  v1::Sandbox message;
  message.set_id(record.id);
  for (const drivers::Device& device : record.devices) {
    v1::Device& described = *message.add_devices();
    ipc::describe_device(device, described);
    described.set_inventory_name(device.lease_name);
  }
  message.set_gate_socket(sandbox.dir.gate_socket());
  message.set_folder(sandbox.dir.path);
  message.set_audit_log(record.audit_log);
  message.set_calls(sandbox.counters.calls);
  message.set_denials(sandbox.counters.denials);
  message.set_tenant(record.tenant);
  message.set_container(record.container);
  message.set_pod(record.pod);
  message.set_worker_version(record.release);
  message.set_policy_digest(record.policy_digest);
  message.set_damage(sandbox.damage);
  message.set_pinned_bytes(sandbox.counters.pinned_bytes);
  message.mutable_environment()->insert(record.environment.begin(), record.environment.end());
  return message;
}

broker::SandboxState from_message(const v1::Sandbox& message) {
  broker::SandboxState sandbox{{.id = message.id(),
                                .audit_log = message.audit_log(),
                                .tenant = message.tenant(),
                                .container = message.container(),
                                .policy_digest = message.policy_digest(),
                                .pod = message.pod(),
                                .release = message.worker_version()},
                               {message.folder()},
                               {.calls = message.calls(),
                                .denials = message.denials(),
                                .pinned_bytes = message.pinned_bytes()},
                               message.damage()};
  for (const v1::Device& device : message.devices()) {
    sandbox.record.devices.push_back({.name = device.name(),
                                      .profile = device.profile(),
                                      .lease_name = device.inventory_name()});
  }
  return sandbox;
}

v1::DeviceStatus to_message(const lease::DeviceStatus& status) {
  v1::DeviceStatus message;
  message.set_name(status.name);
  message.set_kind(status.kind);
  message.set_model(status.model);
  message.mutable_pci_addresses()->Assign(status.pci_addresses.begin(), status.pci_addresses.end());
  message.set_pci_id(status.pci_id);
  message.set_driver(status.driver);
  message.set_driver_version(status.driver_version);
  message.set_iommu_group(status.iommu_group);
  message.set_uuid(status.uuid);
  message.set_numa_node(status.numa_node);
  message.mutable_nodes()->Assign(status.nodes.begin(), status.nodes.end());
  message.set_state(status.state);
  message.set_holder(status.holder);
  message.set_tenant(status.tenant);
  message.set_detail(status.detail);
  message.set_seconds(status.seconds);
  message.mutable_caveats()->Assign(status.caveats.begin(), status.caveats.end());
  message.set_out_of_service(status.out_of_service);
  message.set_seats(status.seats);
  message.set_link_group(status.link_group);
  message.set_advertised(status.advertised);
  if (status.agent) ipc::describe_agent(*status.agent, *message.mutable_agent());
  return message;
}

lease::DeviceStatus from_message(const v1::DeviceStatus& message) {
  return {.name = message.name(),
          .kind = message.kind(),
          .model = message.model(),
          .pci_addresses = texts_in(message.pci_addresses()),
          .pci_id = message.pci_id(),
          .driver = message.driver(),
          .driver_version = message.driver_version(),
          .iommu_group = message.iommu_group(),
          .uuid = message.uuid(),
          .numa_node = message.numa_node(),
          .nodes = texts_in(message.nodes()),
          .state = message.state(),
          .holder = message.holder(),
          .tenant = message.tenant(),
          .detail = message.detail(),
          .seconds = message.seconds(),
          .caveats = texts_in(message.caveats()),
          .agent = message.has_agent() ? std::optional(agent_in(message.agent())) : std::nullopt,
          .out_of_service = message.out_of_service(),
          .seats = message.seats(),
          .link_group = message.link_group(),
          .advertised = message.advertised()};
}

v1::DrainResponse to_message(const lease::DrainProgress& progress) {
  v1::DrainResponse message;
  message.mutable_devices()->Assign(progress.devices.begin(), progress.devices.end());
  message.mutable_waiting()->Assign(progress.waiting.begin(), progress.waiting.end());
  message.mutable_holders()->Assign(progress.holders.begin(), progress.holders.end());
  message.mutable_remarks()->Assign(progress.remarks.begin(), progress.remarks.end());
  return message;
}

lease::DrainProgress from_message(const v1::DrainResponse& message) {
  return {texts_in(message.devices()), texts_in(message.waiting()), texts_in(message.holders()),
          texts_in(message.remarks())};
}

v1::ReloadResponse to_message(const broker::ReloadResult& report) {
  v1::ReloadResponse message;
  message.set_policy_digest(report.policy_digest);
  for (const broker::SandboxChange& change : report.sandboxes) {
    v1::SandboxChange& added = *message.add_sandboxes();
    added.set_id(change.id);
    added.set_tenant(change.tenant);
    added.mutable_applied()->Assign(change.applied.begin(), change.applied.end());
    added.mutable_unreachable()->Assign(change.unreachable.begin(), change.unreachable.end());
    added.set_problem(change.problem);
  }
  return message;
}

broker::ReloadResult from_message(const v1::ReloadResponse& message) {
  broker::ReloadResult report{message.policy_digest()};
  for (const v1::SandboxChange& change : message.sandboxes()) {
    report.sandboxes.push_back({change.id(), change.tenant(), texts_in(change.applied()),
                                texts_in(change.unreachable()), change.problem()});
  }
  return report;
}

}  // namespace devgate::common
