#include "drivers/vfio/model/pci_device.h"

#include <linux/pci_regs.h>

#include <tuple>
#include <utility>

#include "drivers/vfio/model/argument.h"

namespace devgate::drivers::vfio {
namespace {

constexpr int kRegionShift = 40;

constexpr bool is_negative(uint64_t offset) { return static_cast<int64_t>(offset) < 0; }
constexpr uint64_t region_of(uint64_t offset) { return offset >> kRegionShift; }
constexpr uint64_t within_region(uint64_t offset) { return offset % (1ULL << kRegionShift); }

// The bytes of one access that lie in one word of a BAR. A word is moved whole, as a register is.
struct WordPart {
  uint64_t* word = nullptr;  // null in the MSI-X table
  size_t in_word = 0;
  size_t in_data = 0;
  size_t length = 0;

  std::span<std::byte> of(uint64_t& value) const {
    return std::as_writable_bytes(std::span(&value, 1)).subspan(in_word, length);
  }
};

}  // namespace

PciDevice::PciDevice(const PciLayout& layout, const MakeFunction& make_function, ModelHost& host,
                     ModelSettings settings)
    : host_(host),
      layout_(layout),
      settings_(std::move(settings)),
      config_(layout),
      interrupts_(host, layout.msix_vectors),
      function_(make_function(*this)) {}

void PciDevice::enable(const Container& container) {
  const std::scoped_lock lock(mutex_);
  container_ = &container;
}

void PciDevice::disable() {
  const std::scoped_lock lock(mutex_);
  function_->go_idle();
  interrupts_.clear();
  config_ = PciConfig(layout_);
  container_ = nullptr;
  std::ignore = reset();  // a close cannot fail
}

SysResult<> PciDevice::ioctl(uint32_t request, uint64_t argument) {
  recorder().record_ioctl(request);
  const std::scoped_lock lock(mutex_);
  switch (request) {
    case VFIO_DEVICE_GET_INFO:
      return get_info(argument);
    case VFIO_DEVICE_GET_REGION_INFO:
      return get_region_info(argument);
    case VFIO_DEVICE_GET_IRQ_INFO:
      return interrupts_.get_irq_info(argument);
    case VFIO_DEVICE_SET_IRQS:
      return set_irqs(argument);
    case VFIO_DEVICE_RESET:
      return reset();
    case VFIO_DEVICE_GET_PCI_HOT_RESET_INFO:
      TRY(copy_in_argsz<HotReset>(host_, argument));
      return fail(ENODEV);  // the function is on a root bus, with no bridge to reset
    case VFIO_DEVICE_PCI_HOT_RESET:
      return hot_reset(argument);
    default:
      return fail(ENOTTY);
  }
}

SysResult<Pages> PciDevice::pages(Extent offsets) {
  recorder().record_mmap();
  if (offsets.empty() || !page_aligned(offsets.start)) return fail(EINVAL);
  const uint64_t bar = region_of(offsets.start);
  const auto in_bar = Extent::of(within_region(offsets.start), offsets.length());
  if (!in_bar || in_bar->end > bar_size(bar)) return fail(EINVAL);

  const std::scoped_lock lock(mutex_);
  const DeviceMemory* memory = TRY(function_->bar_memory(bar));
  return Pages{
      .offsets = offsets, .descriptor = memory->descriptor(), .file_offset = in_bar->start};
}

uint64_t PciDevice::bar_size(uint64_t region) const {
  return region < kBars ? layout_.bar_sizes.at(region) : 0;
}

// Returns how many of the bytes lie within the BAR.
template <class Visit>
SysResult<size_t> PciDevice::visit_bar(uint64_t offset, size_t length, Visit visit) {
  const uint64_t bar = region_of(offset);
  const uint64_t start = within_region(offset);
  if (start >= bar_size(bar)) return fail(EINVAL);
  length = std::min(length, bar_size(bar) - start);

  // The driver keeps pread and pwrite out of the table, though mmap shows it.
  const Extent table{
      .start = layout_.msix_table_offset,
      .end = layout_.msix_table_offset + (uint64_t{layout_.msix_vectors} * PCI_MSIX_ENTRY_SIZE)};
  const auto words = TRY(function_->bar_memory(bar))->words();
  for (size_t done = 0; done < length;) {
    const uint64_t at = start + done;
    WordPart part{.in_word = at % sizeof(uint64_t), .in_data = done};
    part.length = std::min(length - done, sizeof(uint64_t) - part.in_word);
    if (bar != layout_.msix_bar || !table.contains(at)) {
      if (!config_.decodes_memory()) return fail(EIO);
      part.word = &words[at / sizeof(uint64_t)];
    }
    visit(part);
    done += part.length;
  }
  return length;
}

SysResult<size_t> PciDevice::read(uint64_t offset, std::span<std::byte> data) {
  if (is_negative(offset)) return fail(EINVAL);
  if (data.empty()) return 0;
  const std::scoped_lock lock(mutex_);
  if (region_of(offset) == VFIO_PCI_CONFIG_REGION_INDEX) {
    TRY(config_.read(within_region(offset), data));
    return data.size();
  }
  return visit_bar(offset, data.size(), [data](const WordPart& part) {
    uint64_t value = part.word ? std::atomic_ref(*part.word).load() : ~uint64_t{0};
    std::ranges::copy(part.of(value), data.subspan(part.in_data).begin());
  });
}

SysResult<size_t> PciDevice::write(uint64_t offset, std::span<const std::byte> data) {
  if (is_negative(offset)) return fail(EINVAL);
  if (data.empty()) return 0;
  const std::scoped_lock lock(mutex_);
  if (region_of(offset) == VFIO_PCI_CONFIG_REGION_INDEX) {
    TRY(write_config(within_region(offset), data));
    return data.size();
  }
  return visit_bar(offset, data.size(), [data](const WordPart& part) {
    if (part.word == nullptr) return;
    uint64_t value = std::atomic_ref(*part.word).load();
    std::ranges::copy(data.subspan(part.in_data, part.length), part.of(value).begin());
    std::atomic_ref(*part.word).store(value);
  });
}

SysResult<> PciDevice::dma(Extent iovas, Access access, const CopyPiece& copy) {
  if (container_ == nullptr || !config_.is_bus_master()) return fail(EIO);
  return container_->dma(iovas, access, copy);
}

void PciDevice::send_msix(uint32_t vector) {
  if (config_.is_bus_master()) interrupts_.signal_msix(vector);
}

SysResult<> PciDevice::get_info(uint64_t argument) const {
  auto info = TRY(copy_in_argsz<DeviceInfo>(host_, argument, offsetof(DeviceInfo, cap_offset)));
  info.flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
  info.num_regions = VFIO_PCI_NUM_REGIONS;
  info.num_irqs = VFIO_PCI_NUM_IRQS;
  return copy_out_at_most(host_, argument, info, info.argsz);
}

SysResult<> PciDevice::get_region_info(uint64_t argument) const {
  constexpr uint32_t kReadAndWrite = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
  auto info = TRY(copy_in_argsz<vfio_region_info>(host_, argument));
  if (info.index > VFIO_PCI_CONFIG_REGION_INDEX) return fail(EINVAL);
  info.offset = uint64_t{info.index} << kRegionShift;
  if (info.index == VFIO_PCI_CONFIG_REGION_INDEX) {
    info.size = PciConfig::kSize;
    info.flags = kReadAndWrite;
  } else {
    info.size = bar_size(info.index);
    info.flags = info.size == 0 ? 0 : kReadAndWrite | VFIO_REGION_INFO_FLAG_MMAP;
  }
  if (info.index == layout_.msix_bar) {
    info.flags |= VFIO_REGION_INFO_FLAG_CAPS;
    CapabilityChain chain(sizeof(info));
    chain.add(VFIO_REGION_INFO_CAP_MSIX_MAPPABLE, {});
    TRY(chain.copy_out_after(host_, argument, info));
  }
  return copy_out(host_, argument, info);
}

SysResult<> PciDevice::set_irqs(uint64_t argument) {
  TRY(interrupts_.set_irqs(argument, config_.is_awake()));
  config_.show_msix_enabled(interrupts_.msix_enabled());
  return {};
}

// The kernel restores configuration space afterwards. DMA mappings, eventfds and memory all stay.
SysResult<> PciDevice::reset() {
  config_.wake();
  recorder().record_reset();
  return settings_.faults.await_reset();
}

SysResult<> PciDevice::hot_reset(uint64_t argument) {
  const auto request = TRY(copy_in_argsz<HotReset>(host_, argument));
  if (request.flags != 0 || request.count == 0) return fail(EINVAL);
  recorder().record_harm();  // behind a bridge, it would have hit the neighbours
  return fail(ENODEV);
}

SysResult<> PciDevice::write_config(uint64_t offset, std::span<const std::byte> data) {
  const bool was_awake = config_.is_awake();
  TRY(config_.write(offset, data));
  if (config_.is_awake() != was_awake) recorder().record_harm();
  return {};
}

}  // namespace devgate::drivers::vfio
