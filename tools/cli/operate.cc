#include "tools/cli/operate.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "drivers/families.h"
#include "policy/json.h"
#include "policy/text.h"
#include "tools/cli/as_json.h"
#include "tools/cli/format_line.h"
#include "tools/cli/progress.h"

namespace devgate {
namespace {

std::string joined(const Lines& words) { return fmt::to_string(fmt::join(words, ",")); }

// One table for each family that describes its devices as agents.
std::string agent_table(const std::vector<DeviceStatus>& devices) {
  std::map<Row, std::vector<Row>> by_headings;
  for (const DeviceStatus& device : devices) {
    if (!device.agent) continue;
    Row headings{"DEVICE"};
    Row row{device.name};
    for (const auto& [heading, cell] : agent_columns(*device.agent)) {
      headings.push_back(heading);
      row.push_back(cell);
    }
    by_headings.try_emplace(headings, 1, headings).first->second.push_back(row);
  }
  std::string text;
  for (const auto& [headings, rows] : by_headings) text += "\n" + format_table(rows);
  return text;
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
  if (devices.empty())
    return "No device that a profile describes is present. Software models, such as sim:tpu-v4, "
           "need no hardware.\n";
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
                    sandbox.record.policy_digest, sandbox.record.release,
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
    text += format_line("sandbox {} of tenant {}", change.id, change.tenant);
    for (const std::string& part : change.applied)
      text += format_line("  {} {}", dry_run ? "would apply" : "applied    ", part);
    for (const std::string& part : change.unreachable)
      text += format_line("  not applied {}", part);
    if (!change.unreachable.empty()) {
      text += format_line(
          "  What is not applied holds for new sandboxes only; `devgate revoke {}` ends this one.",
          change.id);
    }
    if (!change.problem.empty()) text += format_line("  {}", change.problem);
  }
  return text;
}

}  // namespace devgate
