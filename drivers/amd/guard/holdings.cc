#include "drivers/amd/guard/holdings.h"

#include <fmt/core.h>

namespace devgate::amd::guard {
namespace {

template <class Map>
uint64_t value_or_zero(const Map& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? 0 : found->second;
}

}  // namespace

Gpu::Gpu(const Device& granted, const Share& given)
    : device(granted), id(static_cast<uint32_t>(property("gpu_id"))), share(given) {}

uint64_t Gpu::property(const std::string& key) const {
  return value_or_zero(device.properties, key);
}

void Holdings::set_limits(const Quota& quota) {
  const auto limit = [&](const std::string& name) { return value_or_zero(quota.of_guard, name); };
  gtt_bytes_.set_limit(limit("gtt_bytes"));
  buffers_.set_limit(limit("buffers"));
  events_.set_limit(limit("events"));
  for (Gpu& gpu : gpus_) {
    gpu.vram_bytes.set_limit(std::min(limit("vram_bytes"), gpu.property("vram_bytes")));
    gpu.queues.set_limit(limit("queues"));
  }
}

Checked<Gpu*> Holdings::gpu(uint64_t id) {
  const auto found = std::ranges::find(gpus_, id, &Gpu::id);
  if (found == gpus_.end() || id == 0) return refuse(kOtherGpu, fmt::format("gpu_id={}", id));
  return &*found;
}

void Holdings::forget_if_unused(const DriverProcess& process) {
  if (context_of(process).is_unused()) contexts_.erase(&process);
}

void Holdings::end(const DriverProcess& process) {
  for (auto& [handle, buffer] : context_of(process).buffers) retire(std::move(buffer));
  contexts_.erase(&process);
  refund_what_is_gone();
}

void Holdings::retire(std::shared_ptr<Buffer> buffer) {
  buffer->host_pages = {};
  if (buffer->memory) retired_.push_back(std::move(buffer));
}

// Another owner of the memory is a mapping that is still being made.
void Holdings::refund_what_is_gone() {
  std::erase_if(retired_, [](const std::shared_ptr<Buffer>& buffer) {
    return buffer->memory.use_count() == 1 && buffer->memory->retire();
  });
}

}  // namespace devgate::amd::guard
