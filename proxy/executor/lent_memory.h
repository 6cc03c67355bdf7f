#pragma once

#include <memory>

#include "drivers/driver_process.h"
#include "proxy/os/fd.h"

namespace devgate::executor {

// `file` is a memfd, or a file that can be polled, as a dma-buf can. Any other never retires.
std::unique_ptr<LentMemory> lend_memory(UniqueFd file);

}  // namespace devgate::executor
