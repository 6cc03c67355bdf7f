// Giving up root.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>

#include "policy/result.h"

namespace devgate {

// In a range that neither systemd nor subuid hands out.
inline constexpr uid_t kFirstPrivateUid = 1'900'000'000;

// Above those of processes lie the ids that are given to tenants.
inline constexpr uid_t kFirstTenantUid = 1'910'000'000;

// A user id that no other live process has: that base plus this process's pid.
uid_t private_uid();

// Not just the root of a user namespace.
bool is_host_root();

// Takes `uid` and `gid` with no other groups, and keeps only `capabilities`, for good.
// The process must have one thread.
Result<> become(uid_t uid, gid_t gid, std::initializer_list<int> capabilities);

// The same, but it leaves the other groups as they are.
Result<> change_user(uid_t uid, gid_t gid, std::initializer_list<int> capabilities);

// The same, with no change of ids. It takes CAP_SETPCAP.
Result<> keep_only(std::initializer_list<int> capabilities);

// Leaves only standard streams and `kept` open across exec.
SysResult<> pass_on_only(std::initializer_list<int> kept);

void raise_descriptor_limit();
// A hard limit that is lower already stays.
SysResult<> lower_limit(int resource, uint64_t soft, uint64_t hard);

SysResult<> drop_capabilities();

// But for the standard streams.
SysResult<> close_all_but(const std::set<int>& kept);

}  // namespace devgate
