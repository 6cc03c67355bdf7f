// Giving up root.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>

#include "policy/base/result.h"

namespace devgate::os {

// Neither systemd nor subuid hands out ids in this range.
inline constexpr uid_t kFirstPrivateUid = 1'900'000'000;

// The ids of tenants lie above the private uids of processes.
inline constexpr uid_t kFirstTenantUid = 1'910'000'000;

// A uid that no other live process has: kFirstPrivateUid plus this process's pid.
uid_t private_uid();

// Gives false for the root of a user namespace.
bool is_host_root();

// Takes `uid` and `gid` with no other groups, and keeps only `capabilities`, for good.
// The process must have one thread.
Result<> become(uid_t uid, gid_t gid, std::initializer_list<int> capabilities);

// Like `become`, but it leaves the supplementary groups as they are.
Result<> change_user(uid_t uid, gid_t gid, std::initializer_list<int> capabilities);

// Like `become`, but it changes no ids. It needs CAP_SETPCAP.
Result<> keep_only(std::initializer_list<int> capabilities);

// Leaves only standard streams and `kept` open across exec.
SysResult<> pass_on_only(std::initializer_list<int> kept);

void raise_descriptor_limit();
// A hard limit that is lower already stays.
SysResult<> lower_limit(int resource, uint64_t soft, uint64_t hard);

SysResult<> drop_capabilities();

// The standard streams stay open too.
SysResult<> close_all_but(const std::set<int>& kept);

}  // namespace devgate::os
