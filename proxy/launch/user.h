// Who a sandbox runs as, and the user namespace that keeps it from that user's other processes.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "policy/base/result.h"

namespace devgate::launch {

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

// The uid and gid that this host reserves for a tenant. Root allocates it at its first use.
Result<uid_t> id_of_tenant(const std::string& tenant);

// Root becomes `user` in new user and mount namespaces, with only the capabilities that are needed
// to build a sandbox there. The namespaces' owner is this process's private uid, so none of the
// user's other processes can trace what runs inside, or take its descriptors.
//
// Without root there is no `user`, and no such protection. `parent` is a channel to the process
// that calls `map_ids`.
Result<> enter_user_namespace(const std::optional<User>& user, int parent);

// `more_groups` are those that the child may have added to the user's.
Result<> map_ids(pid_t child, const std::optional<User>& user, std::vector<gid_t> more_groups);

}  // namespace devgate::launch
