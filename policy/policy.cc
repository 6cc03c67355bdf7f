#include "policy/policy.h"

#include <fmt/core.h>

namespace devgate {
namespace {

std::string describe(std::span<const Field> fields, std::span<const std::byte> argument) {
  std::string text;
  for (const Field& field : fields) {
    text += fmt::format("{}{}={:#x}", text.empty() ? "" : " ", field.name, field.load(argument));
  }
  return text;
}

}  // namespace

Checked<Rule> Policy::decide_request(const Ioctl& ioctl) const {
  const IoctlRules& entry = ioctls[ioctl.index];
  if (entry.allowed_by && !entry.denied_by) return *entry.allowed_by;
  return refuse(entry.denied_by.value_or(rules::kNotAllowed),
                fmt::format("request={:#x}", ioctl.request));
}

Checked<> Policy::decide_argument(const Ioctl& ioctl, std::span<const std::byte> argument) const {
  for (const FieldCheck& check : ioctls[ioctl.index].checks) {
    if (!check.holds(argument)) return refuse(check.rule, describe(check.fields, argument));
  }
  return {};
}

}  // namespace devgate
