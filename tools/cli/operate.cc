#include "tools/cli/operate.h"

#include <fmt/format.h>

#include <set>

#include "policy/json.h"
#include "policy/text.h"
#include "tools/cli/as_json.h"
#include "tools/cli/format_line.h"
#include "tools/cli/progress.h"

namespace devgate {
namespace {

std::string joined(const Lines& words) { return fmt::to_string(fmt::join(words, ",")); }

// Empty if none of the devices is an agent.
std::string agent_table(const std::vector<DeviceStatus>& devices) {
  using std::to_string;
  std::vector<Row> rows{{"DEVICE", "INDEX", "TYPE", "NAME", "GFXIP", "VRAM", "CUS", "SIMDS/CU",
                         "SES", "ARRAYS/SE", "CUS/ARRAY", "WAVE", "WAVES/CU", "WAVES/SIMD", "QUEUE",
                         "LOCATION"}};
  for (const DeviceStatus& device : devices) {
    if (!device.agent) continue;
    const Agent& agent = *device.agent;
    const uint32_t place = agent.pci_location_id;
    rows.push_back({device.name, to_string(agent.index), agent.type, agent.name, agent.gfxip,
                    in_units(agent.vram_bytes), to_string(agent.cu_num),
                    to_string(agent.simds_per_cu), to_string(agent.se_num),
                    to_string(agent.shader_arrays_per_se), to_string(agent.compute_units_per_sh),
                    to_string(agent.max_wave_size), to_string(agent.waves_per_cu),
                    to_string(agent.wave_slots_per_simd), to_string(agent.max_queue_size),
                    fmt::format("{:04x}:{:02x}:{:02x}.{}", agent.pci_domain, place >> 8U,
                                (place >> 3U) & 0x1fU, place & 7U)});
  }
  return rows.size() == 1 ? "" : "\n" + format_table(rows);
}

// The details that are too long for the table.
std::string footnotes(const std::vector<DeviceStatus>& devices) {
  std::string text;
  std::set<std::string> caveats;
  for (const DeviceStatus& device : devices) {
    if (!device.uuid.empty()) text += format_line("{}: its UUID is {}", device.name, device.uuid);
    if (device.pci_addresses.size() > 1) {
      text += format_line("{}: its functions are {}", device.name, joined(device.pci_addresses));
    }
    if (!device.detail.empty()) text += format_line("{}: {}", device.name, device.detail);
    for (const std::string& caveat : device.caveats) {
      caveats.insert(format_line("{}: {}", device.kind, caveat));
    }
  }
  for (const std::string& caveat : caveats) text += caveat;
  return text.empty() ? text : "\n" + text;
}

}  // namespace

Result<std::string> show_devices(Admin& admin, bool json) {
  const std::vector<DeviceStatus> devices = TRY(admin.devices());
  if (json) return json_document("devices", as_json(devices));
  if (devices.empty()) return "No device that a profile describes is present.\n";
  std::vector<Row> rows{{"DEVICE", "KIND", "PCI ID", "DRIVER", "VERSION", "GROUP", "NUMA", "STATE",
                         "HOLDER", "TENANT"}};
  for (const DeviceStatus& device : devices) {
    rows.push_back({device.name, device.kind, device.pci_id, device.driver, device.driver_version,
                    device.iommu_group,
                    device.numa_node < 0 ? "" : std::to_string(device.numa_node), device.state,
                    device.holder, device.tenant});
  }
  return format_table(rows) + agent_table(devices) + footnotes(devices);
}

Result<std::string> show_status(Admin& admin, bool json) {
  const std::vector<SandboxState> sandboxes = TRY(admin.sandboxes());
  if (json) return json_document("sandboxes", as_json(sandboxes));
  if (sandboxes.empty()) return "No sandbox is running.\n";
  std::vector<Row> rows{
      {"SANDBOX", "TENANT", "PINNED", "CALLS", "DENIALS", "POLICY", "WORKER", "DEVICES"}};
  std::string notes;
  for (const SandboxState& sandbox : sandboxes) {
    const Counters& counters = sandbox.counters;
    rows.push_back({sandbox.record.id, sandbox.record.tenant, in_units(counters.pinned_bytes),
                    std::to_string(counters.calls), std::to_string(counters.denials),
                    sandbox.record.policy_digest,
                    sandbox.record.release.empty() ? "<0.4" : sandbox.record.release,
                    joined(inventory_names(sandbox))});
    if (!sandbox.record.pod.empty())
      notes += format_line("{}: in pod {}", sandbox.record.id, sandbox.record.pod);
    if (!sandbox.damage.empty()) notes += format_line("{}: {}", sandbox.record.id, sandbox.damage);
  }
  return format_table(rows) + (notes.empty() ? "" : "\n" + notes);
}

Result<std::string> revoke_sandbox(Admin& admin, const std::string& sandbox, bool json) {
  Lines devices;
  for (const SandboxState& running : TRY(admin.sandboxes())) {
    if (running.record.id == sandbox) devices = inventory_names(running);
  }
  const Progress progress(admin, devices);
  const Lines problems = TRY(admin.revoke(sandbox));
  if (!problems.empty()) {
    return fail(
        fmt::format("sandbox {} was told to end, but: {}", sandbox, fmt::join(problems, "; ")));
  }
  return json ? json_document("revoked", sandbox) : format_line("Ended sandbox {}.", sandbox);
}

Result<std::string> reset_devices(Admin& admin, const std::string& spec, bool new_tenant,
                                  bool json) {
  const std::string resolved = TRY(resolve_spec(spec));
  const Progress progress(admin, {resolved});
  const Lines names = TRY(admin.reset(resolved, new_tenant));
  return json ? json_document("reset", names) : format_line("Reset {}.", fmt::join(names, ", "));
}

Result<std::string> reload_daemon(Admin& admin, bool dry_run, bool json) {
  const Reloaded report = TRY(admin.reload(dry_run));
  if (json) {
    return json_document("reload", {{"dry_run", dry_run},
                                    {"policy_digest", report.policy_digest},
                                    {"sandboxes", as_json(report.sandboxes)}});
  }
  std::string text = format_line("{} {}.", dry_run ? "The policy would be" : "The policy is now",
                                 report.policy_digest);
  for (const SandboxChange& change : report.sandboxes) {
    text += format_line("sandbox {} of {}", change.id, change.tenant);
    for (const std::string& part : change.applied)
      text += format_line("  {} {}", dry_run ? "would take " : "took       ", part);
    for (const std::string& part : change.unreachable)
      text += format_line("  cannot take {}", part);
    if (!change.problem.empty()) text += format_line("  {}", change.problem);
  }
  return text;
}

}  // namespace devgate
