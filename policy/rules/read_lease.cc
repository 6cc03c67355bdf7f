// A policy's `lease` and `environment` tables.
#include <fmt/core.h>

#include <set>

#include "policy/base/number.h"
#include "policy/base/spelling.h"
#include "policy/rules/readers.h"

namespace devgate::policy {
namespace {

Result<size_t> read_device_count(const Value& table) {
  const std::string_view key = table.key();
  if (key == "any") return kAnyCount;
  const auto count = whole_number<size_t>(key);
  if (count && !key.starts_with('0') && *count <= kMaxDevices) return *count;
  return table.fault(fmt::format("expected 'any', or a number of devices up to {}", kMaxDevices));
}

// Names are validated, since a mistyped one would silently unlink the device that was meant.
Result<std::vector<std::vector<std::string>>> read_groups(const Value& list) {
  std::vector<std::vector<std::string>> groups;
  std::set<std::string> seen;
  for (const Value& group : TRY(list.items())) {
    for (std::string& name : groups.emplace_back(TRY(group.texts()))) {
      if (const auto address = parse_pci_address(name)) {
        name = *address;
      } else if (!name.starts_with("sim:") || name.find('#') == std::string::npos) {
        return group.fault(fmt::format("'{}' is not like 0000:0a:00.0 or sim:MODEL#0", name));
      }
      if (!seen.insert(name).second) return group.fault(fmt::format("'{}' is named twice", name));
    }
  }
  return groups;
}

Result<uint32_t> read_seats(const Value& value) {
  constexpr uint64_t kMaxSeats = 64;
  const uint64_t seats = TRY(value.number_up_to(kMaxSeats));
  if (seats == 0) return value.fault("expected at least 1");
  return static_cast<uint32_t>(seats);
}

bool is_variable_name(std::string_view name) {
  constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
  return !name.empty() && name.find_first_not_of(kLetters) == std::string_view::npos;
}

}  // namespace

Result<std::chrono::seconds> read_seconds(const Value& value) {
  constexpr uint64_t kOneDay = uint64_t{24} * 60 * 60;
  const uint64_t seconds = TRY(value.number_up_to(kOneDay));
  if (seconds == 0) return value.fault("expected at least 1");
  return std::chrono::seconds(seconds);
}

Result<> read_lease_settings(const Value& table, LeaseSettings& settings) {
  TRY(table.only_keys({"pci_ids", "require_iommu", "linked_groups", "whole_groups",
                       "accept_driver_versions", "accept_uncleared_memory", "accept_split_links",
                       "hand_over_seconds", "wait_seconds", "seats"}));
  if (const Value* ids = table.find("pci_ids")) settings.pci_ids = TRY(read_pci_ids(*ids));
  if (const Value* seats = table.find("seats")) settings.seats = TRY(read_seats(*seats));
  if (const Value* groups = table.find("linked_groups"))
    settings.linked_groups = TRY(read_groups(*groups));
  if (const Value* versions = table.find("accept_driver_versions")) {
    settings.accept_driver_versions = TRY(versions->texts());
  }
  for (const auto& [key, flag] :
       {std::pair{"accept_uncleared_memory", &settings.accept_uncleared_memory},
        std::pair{"accept_split_links", &settings.accept_split_links},
        std::pair{"require_iommu", &settings.require_iommu},
        std::pair{"whole_groups", &settings.whole_groups}}) {
    if (table.find(key) != nullptr) *flag = TRY(table.flag(key));
  }
  for (const auto& [key, time] : {std::pair{"hand_over_seconds", &settings.hand_over_time},
                                  std::pair{"wait_seconds", &settings.wait_time}}) {
    if (const Value* seconds = table.find(key)) *time = TRY(read_seconds(*seconds));
  }
  return {};
}

Result<> read_environment(const Value& table, std::map<size_t, Environment>& environments) {
  Environment& environment = environments[TRY(read_device_count(table))];
  for (const Value& variable : TRY(table.entries())) {
    if (!is_variable_name(variable.key())) {
      return variable.fault("a variable's name is made of capitals, digits and underscores");
    }
    const std::string_view text = TRY(variable.text());
    if (text.find('\0') != std::string_view::npos) return variable.fault("holds a NUL");
    environment[variable.key()] = text;
  }
  return {};
}

}  // namespace devgate::policy
