#include "tools/devgate/log/filter.h"

#include "policy/base/cast.h"
#include "policy/base/spelling.h"
#include "proxy/os/timestamp.h"

namespace devgate::cli::audit {
namespace {

std::optional<os::Time> parse_age(std::string_view text) {
  constexpr uint64_t kMost = 20'000;  // days, which a time still holds
  using std::chrono::seconds;
  if (text == "now") return os::time_now();
  for (const auto& [letter, unit] :
       {std::pair{'s', seconds(1)}, std::pair{'m', seconds(60)}, std::pair{'h', seconds(3600)},
        std::pair{'d', seconds(86400)}}) {
    const auto count =
        text.ends_with(letter) ? parse_quantity(text.substr(0, text.size() - 1)) : std::nullopt;
    if (count && *count <= kMost * 86400 / as_register(unit.count()))
      return os::time_now() - (as_signed(*count) * unit);
  }
  return std::nullopt;
}

bool is_or_any(std::string_view wanted, std::string_view given) {
  return wanted.empty() || wanted == given;
}

}  // namespace

Result<std::string> read_time(const common::Arguments& arguments, const std::string& option) {
  if (!arguments.has(option)) return "";
  const std::string text = arguments.one(option);
  if (const auto time = os::parse_time(text)) return os::format_time(*time);
  if (const auto time = parse_age(text)) return os::format_time(*time);
  return fail(option + " " + text +
              ": expected a time such as 2026-12-25T13:18Z, or an age such as 10m");
}

Result<Filter> Filter::make(const common::Arguments& arguments) {
  Filter filter;
  filter.sandbox_ = arguments.one("--sandbox");
  filter.container_ = arguments.one("--container");
  filter.tenant_ = arguments.one("--tenant");
  filter.device_ = parse_pci_address(arguments.one("--device")).value_or(arguments.one("--device"));
  filter.rule_ = arguments.one("--rule");
  filter.verdict_ = arguments.one("--verdict");
  filter.since_ = TRY(read_time(arguments, "--since"));
  filter.until_ = TRY(read_time(arguments, "--until"));
  if (!std::set<std::string>{"", "allow", "deny", "event"}.contains(filter.verdict_))
    return fail("--verdict " + filter.verdict_ + ": expected allow, deny or event");
  return filter;
}

bool Filter::names_device(const Record& record) const {
  return record.device == device_ || record.shown_as == device_;
}

bool Filter::is_of_the_owner(const Record& record) {
  if (container_.empty() && tenant_.empty()) return true;
  if (record.event.empty()) return owners_sandboxes_.contains(record.sandbox);
  const bool is_owners =
      record.container.starts_with(container_) && is_or_any(tenant_, record.tenant);
  if (is_owners && record.event == "grant") owners_sandboxes_.emplace(record.sandbox);
  return is_owners || owners_sandboxes_.contains(record.sandbox);
}

bool Filter::is_of_the_device(const Record& record) {
  if (device_.empty()) return true;
  if (names_device(record)) {
    if (record.event == "grant" && record.shown_as != device_)
      aliases_.emplace(record.sandbox, record.shown_as);
    return true;
  }
  return !aliases_.empty() && record.event.empty() &&
         aliases_.contains({std::string(record.sandbox), std::string(record.device)});
}

bool Filter::passes(const Record& record) {
  const bool is_owners = is_of_the_owner(record);
  const bool is_devices = is_of_the_device(record);
  return is_owners && is_devices && record.sandbox.starts_with(sandbox_) &&
         is_or_any(rule_, record.rule) &&
         is_or_any(verdict_, record.event.empty() ? record.verdict : "event") &&
         record.time >= since_ && (until_.empty() || record.time <= until_);
}

}  // namespace devgate::cli::audit
