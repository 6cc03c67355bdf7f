#pragma once

#include <memory>

#include "drivers/api/driver_process.h"
#include "proxy/os/fd.h"

namespace devgate::executor {

// `file` is a memfd, or a pollable file such as a dma-buf. For any other file, `retire` always
// fails.
std::unique_ptr<drivers::ExportedMemory> export_memory(os::UniqueFd file);

}  // namespace devgate::executor
