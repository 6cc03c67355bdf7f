#include "drivers/selftest/fixture.h"

#include <fmt/core.h>

#include <system_error>

#include "policy/review/attempt.h"

namespace devgate::selftest {

std::string cause_of(const client::Status& status) {
  const std::string error = std::generic_category().message(status.code());
  return status.rule().empty() ? error : fmt::format("{} ({})", error, status.rule());
}

Outcome<> check(const client::Status& status, const std::string& what) {
  if (status.ok()) return {};
  const std::string rule = status.rule();
  if (!rule.empty() && review::depends_on_policy(rule))
    return skipped(fmt::format("{}: the policy refuses it, by {}", what, rule));
  return failed(what + ": " + cause_of(status));
}

std::string Fixture::node(const std::string& kind) const {
  for (const drivers::DeviceNode& each : device_->nodes) {
    if (policy_->profile.descriptors.at(each.descriptor).name == kind) return each.path;
  }
  return "";
}

Outcome<> Fixture::open(const std::string& kind) {
  keep(kind, TRY(check(platform_.open(node(kind)), "opening " + node(kind))));
  return {};
}

Outcome<int64_t> Fixture::call_with_value(const std::string& kind, uint32_t request,
                                          uint64_t value) {
  return check(file(kind).ioctl(request, value), name_of(kind, request));
}

CaseResult Fixture::compare_ids(uint16_t vendor, uint16_t device) const {
  const std::string id = fmt::format("{:04x}:{:04x}", vendor, device);
  if (id == device_->pci_id) return "it says " + id + ", as sysfs does";
  return failed(fmt::format("it says {}, and sysfs {}", id, device_->pci_id));
}

std::string Fixture::name_of(const std::string& kind, uint32_t request) const {
  const policy::Profile& profile = policy_->profile;
  for (const policy::Ioctl& ioctl : profile.ioctls) {
    if (ioctl.request == request && profile.descriptors[ioctl.on].name == kind) return ioctl.name;
  }
  return fmt::format("ioctl {:#x}", request);
}

}  // namespace devgate::selftest
