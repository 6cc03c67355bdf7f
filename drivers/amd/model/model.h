// A software stand-in for a host's amdgpu driver and its GPUs. It is not hardware, and runs no GPU
// kernel: see README.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "drivers/amd/model/chip.h"
#include "drivers/amd/model/journal.h"
#include "drivers/api/backend.h"
#include "drivers/api/model_host.h"
#include "drivers/api/model_settings.h"

namespace devgate::drivers::amd {

// `host` must outlive the model, and the model its files and their mappings.
std::unique_ptr<Backend> make_model(Chip chip, ModelHost& host, const ModelSettings& settings);

namespace model {

struct Options {
  size_t gpus = 2;
  uint32_t minor_version = 17;
  uint64_t page_size = kPageSize;
  bool xnack_by_default = false;
  bool virtual_function = false;  // it has no MMIO page
};

struct Machine;

// Opens /dev/kfd, and /dev/dri/renderD128 and up.
class Driver final : public Backend {
 public:
  Driver(Chip chip, ModelHost& host, const Options& options = {});
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver() override;

  SysResult<std::unique_ptr<DriverFile>> open(const std::string& node, Access access) override;

  // Simulates an exit or an exec, which are the only ways to end a context.
  void exit_process(uint64_t process);

  Journal journal() const;

 private:
  std::unique_ptr<Machine> machine_;
};

}  // namespace model
}  // namespace devgate::drivers::amd
