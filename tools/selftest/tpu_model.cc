#include "tools/selftest/tpu_model.h"

#include "drivers/tpu/model_registers.h"

namespace devgate::selftest {
namespace {

bool is_tpu_model(const Bench& bench) { return bench.device().model.starts_with("sim:tpu-"); }

}  // namespace

FoundMemory tpu_model_memory(Bench& bench) {
  if (is_tpu_model(bench)) return memory_at(bench, {"bar2", tpu::dma::kChipMemory, kPageSize});
  return skipped("no memory of this device is known to be safe to write; name some with --marker");
}

std::optional<uint64_t> ioctls_seen_by_tpu_model(Bench& bench) {
  if (!is_tpu_model(bench)) return std::nullopt;
  uint64_t count = 0;
  const FoundMemory journal = memory_at(bench, {"bar0", tpu::journal::kIoctlCount, sizeof(count)});
  if (!journal || !(*journal)->read(bytes_of(count)).ok()) return std::nullopt;
  return count;
}

}  // namespace devgate::selftest
