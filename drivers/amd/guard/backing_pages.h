// The pages that back each region for a sandbox. None is a register or a page of a device file.
#pragma once

#include "drivers/amd/guard/call.h"

namespace devgate::drivers::amd::guard {

using PageSource = Checked<Pages> (*)(const Call&, Extent offsets, Access access);

Checked<Pages> buffer_backing(const Call& call, Extent offsets, Access access);
Checked<Pages> doorbell_backing(const Call& call, Extent offsets, Access access);
Checked<Pages> flush_page_backing(const Call& call, Extent offsets, Access access);

// Returns the process's doorbell relay for `gpu`, and creates it on first use.
SysResult<std::shared_ptr<Relay>> relay_of(const Call& call, const Gpu& gpu);

}  // namespace devgate::drivers::amd::guard
