#include "drivers/amd/guard/resources.h"

#include <fmt/core.h>

namespace devgate::drivers::amd::guard {

Gpu::Gpu(const Device& granted, const Share& given)
    : device(granted), id(static_cast<uint32_t>(property("gpu_id"))), share(given) {}

uint64_t Gpu::property(const std::string& key) const {
  const auto found = device.properties.find(key);
  return found == device.properties.end() ? 0 : found->second;
}

void Resources::set_limits(const policy::Quota& quota) {
  gtt_bytes_.set_limit(quota.amount("gtt_bytes"));
  buffers_.set_limit(quota.amount("buffers"));
  events_.set_limit(quota.amount("events"));
  for (Gpu& gpu : gpus_) {
    gpu.vram_bytes.set_limit(std::min(quota.amount("vram_bytes"), gpu.property("vram_bytes")));
    gpu.queues.set_limit(quota.amount("queues"));
  }
}

Checked<Gpu*> Resources::gpu(uint64_t id) {
  const auto found = std::ranges::find(gpus_, id, &Gpu::id);
  if (found == gpus_.end() || id == 0) return refuse(kOtherGpu, fmt::format("gpu_id={}", id));
  return &*found;
}

void Resources::forget_if_unused(const DriverProcess& process) {
  if (context_of(process).is_unused()) contexts_.erase(&process);
}

void Resources::end(const DriverProcess& process) {
  for (auto& [handle, buffer] : context_of(process).buffers) retire(std::move(buffer));
  contexts_.erase(&process);
  refund_unmapped();
}

void Resources::report_vram_to(const Device& device, const std::function<void(uint64_t)>& report) {
  for (Gpu& gpu : gpus_) {
    if (&gpu.device == &device) gpu.report_vram = report;
  }
}

void Resources::change_vram_in_use(const Buffer& buffer, bool allocated) {
  if (!buffer.has(kVram)) return;
  Gpu& owner = *std::ranges::find(gpus_, buffer.asked.gpu_id, &Gpu::id);
  owner.vram_in_use =
      allocated ? owner.vram_in_use + buffer.bytes : owner.vram_in_use - buffer.bytes;
  owner.report_vram(owner.vram_in_use);
}

void Resources::retire(std::shared_ptr<Buffer> buffer) {
  change_vram_in_use(*buffer, false);
  buffer->host_pages = {};
  if (buffer->memory) retired_.push_back(std::move(buffer));
}

// If a buffer's memory has another owner, a mapping of it is still being made.
void Resources::refund_unmapped() {
  std::erase_if(retired_, [](const std::shared_ptr<Buffer>& buffer) {
    return buffer->memory.use_count() == 1 && buffer->memory->retire();
  });
}

}  // namespace devgate::drivers::amd::guard
