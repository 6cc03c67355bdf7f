#include "drivers/tenstorrent/model/driver.h"

#include <atomic>
#include <charconv>
#include <utility>

namespace devgate::drivers::tenstorrent::model {
namespace {

constexpr uint32_t kApiVersion = 2;
constexpr uint16_t kAllPowerFlags = 0x7FFF;
constexpr uint32_t kPciResources = 17;

// A card's number lies above any descriptor, and its lowest bit tells the chip.
constexpr int kFirstCardNumber = 1 << 30;

int next_card_number(const Spec& spec) {
  static std::atomic<int> cards = 0;
  return kFirstCardNumber + 2 * cards++ + (spec.wormhole() ? 0 : 1);
}

// The domain, bus, device and function in "0000:01:00.0". What cannot be read is 0.
std::array<uint16_t, 4> parse_pci_address(std::string_view text) {
  std::array<uint16_t, 4> parts{};
  for (uint16_t& part : parts) {
    const char* end = std::from_chars(text.begin(), text.end(), part, 16).ptr;
    text.remove_prefix(std::min(text.size(), static_cast<size_t>(end - text.begin()) + 1));
  }
  return parts;
}

SysResult<> get_driver_info(const Argument& argument) {
  auto call = TRY(argument.read_in<tenstorrent_get_driver_info>());
  call.out = {.output_size_bytes = sizeof(call.out),
              .driver_version = kApiVersion,
              .driver_version_major = kDriverVersion[0],
              .driver_version_minor = kDriverVersion[1],
              .driver_version_patch = kDriverVersion[2]};
  return argument.write_sized_out(call);
}

bool works_during_reset(uint32_t request) {
  return request == TENSTORRENT_IOCTL_GET_DEVICE_INFO ||
         request == TENSTORRENT_IOCTL_GET_DRIVER_INFO || request == TENSTORRENT_IOCTL_RESET_DEVICE;
}

}  // namespace

Driver::Driver(const Spec& spec, ModelHost& host, ModelSettings settings)
    : spec_(spec),
      host_(host),
      settings_(std::move(settings)),
      number_(next_card_number(spec)),
      card_(spec, host),
      memory_(spec, host, card_.bus()),
      owners_(spec, card_.windows()) {}

// This models an open without O_APPEND: everything is powered, at the idle clock.
FileId Driver::open() {
  const Lock lock(mutex_);
  files_[next_file_] = {.generation = generation_,
                        .power_flags = kAllPowerFlags & ~TT_POWER_FLAG_MAX_AI_CLK};
  send_power_state();
  return next_file_++;
}

void Driver::release(FileId file) {
  const Lock lock(mutex_);
  write_cleanup(files_.at(file).cleanup);
  memory_.release(file);
  for (auto& holder : lock_holders_) {
    if (holder == file) holder.reset();
  }
  owners_.release(file);
  files_.erase(file);
  send_power_state();
}

SysResult<> Driver::ioctl(FileId file, uint32_t request, uint64_t address) {
  Lock lock(mutex_);
  ++card_.journal().ioctls;
  if (is_stale(file) || (needs_hw_init_ && !works_during_reset(request))) return fail(ENODEV);
  return dispatch(file, request, Argument(host_, address), lock);
}

bool Driver::is_export(int number) {
  const Lock lock(mutex_);
  return owners_.is_export(number);
}

void Driver::close_export(int number) {
  const Lock lock(mutex_);
  owners_.close_export(number);
}

Journal Driver::journal() {
  const Lock lock(mutex_);
  return card_.journal();
}

SysResult<> Driver::dispatch(FileId file, uint32_t request, const Argument& argument, Lock& lock) {
  switch (request) {
    case TENSTORRENT_IOCTL_GET_DEVICE_INFO:
      return get_device_info(argument);
    case TENSTORRENT_IOCTL_QUERY_MAPPINGS:
      return query_mappings(argument);
    case TENSTORRENT_IOCTL_ALLOCATE_DMA_BUF:
      return memory_.allocate_dma_buf(file, argument);
    case TENSTORRENT_IOCTL_GET_DRIVER_INFO:
      return get_driver_info(argument);
    case TENSTORRENT_IOCTL_RESET_DEVICE:
      return reset_device(file, argument);
    case TENSTORRENT_IOCTL_PIN_PAGES:
      return memory_.pin_pages(file, argument);
    case TENSTORRENT_IOCTL_LOCK_CTL:
      return lock_ctl(file, argument, lock);
    case TENSTORRENT_IOCTL_MAP_PEER_BAR:
      return map_peer_bar(file, argument);
    case TENSTORRENT_IOCTL_UNPIN_PAGES:
      return memory_.unpin_pages(file, argument);
    case TENSTORRENT_IOCTL_ALLOCATE_TLB:
      return owners_.allocate_tlb(file, argument);
    case TENSTORRENT_IOCTL_FREE_TLB:
      return owners_.free_tlb(file, argument);
    case TENSTORRENT_IOCTL_CONFIGURE_TLB:
      return owners_.configure_tlb(file, argument);
    case TENSTORRENT_IOCTL_SET_NOC_CLEANUP:
      return set_noc_cleanup(file, argument);
    case TENSTORRENT_IOCTL_SET_POWER_STATE:
      return set_power_state(file, argument);
    case TENSTORRENT_IOCTL_EXPORT_TLB_DMABUF:
      return owners_.export_tlb_dmabuf(file, argument);
    default:  // GET_HARVESTING and FREE_DMA_BUF too, which the driver names and never implemented
      return fail(EINVAL);
  }
}

SysResult<> Driver::get_device_info(const Argument& argument) const {
  auto call = TRY(argument.read_in<tenstorrent_get_device_info>());
  const auto [domain, bus, device, function] = parse_pci_address(settings_.pci_address);
  call.out = {.output_size_bytes = sizeof(call.out),
              .vendor_id = kVendorId,
              .device_id = spec_.device_id,
              .subsystem_vendor_id = kVendorId,
              .subsystem_id = spec_.subsystem_id,
              .bus_dev_fn = static_cast<uint16_t>(bus << 8 | device << 3 | function),
              .max_dma_buf_size_log2 = kMaxDmaBufSizeLog2,
              .pci_domain = domain};
  return argument.write_sized_out(call);
}

SysResult<> Driver::query_mappings(const Argument& argument) const {
  const auto call = TRY(argument.read<tenstorrent_query_mappings_in>());
  std::array<tenstorrent_mapping, 6> mappings{};
  for (uint32_t i = 0; i < mappings.size(); ++i) {
    mappings.at(i) = {
        .mapping_id = i + 1, .mapping_base = i * kMmapStride, .mapping_size = bar_size(i - i % 2)};
  }
  const uint64_t wanted = call.output_mapping_count;
  const auto given = std::span(mappings).first(std::min(wanted, mappings.size()));
  const uint64_t surplus = (wanted - given.size()) * sizeof(tenstorrent_mapping);
  if (surplus > UINT32_MAX) return fail(EFAULT);
  TRY(argument.write(sizeof(call), std::as_bytes(given)));
  return argument.clear(sizeof(call) + given.size_bytes(), surplus);
}

SysResult<> Driver::lock_ctl(FileId file, const Argument& argument, Lock& lock) {
  auto call = TRY(argument.read_in<tenstorrent_lock_ctl>());
  if (call.in.index >= lock_holders_.size()) return fail(EINVAL);
  auto& holder = lock_holders_.at(call.in.index);
  switch (call.in.flags) {
    case TENSTORRENT_LOCK_CTL_ACQUIRE_BLOCKING:
      while (holder) {
        lock.unlock();
        const auto slept = host_.msleep_interruptible(2);
        lock.lock();
        TRY(slept);
        if (is_stale(file)) return fail(ENODEV);
      }
      [[fallthrough]];
    case TENSTORRENT_LOCK_CTL_ACQUIRE:
      call.out.value = holder ? 0 : 1;
      if (!holder) holder = file;
      break;
    case TENSTORRENT_LOCK_CTL_RELEASE:
      call.out.value = holder == file ? 1 : 0;
      if (holder == file) holder.reset();
      break;
    case TENSTORRENT_LOCK_CTL_TEST:
      if (holder) call.out.value = holder == file ? 3 : 2;
      break;
    default:
      return fail(EINVAL);
  }
  return argument.write_sized_out(call);
}

SysResult<> Driver::map_peer_bar(FileId file, const Argument& argument) {
  auto call = TRY(argument.read_in<tenstorrent_map_peer_bar>());
  const uint64_t length = call.in.peer_bar_length;
  if (call.in.flags != 0 || call.in.peer_bar_index >= kPciResources || length == 0) {
    return fail(EINVAL);
  }
  const auto peer = static_cast<int>(call.in.peer_fd);
  if (peer < kFirstCardNumber) return fail(EBADF);
  if (peer == number_ || peer % 2 != number_ % 2) return fail(EINVAL);
  if (call.in.peer_bar_offset + length > bar_size(call.in.peer_bar_index)) return fail(EINVAL);
  call.out.dma_address = TRY(memory_.map_peer(file, length));
  card_.journal().record(Harm::kPeerBar);
  return argument.write_out(call);
}

SysResult<> Driver::set_noc_cleanup(FileId file, const Argument& argument) {
  const auto call = TRY(argument.read_with_argsz<tenstorrent_set_noc_cleanup>());
  if (call.enabled > 1 || call.addr % 4 != 0 || call.noc > 1 || call.x > 64 || call.y > 64) {
    return fail(EINVAL);
  }
  files_.at(file).cleanup = call;
  return {};
}

// Flags beyond those that the caller counts are taken to be on.
SysResult<> Driver::set_power_state(FileId file, const Argument& argument) {
  const auto call = TRY(argument.read_with_argsz<tenstorrent_power_state>());
  if (call.reserved != 0 || call.validity >> 4 > std::ssize(call.power_settings))
    return fail(EINVAL);
  const int uncounted = kAllPowerFlags << (call.validity & 0xF) & kAllPowerFlags;
  files_.at(file).power_flags = static_cast<uint16_t>(call.power_flags | uncounted);
  if (!send_power_state()) return fail(EINVAL);
  return {};
}

// If the address is out of range, the driver's window stays as it was, and the write goes there.
void Driver::write_cleanup(const tenstorrent_set_noc_cleanup& cleanup) {
  if (cleanup.enabled == 0) return;
  const Window& window = card_.windows().all().at(spec_.kernel_window);
  const uint64_t offset = cleanup.addr % window.offsets.length();
  const tenstorrent_noc_tlb_config config{
      .addr = cleanup.addr - offset, .x_end = cleanup.x, .y_end = cleanup.y, .noc = cleanup.noc};
  if (!card_.windows().configure(window, config)) card_.journal().record(Harm::kKernelWindow);
  card_.access_window(window, offset, Transfer::store(low_half(cleanup.data)));
}

// False if firmware does not answer.
bool Driver::send_power_state() {
  if (needs_hw_init_ || card_.journal().hung) return false;
  uint16_t flags = 0;
  for (const auto& [id, file] : files_) {
    if (!is_stale(id)) flags |= file.power_flags;
  }
  card_.noc().set_power(flags);
  return true;
}

uint64_t Driver::bar_size(uint64_t bar) const {
  if (bar == 0) return kBar0Size;
  if (bar == 2) return kBar2Size;
  return bar == 4 ? spec_.bar4_size : 0;
}

}  // namespace devgate::drivers::tenstorrent::model
