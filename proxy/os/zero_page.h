// A read-only page of zeros at a chosen address.
#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <memory>

#include "policy/base/cast.h"
#include "policy/base/extent.h"
#include "policy/base/result.h"

namespace devgate::os {

struct UnmapPage {
  void operator()(void* page) const { ::munmap(page, kPageSize); }
};
using ZeroPage = std::unique_ptr<void, UnmapPage>;

// It replaces nothing: EEXIST means that the address is in use.
inline SysResult<ZeroPage> map_zero_page(uint64_t address) {
  if (address == 0) return fail(EINVAL);
  void* page = ::mmap(pointer_to(address), kPageSize, PROT_READ,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  if (page == MAP_FAILED) return fail(errno);
  return ZeroPage(page);
}

}  // namespace devgate::os
