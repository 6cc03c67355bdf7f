// POSIX access control lists.
#pragma once

#include <linux/posix_acl.h>

#include <cstdint>
#include <string>

#include "policy/base/result.h"

namespace devgate::os {

// Gives one user (ACL_USER) or group (ACL_GROUP) these permissions, and changes nobody else's.
SysResult<> add_to_acl(const std::string& path, uint16_t tag, uint32_t id, uint16_t permissions);

}  // namespace devgate::os
