// Who may lease what, as the operator's configuration says. This file makes no system calls.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "policy/rules/catalog.h"

namespace devgate::broker {

struct SandboxRequest;

struct DeviceSpec {
  std::string text;
  std::string place;  // file:line:column
};

struct Tenant {
  std::string name;
  std::string place;
  std::vector<uid_t> users;
  std::vector<Source> policies;  // on top of the broker's
  std::vector<DeviceSpec> devices;
  size_t max_devices = policy::kMaxDevices;  // at once, over all its sandboxes
  bool annotation = false;                   // a container may choose it by annotation
};

// The tenant and the limits that apply to a request.
struct Admission {
  std::string tenant;
  const Tenant* limits = nullptr;  // null if the tenant is not mapped
  bool only_narrows = false;
};

// These check names that go into records, messages and tables.
Result<> check_label(std::string_view what, std::string_view label);
Result<> check_tenant_name(std::string_view name);

// The tenant of a user who is not mapped to one.
std::string tenant_of_uid(uid_t user);

class Tenants {
 public:
  // Fails if one of the tenant's users belongs to another tenant.
  Result<> add(Tenant tenant);

  const std::map<std::string, Tenant>& all() const { return by_name_; }
  bool has_users() const { return !name_by_user_.empty(); }

  // Fails for a user who is not mapped.
  Result<const Tenant*> of_user(uid_t user) const;

  // Checks everything in the request except its devices and the content of its policies.
  Result<Admission> admit(const SandboxRequest& request) const;

 private:
  Result<Admission> admit_user(uid_t user, const SandboxRequest& request) const;
  Result<Admission> admit_operator(const SandboxRequest& request) const;

  std::map<std::string, Tenant> by_name_;
  std::map<uid_t, std::string> name_by_user_;
};

}  // namespace devgate::broker
