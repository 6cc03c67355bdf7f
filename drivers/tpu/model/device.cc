#include "drivers/tpu/model/device.h"

#include <cerrno>
#include <tuple>

#include "drivers/tpu/common/gasket_abi.h"
#include "drivers/tpu/model/chip_tables.h"
#include "drivers/tpu/model/model_registers.h"

namespace devgate::drivers::tpu {
namespace {

constexpr uint64_t kPageTables = 1;

// The driver also compares the caller with the owner; here all callers are one process.
SysResult<> check_permissions(Access mode, uint32_t request) {
  switch (request) {
    case GASKET_IOCTL_NUMBER_PAGE_TABLES:
    case GASKET_IOCTL_PAGE_TABLE_SIZE:
    case GASKET_IOCTL_SIMPLE_PAGE_TABLE_SIZE:
      if (!mode.read) return fail(EPERM);
      return {};
    case GASKET_IOCTL_RESET:
    case GASKET_IOCTL_SET_EVENTFD:
    case GASKET_IOCTL_CLEAR_EVENTFD:
    case GASKET_IOCTL_PARTITION_PAGE_TABLE:
    case GASKET_IOCTL_MAP_BUFFER:
    case GASKET_IOCTL_UNMAP_BUFFER:
    case GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS:
    case GASKET_IOCTL_REGISTER_INTERRUPT:
    case GASKET_IOCTL_UNREGISTER_INTERRUPT:
    case GASKET_IOCTL_MAP_DMA_BUF:
      if (!mode.write) return fail(EPERM);
      return {};
    default:
      return fail(EINVAL);
  }
}

// For the arguments that name a page table.
template <class T = gasket_page_table_ioctl>
SysResult<T> copy_in_for_table(ModelHost& host, uint64_t address) {
  const T value = TRY(copy_in<T>(host, address));
  if (value.page_table_index >= kPageTables) return fail(EFAULT);
  return value;
}

}  // namespace

Device::Device(Chip chip, ModelHost& host, const ModelFaults& faults)
    : host_(host),
      faults_(faults),
      bar0_(host, {.start = kBar0Offset, .end = kBar0Offset + kBar0Size}, kRead, bar0_windows()),
      bar2_(host, {.start = kBar2Offset, .end = kBar2Offset + kBar2Size}, kReadWrite,
            bar2_windows(chip)),
      interrupts_(chip, host, journal_),
      engine_(mutex_, *this) {}

SysResult<> Device::open(Access mode) {
  const std::scoped_lock lock(mutex_);
  if (!mode.write) return {};
  if (write_open_count_ == 0) TRY(reset());
  ++write_open_count_;
  return {};
}

void Device::release(Access mode) {
  const std::scoped_lock lock(mutex_);
  if (mode.write && --write_open_count_ == 0) {
    engine_.stop();
    std::ignore = reset();  // a close cannot fail
  }
}

SysResult<int64_t> Device::ioctl(Access mode, uint32_t request, uint64_t argument) {
  const std::scoped_lock lock(mutex_);
  journal_.count(journal::kIoctlCount);
  journal_.set(journal::kLastRequest, request);
  TRY(check_permissions(mode, request));
  const auto done = dispatch(request, argument);
  journal_.set(journal::kMappedPages, page_table_.mapped_pages());  // a failed unmap changes it too
  TRY(done);
  return 0;
}

SysResult<std::vector<Pages>> Device::pages(Access mode, Extent offsets, Access access) {
  const std::scoped_lock lock(mutex_);
  journal_.count(journal::kPagesCount);
  // mmap makes these two checks before it calls any driver.
  if (offsets.empty() || !page_aligned(offsets.start)) return fail(EINVAL);
  if (!mode.read || !mode.covers(access)) return fail(EACCES);

  if (bar0_.contains(offsets.start)) return bar0_pages(offsets, access);
  if (bar2_.contains(offsets.start)) return bar2_pages(offsets, access);
  return fail(EINVAL);
}

SysResult<> Device::dispatch(uint32_t request, uint64_t argument) {
  switch (request) {
    case GASKET_IOCTL_RESET:
      if (static_cast<uint32_t>(argument) != kChipReinitReset) return fail(EINVAL);
      return reset();
    case GASKET_IOCTL_SET_EVENTFD:  // this case and the next are for fixed interrupts
      TRY(copy_in<gasket_interrupt_eventfd>(host_, argument));
      return fail(EPERM);
    case GASKET_IOCTL_CLEAR_EVENTFD:
      return fail(EPERM);
    case GASKET_IOCTL_NUMBER_PAGE_TABLES:
      return copy_out(host_, argument, kPageTables);
    case GASKET_IOCTL_PAGE_TABLE_SIZE:
      return report_table_size(argument, PageTable::kEntries);
    case GASKET_IOCTL_SIMPLE_PAGE_TABLE_SIZE:
      return report_table_size(argument, 0);
    case GASKET_IOCTL_PARTITION_PAGE_TABLE:
      return partition_page_table(argument);
    case GASKET_IOCTL_MAP_BUFFER:
      return map_buffer(argument);
    case GASKET_IOCTL_UNMAP_BUFFER:
      return unmap_buffer(argument);
    case GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS:  // only sysfs shows them, so none are kept
      return {};
    case GASKET_IOCTL_REGISTER_INTERRUPT:
      return interrupts_.register_interrupt(
          TRY(copy_in<gasket_interrupt_mapping>(host_, argument)));
    case GASKET_IOCTL_UNREGISTER_INTERRUPT:
      return interrupts_.unregister_interrupt(argument);
    case GASKET_IOCTL_MAP_DMA_BUF:  // no descriptor that a model gets is a dma-buf
      TRY(copy_in_for_table<gasket_page_table_dmabuf_ioctl>(host_, argument));
      return fail(EINVAL);
    default:
      return fail(EINVAL);
  }
}

SysResult<> Device::report_table_size(uint64_t argument, uint64_t entries) {
  auto query = TRY(copy_in_for_table(host_, argument));
  query.size = entries;
  return copy_out(host_, argument, query);
}

SysResult<> Device::partition_page_table(uint64_t argument) {
  const auto partition = TRY(copy_in_for_table(host_, argument));
  // Given a size that fits, the driver fails with the table locked, and its next user hangs.
  if (partition.size <= PageTable::kEntries) journal_.count(journal::kHarmCount);
  return fail(EINVAL);
}

SysResult<> Device::map_buffer(uint64_t argument) {
  const auto buffer = TRY(copy_in_for_table(host_, argument));
  if (!host_range_is_mapped(host_, buffer.host_address, buffer.size)) return fail(EINVAL);
  return page_table_.map(buffer.host_address, buffer.device_address, buffer.size);
}

SysResult<> Device::unmap_buffer(uint64_t argument) {
  const auto buffer = TRY(copy_in_for_table(host_, argument));
  return page_table_.unmap(buffer.device_address, buffer.size);
}

SysResult<std::vector<Pages>> Device::bar0_pages(Extent offsets, Access access) {
  auto shown = TRY(bar0_.pages(offsets, access));
  if (offsets.overlaps(bar0_.first_window())) {
    DeviceMemory* memory = TRY(bar0_.memory_at(0));
    journal_.show_in(memory->words());
  }
  return shown;
}

SysResult<std::vector<Pages>> Device::bar2_pages(Extent offsets, Access access) {
  auto shown = TRY(bar2_.pages(offsets, access));
  if (access.write && offsets.overlaps(bar2_.first_window())) {
    DeviceMemory* registers = TRY(bar2_.memory_at(0));
    DeviceMemory* chip_memory = TRY(bar2_.memory_at(dma::kChipMemory));
    TRY(engine_.start(*registers, *chip_memory, 0));
  }
  return shown;
}

// Memory keeps its contents: nothing shows that a real reset wipes it.
SysResult<> Device::reset() {
  page_table_.clear();
  interrupts_.clear();
  journal_.count(journal::kResetCount);
  journal_.set(journal::kMappedPages, 0);
  return faults_.await_reset();
}

// The driver maps every page for both directions.
SysResult<> Device::dma(Extent device, Access /*access*/, const CopyPiece& copy) {
  for (const Extent host : TRY(page_table_.translate(device))) TRY(copy(host));
  return {};
}

}  // namespace devgate::drivers::tpu
