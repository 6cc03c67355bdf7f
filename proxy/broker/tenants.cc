#include "proxy/broker/tenants.h"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/broker/broker.h"

namespace devgate::broker {
namespace {

// The sizes are bounded, since the broker copies and stores what a less privileged user wrote.
Result<> check_sizes(const SandboxRequest& request) {
  constexpr size_t kMaxPolicies = 8;
  constexpr size_t kMaxPolicyBytes = 64 << 10;
  for (const std::string& spec : request.devices) TRY(check_label("a device's name", spec));
  size_t bytes = 0;
  for (const Source& policy : request.sources.policies) {
    TRY(check_label("a policy's name", policy.name));
    bytes += policy.text.size();
  }
  if (request.sources.policies.size() <= kMaxPolicies && bytes <= kMaxPolicyBytes) return {};
  return fail(fmt::format("this request may bring up to {} policies, of {} bytes in all",
                          kMaxPolicies, kMaxPolicyBytes));
}

}  // namespace

Result<> check_label(std::string_view what, std::string_view label) {
  constexpr size_t kMaxLength = 1024;
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7f; };
  if (label.size() <= kMaxLength && std::ranges::none_of(label, is_control)) return {};
  return fail(
      fmt::format("{} must be at most {} bytes, with no control character", what, kMaxLength));
}

Result<> check_tenant_name(std::string_view name) {
  constexpr size_t kMaxLength = 128;
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  if (name.empty() || name.size() > kMaxLength ||
      name.find_first_not_of(kLetters) != std::string_view::npos) {
    return fail(
        fmt::format("a tenant's name must be 1 to {} letters, digits, dots, dashes and underscores",
                    kMaxLength));
  }
  return {};
}

std::string tenant_of_uid(uid_t user) { return fmt::format("uid-{}", user); }

Result<> Tenants::add(Tenant tenant) {
  TRY(check_tenant_name(tenant.name));
  for (const uid_t user : tenant.users) {
    if (const auto other = name_by_user_.find(user); other != name_by_user_.end()) {
      return fail(fmt::format("uid {} belongs to tenant {} already", user, other->second));
    }
  }
  for (const uid_t user : tenant.users) name_by_user_[user] = tenant.name;
  const std::string name = tenant.name;
  by_name_.emplace(name, std::move(tenant));
  return {};
}

Result<const Tenant*> Tenants::of_user(uid_t user) const {
  const auto name = name_by_user_.find(user);
  if (name != name_by_user_.end()) return &by_name_.at(name->second);
  return fail(
      fmt::format("uid {} is not mapped to a tenant in devgated's configuration; an operator can "
                  "add it to a tenant's 'users'",
                  user));
}

Result<Admission> Tenants::admit_user(uid_t user, const SandboxRequest& request) const {
  const Tenant* tenant = TRY(of_user(user));
  // The message does not reveal whether such a tenant exists.
  if (!request.tenant.empty() && request.tenant != tenant->name) {
    return fail(fmt::format("uid {} can lease only as tenant {}", user, tenant->name));
  }
  if (!request.audit_log.empty()) return fail("only root can choose the audit log");
  if (!request.container.empty() || !request.pod.empty())
    return fail("only root can lease for a container");
  return Admission{tenant->name, tenant, true};
}

Result<Admission> Tenants::admit_operator(const SandboxRequest& request) const {
  std::string name = request.tenant;
  if (name.empty() && request.user) {
    const auto mapped = of_user(*request.user);
    name = mapped ? (*mapped)->name : tenant_of_uid(*request.user);
  }
  if (name.empty()) name = lease::kDefaultTenant;
  TRY(check_tenant_name(name));
  TRY(check_label("a pod's name", request.pod));
  const auto found = by_name_.find(name);
  const Tenant* tenant = found == by_name_.end() ? nullptr : &found->second;
  if (request.tenant_is_annotated && (tenant == nullptr || !tenant->annotation)) {
    return fail(fmt::format(
        "an annotation can choose tenant {0} only if devgated's configuration has [tenant.{0}] "
        "with `annotation = true`",
        name));
  }
  const bool for_container = !request.container.empty();
  if (for_container && tenant == nullptr && !by_name_.empty()) {
    return fail(fmt::format("tenant {} is not mapped in devgated's configuration", name));
  }
  return Admission{name, tenant, for_container || tenant != nullptr};
}

Result<Admission> Tenants::admit(const SandboxRequest& request) const {
  Admission admission =
      TRY(request.peer_uid ? admit_user(*request.peer_uid, request) : admit_operator(request));
  if (!admission.only_narrows) return admission;
  if (!request.sources.profiles.empty()) {
    return fail(
        fmt::format("a request of tenant {} cannot bring profiles; an operator can install them in "
                    "/etc/devgate/profiles",
                    admission.tenant));
  }
  TRY(check_sizes(request));
  return admission;
}

}  // namespace devgate::broker
