// Loads and stores through a tenant's window.
#pragma once

#include "drivers/api/guard.h"
#include "drivers/tenstorrent/guard/targets.h"

namespace devgate::drivers::tenstorrent::guard {

// Returns the TLB configuration that the client has set, if the policy allows it for `access`.
Checked<TlbConfig> wanted_tlb_config(const Targets& targets, const TenantWindow& held,
                                     Access access);

// `offset` counts from the window's start.
Checked<Action> admit_noc_access(const Targets& targets, TenantWindow& held, uint64_t offset,
                                 std::span<std::byte> data, bool write);

// Fixes the window on DRAM for a direct mapping. Its target cannot change afterwards.
Checked<> fix_on_dram(const Targets& targets, TenantWindow& held, uint64_t length);

// Checks a cleanup write up front. The driver makes it on release, when the guard may be gone.
Checked<> check_cleanup(const Targets& targets, const tenstorrent_set_noc_cleanup& cleanup);

}  // namespace devgate::drivers::tenstorrent::guard
