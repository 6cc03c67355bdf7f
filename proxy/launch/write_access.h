// Lets a sandbox write to the paths that root gives with --writable, though it does not own them.
#pragma once

#include "proxy/launch/options.h"
#include "proxy/launch/user.h"

namespace devgate::launch {

// Each such path that `user` cannot write gets an entry for `tenant_group` in its access control
// list, and `user` then joins that group. No account on the host is in the group. The process must
// be root, and have one thread.
Result<> grant_write_access(const LaunchOptions& options, gid_t tenant_group, User& user);

}  // namespace devgate::launch
