#include "tools/devgated/read_tenants.h"

#include <fmt/core.h>
#include <pwd.h>

#include "proxy/broker/source_files.h"

namespace devgate::daemon {
namespace {

// The items of a list, or one value that stands for a list of itself.
std::span<const Value> each_of(const Value& table, std::string_view key) {
  const Value* value = table.find(key);
  if (value == nullptr) return {};
  return value->items().value_or(std::span(value, 1));
}

Result<uid_t> look_up_user(const Value& value) {
  constexpr uid_t kNoUser = ~uid_t{0};
  const auto name = value.text();
  if (!name || name->find_first_not_of("0123456789") == std::string_view::npos) {
    return static_cast<uid_t>(TRY(value.number_up_to(kNoUser - 1)));
  }
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> room(size_t{64} << 10);
  ::getpwnam_r(std::string(*name).c_str(), &entry, room.data(), room.size(), &found);
  if (found == nullptr) return value.fault(fmt::format("there is no user '{}'", *name));
  return entry.pw_uid;
}

Result<broker::Tenant> read_tenant(const Value& table, const std::string& dir) {
  TRY(table.only_keys({"users", "policy", "devices", "max_devices", "annotation"}));
  broker::Tenant tenant{.name = table.key(), .place = table.place()};
  tenant.annotation = TRY(table.flag("annotation"));
  for (const Value& user : each_of(table, "users")) {
    tenant.users.push_back(TRY(look_up_user(user)));
    if (tenant.users.back() == 0)
      return user.fault("root can lease as any tenant; leave root out of 'users'");
  }
  for (const Value& name : each_of(table, "policy")) {
    auto source = broker::read_policy_source(std::string(TRY(name.text())), dir);
    if (!source) return name.fault(source.error().message);
    tenant.policies.push_back(std::move(*source));
  }
  for (const Value& spec : each_of(table, "devices")) {
    tenant.devices.push_back({std::string(TRY(spec.text())), spec.place()});
  }
  if (const Value* count = table.find("max_devices")) {
    constexpr uint64_t kMaxCount = uint64_t{1} << 16;
    tenant.max_devices = TRY(count->number_up_to(kMaxCount));
  }
  return tenant;
}

}  // namespace

Result<broker::Tenants> read_tenants(const Value& root, const std::string& dir) {
  broker::Tenants tenants;
  for (const Value& table : TRY(root.entries_of("tenant"))) {
    const Result<> added = tenants.add(TRY(read_tenant(table, dir)));
    if (!added) return table.fault(added.error().message);
  }
  return tenants;
}

}  // namespace devgate::daemon
