#include "drivers/tenstorrent/model/window_owners.h"

namespace devgate::drivers::tenstorrent::model {
namespace {

// A dma-buf's number is no descriptor: only take_descriptor knows it.
constexpr int kFirstExportNumber = 1 << 29;

}  // namespace

SysResult<> WindowOwners::allocate_tlb(FileId file, const Argument& argument) {
  auto call = TRY(argument.read_in<tenstorrent_allocate_tlb>());
  bool size_exists = false;
  for (const Window& window : windows_.all()) {
    if (window.offsets.length() != call.in.size) continue;
    size_exists = true;
    if (!is_free(window.id)) continue;
    call.out.id = window.id;
    call.out.mmap_offset_uc = kMmapTlbUc + window.offsets.start;
    call.out.mmap_offset_wc = kMmapTlbWc + window.offsets.start;
    TRY(argument.write_out(call));
    slots_.at(window.id).owner = file;
    return {};
  }
  return fail(size_exists ? ENOMEM : EINVAL);
}

SysResult<> WindowOwners::free_tlb(FileId file, const Argument& argument) {
  const auto call = TRY(argument.read_in<tenstorrent_free_tlb>());
  TRY(owned(file, call.in.id));
  Slot& slot = slots_.at(call.in.id);
  if (slot.mappings != 0) return fail(EBUSY);
  slot.owner.reset();
  return {};
}

SysResult<> WindowOwners::configure_tlb(FileId file, const Argument& argument) {
  const auto call = TRY(argument.read_in<tenstorrent_configure_tlb>());
  const Window* window = TRY(owned(file, call.in.id));
  return windows_.configure(*window, call.in.config);
}

SysResult<> WindowOwners::export_tlb_dmabuf(FileId file, const Argument& argument) {
  auto call = TRY(argument.read_with_argsz<tenstorrent_export_tlb_dmabuf>());
  if (!page_aligned(call.offset) || !page_aligned(call.size)) return fail(EINVAL);
  const uint64_t size = TRY(owned(file, call.tlb_id))->offsets.length();
  if (call.offset >= size || call.size > size - call.offset) return fail(EINVAL);
  call.fd = kFirstExportNumber;
  while (is_export(call.fd)) ++call.fd;
  TRY(argument.write(0, std::as_bytes(std::span(&call, 1))));
  exports_.emplace(call.fd, call.tlb_id);
  return {};
}

SysResult<const Window*> WindowOwners::owned(FileId file, uint32_t id) const {
  if (id >= TENSTORRENT_MAX_INBOUND_TLBS) return fail(EINVAL);
  if (id >= slots_.size() || slots_[id].owner != file) return fail(EPERM);
  return &windows_.all().at(id);
}

void WindowOwners::forget_mappings() {
  for (Slot& slot : slots_) slot.mappings = 0;
}

void WindowOwners::release(FileId file) {
  for (Slot& slot : slots_) {
    if (slot.owner == file) slot.owner.reset();
  }
}

void WindowOwners::reclaim(FileId survivor) {
  for (Slot& slot : slots_) {
    if (slot.owner != survivor) slot.owner.reset();
  }
}

bool WindowOwners::is_free(uint32_t id) const {
  const auto holds_it = [&](const auto& entry) { return entry.second == id; };
  return id != spec_.kernel_window && !slots_.at(id).owner &&
         std::ranges::none_of(exports_, holds_it);
}

}  // namespace devgate::drivers::tenstorrent::model
