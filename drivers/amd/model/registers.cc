// Mappings of the doorbells and of the page that flushes the host data path (HDP).
#include "drivers/amd/model/files.h"
#include "drivers/amd/model/scheduler.h"
#include "drivers/api/bytes.h"

namespace devgate::drivers::amd::model {
namespace {

class Registers final : public DeviceMapping {
 public:
  Registers(std::shared_ptr<Context> context, size_t gpu, Store::Kind kind, uint64_t length)
      : context_(std::move(context)),
        device_(context_->devices.at(gpu)),
        gpu_id_(gpu_id_of(gpu)),
        kind_(kind),
        length_(length) {}

  SysResult<> load(uint64_t offset, std::span<std::byte> to) override {
    if (!holds(offset, to.size())) return fail(EFAULT);
    std::ranges::fill(to, std::byte{0});
    return {};
  }

  // A write that does not match a register's size and alignment is lost.
  SysResult<> store(uint64_t offset, std::span<const std::byte> from) override {
    if (!holds(offset, from.size())) return fail(EFAULT);
    const bool doorbell = kind_ == Store::Kind::kDoorbell;
    const size_t width = doorbell ? sizeof(uint64_t) : sizeof(uint32_t);
    if (from.size() != width || (offset & (width - 1)) != 0) return {};
    if (!doorbell && offset > KFD_MMIO_REMAP_HDP_REG_FLUSH_CNTL) return {};

    const auto value = copy_as<uint64_t>(from);
    const std::scoped_lock lock(context_->machine.mutex);
    context_->machine.note_store({kind_, gpu_id_, offset, value});
    if (doorbell) {
      ring_doorbell(*context_, device_, static_cast<uint32_t>(offset / sizeof(uint64_t)), value);
    }
    return {};
  }

 private:
  bool holds(uint64_t offset, uint64_t size) const {
    const auto part = Extent::of(offset, size);
    return part && part->end <= length_;
  }

  std::shared_ptr<Context> context_;
  ProcessDevice& device_;
  uint32_t gpu_id_;
  Store::Kind kind_;
  uint64_t length_;
};

}  // namespace

SysResult<std::unique_ptr<DeviceMapping>> map_registers(Machine& machine, Extent offsets) {
  const uint32_t gpu_id = mmap_gpu_id_of(offsets.start);
  machine.note_call(Call::Kind::kKfdMmap, 0);
  machine.note_gpu_id(gpu_id);
  const auto caller = machine.contexts.find(machine.host.current_process());
  if (caller == machine.contexts.end() || !page_aligned(offsets.start)) return fail(EINVAL);

  const MmapType type = mmap_type_of(offsets.start);
  const bool doorbells = type == MmapType::kDoorbell;
  const auto gpu = machine.gpu_of(gpu_id);
  if (!gpu || (!doorbells && type != MmapType::kMmio)) return fail(ENODEV);
  const uint64_t length = doorbells ? machine.doorbell_bytes() : machine.options.page_size;
  if (offsets.length() != length) return fail(EINVAL);
  if (!doorbells && length > kMmioBytes) machine.journal.record(Harm::kWideMmioPage);
  if (!doorbells && machine.options.virtual_function)
    machine.journal.record(Harm::kMappedAddressZero);
  return std::make_unique<Registers>(
      caller->second, *gpu, doorbells ? Store::Kind::kDoorbell : Store::Kind::kHdpFlush, length);
}

}  // namespace devgate::drivers::amd::model
