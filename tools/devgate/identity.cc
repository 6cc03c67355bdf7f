#include "tools/devgate/identity.h"

#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>

#include <climits>

#include "policy/base/number.h"
#include "proxy/broker/tenants.h"
#include "proxy/os/privileges.h"

namespace devgate::cli {
namespace {

std::string variable(const char* name) {
  const char* value = ::secure_getenv(name);
  return value == nullptr ? "" : value;
}

// `gid` is for a uid that the user database does not know.
Result<Account> look_up(const std::string& name, const std::string& source,
                        std::optional<gid_t> gid) {
  const auto uid = whole_number<uid_t>(name);
  const passwd* entry = uid ? ::getpwuid(*uid) : ::getpwnam(name.c_str());
  if (entry == nullptr && uid) return Account{{*uid, gid.value_or(*uid), {}}};
  if (entry == nullptr) return fail(fmt::format("{} {}: no such user", source, name));
  Account account{{entry->pw_uid, entry->pw_gid, std::vector<gid_t>(NGROUPS_MAX)},
                  entry->pw_name,
                  entry->pw_dir};
  int count = NGROUPS_MAX;
  ::getgrouplist(account.name.c_str(), account.user.gid, account.user.groups.data(), &count);
  account.user.groups.resize(static_cast<size_t>(count));
  return account;
}

Result<std::optional<Account>> fit_account(const std::string& name, const std::string& source,
                                           std::optional<gid_t> gid = {}) {
  Account account = TRY(look_up(name, source, gid));
  const launch::User& user = account.user;
  if (user.uid == 0 || user.gid == 0)
    return fail(
        fmt::format("{} {}: a sandbox cannot have uid or gid 0, since root could open the devices "
                    "itself; name another user",
                    source, name));
  if (user.uid >= os::kFirstPrivateUid) {
    return fail(fmt::format("{} {}: ids from {} up are reserved for devgate; name another user",
                            source, name, os::kFirstPrivateUid));
  }
  return account;
}

}  // namespace

Result<std::optional<Account>> chosen_account(const common::RunOptions& options) {
  if (::geteuid() != 0) {
    if (options.user.empty() || TRY(look_up(options.user, "--user", {})).user.uid == ::geteuid())
      return std::nullopt;
    return fail("--user: only root can run as another user");
  }
  if (!options.user.empty()) return fit_account(options.user, "--user");
  const std::string invoker = variable("SUDO_UID");
  if (invoker.empty() || invoker == "0") return std::nullopt;
  if (!options.tenant.empty() &&
      options.tenant != broker::tenant_of_uid(whole_number<uid_t>(invoker).value_or(0))) {
    return std::nullopt;
  }
  return fit_account(invoker, "SUDO_UID", whole_number<gid_t>(variable("SUDO_GID")));
}

Result<launch::Identity> identity_for(const std::optional<Account>& chosen,
                                      const std::string& tenant, policy::Environment& environment) {
  const uid_t id = TRY(launch::id_of_tenant(tenant));
  const Account account = chosen.value_or(Account{{id, id, {}}, "devgate-" + tenant});
  const std::string name = account.name.empty() ? std::to_string(account.user.uid) : account.name;
  environment.insert(
      {{"HOME", account.home.empty() ? "/tmp" : account.home}, {"USER", name}, {"LOGNAME", name}});
  return launch::Identity{account.user, id, chosen ? "" : name};
}

}  // namespace devgate::cli
