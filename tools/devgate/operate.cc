#include "tools/devgate/operate.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "drivers/families.h"
#include "policy/base/json.h"
#include "policy/base/text.h"
#include "tools/common/format_line.h"
#include "tools/common/progress.h"
#include "tools/devgate/as_json.h"

namespace devgate::cli {
namespace {

std::string joined(const common::Lines& words) { return fmt::to_string(fmt::join(words, ",")); }

// One table for each family that describes its devices as agents.
std::string agent_table(const std::vector<lease::DeviceStatus>& devices) {
  std::map<Row, std::vector<Row>> by_headings;
  for (const lease::DeviceStatus& device : devices) {
    if (!device.agent) continue;
    Row headings{"DEVICE"};
    Row row{device.name};
    for (const auto& [heading, cell] : drivers::agent_columns(*device.agent)) {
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
std::string footnotes(const std::vector<lease::DeviceStatus>& devices) {
  std::string text;
  std::set<std::string> caveats;
  for (const lease::DeviceStatus& device : devices) {
    if (!device.uuid.empty())
      text += common::format_line("{}: its UUID is {}", device.name, device.uuid);
    if (device.pci_addresses.size() > 1) {
      text += common::format_line("{}: its functions are {}", device.name,
                                  joined(device.pci_addresses));
    }
    if (!device.detail.empty()) text += common::format_line("{}: {}", device.name, device.detail);
    for (const std::string& caveat : device.caveats) {
      caveats.insert(common::format_line("{}: {}", device.kind, caveat));
    }
  }
  for (const std::string& caveat : caveats) text += caveat;
  return text.empty() ? text : "\n" + text;
}

}  // namespace

Result<std::string> show_devices(common::Admin& admin, bool json) {
  const std::vector<lease::DeviceStatus> devices = TRY(admin.devices());
  if (json) return json_document("devices", as_json(devices));
  if (devices.empty())
    return "No device that a profile describes is present. Software models, such as sim:tpu-v4, "
           "need no hardware.\n";
  std::vector<Row> rows{{"DEVICE", "KIND", "PCI ID", "DRIVER", "VERSION", "GROUP", "NUMA", "STATE",
                         "HOLDER", "TENANT"}};
  for (const lease::DeviceStatus& device : devices) {
    rows.push_back({device.name, device.kind, device.pci_id, device.driver, device.driver_version,
                    device.iommu_group,
                    device.numa_node < 0 ? "" : std::to_string(device.numa_node), device.state,
                    device.holder, device.tenant});
  }
  return format_table(rows) + agent_table(devices) + footnotes(devices);
}

Result<std::string> show_status(common::Admin& admin, bool json) {
  const std::vector<broker::SandboxState> sandboxes = TRY(admin.sandboxes());
  if (json) return json_document("sandboxes", as_json(sandboxes));
  if (sandboxes.empty()) return "No sandbox is running.\n";
  std::vector<Row> rows{
      {"SANDBOX", "TENANT", "PINNED", "CALLS", "DENIALS", "POLICY", "WORKER", "DEVICES"}};
  std::string notes;
  for (const broker::SandboxState& sandbox : sandboxes) {
    const ipc::Counters& counters = sandbox.counters;
    rows.push_back({sandbox.record.id, sandbox.record.tenant, format_bytes(counters.pinned_bytes),
                    std::to_string(counters.calls), std::to_string(counters.denials),
                    sandbox.record.policy_digest, sandbox.record.release,
                    joined(common::inventory_names(sandbox))});
    if (!sandbox.record.pod.empty())
      notes += common::format_line("{}: in pod {}", sandbox.record.id, sandbox.record.pod);
    if (!sandbox.damage.empty())
      notes += common::format_line("{}: {}", sandbox.record.id, sandbox.damage);
  }
  return format_table(rows) + (notes.empty() ? "" : "\n" + notes);
}

Result<std::string> revoke_sandbox(common::Admin& admin, const std::string& sandbox, bool json) {
  common::Lines devices;
  for (const broker::SandboxState& running : TRY(admin.sandboxes())) {
    if (running.record.id == sandbox) devices = common::inventory_names(running);
  }
  const common::Progress progress(admin, devices);
  const common::Lines problems = TRY(admin.revoke(sandbox));
  if (!problems.empty()) {
    return fail(
        fmt::format("sandbox {} was told to end, but: {}", sandbox, fmt::join(problems, "; ")));
  }
  return json ? json_document("revoked", sandbox)
              : common::format_line("Ended sandbox {}.", sandbox);
}

Result<std::string> reset_devices(common::Admin& admin, const std::string& spec, bool new_tenant,
                                  bool json) {
  const std::string resolved = TRY(common::resolve_spec(spec));
  const common::Progress progress(admin, {resolved});
  const common::Lines names = TRY(admin.reset(resolved, new_tenant));
  return json ? json_document("reset", names)
              : common::format_line("Reset {}.", fmt::join(names, ", "));
}

Result<std::string> reload_daemon(common::Admin& admin, bool dry_run, bool json) {
  const broker::ReloadResult report = TRY(admin.reload(dry_run));
  if (json) {
    return json_document("reload", {{"dry_run", dry_run},
                                    {"policy_digest", report.policy_digest},
                                    {"sandboxes", as_json(report.sandboxes)}});
  }
  std::string text = common::format_line(
      "{} {}.", dry_run ? "The policy would be" : "The policy is now", report.policy_digest);
  for (const broker::SandboxChange& change : report.sandboxes) {
    text += common::format_line("sandbox {} of tenant {}", change.id, change.tenant);
    for (const std::string& part : change.applied)
      text += common::format_line("  {} {}", dry_run ? "would apply" : "applied    ", part);
    for (const std::string& part : change.unreachable)
      text += common::format_line("  not applied {}", part);
    if (!change.unreachable.empty()) {
      text += common::format_line(
          "  What is not applied holds for new sandboxes only; `devgate revoke {}` ends this one.",
          change.id);
    }
    if (!change.problem.empty()) text += common::format_line("  {}", change.problem);
  }
  return text;
}

}  // namespace devgate::cli
