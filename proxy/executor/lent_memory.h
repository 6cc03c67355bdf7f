#pragma once

#include <memory>

#include "drivers/driver_process.h"
#include "proxy/os/fd.h"

namespace devgate::executor {

// `file` is a memfd, or a pollable file such as a dma-buf. For any other file, `retire` always
// fails.
std::unique_ptr<LentMemory> lend_memory(UniqueFd file);

}  // namespace devgate::executor
