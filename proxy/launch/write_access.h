// Makes what root gives with --writable writable for a sandbox that is not its owner.
#pragma once

#include "proxy/launch/options.h"
#include "proxy/launch/user.h"

namespace devgate {

// Each such path that `user` cannot write gets an entry for `tenant_group` in its access control
// list, and `user` then joins that group. No account of the host's has it.
// The process must be root, and have one thread.
Result<> grant_write_access(const LaunchOptions& options, gid_t tenant_group, User& user);

}  // namespace devgate
