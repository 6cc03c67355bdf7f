// The shipped profiles against the drivers' headers, and what their default policies promise.
#include <linux/fs.h>
#include <linux/loop.h>
#include <linux/vfio.h>

#include <cstddef>

#include "drivers/tpu/common/gasket_abi.h"
#include "policy/base/cast.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

using enum policy::Argument;

// FIELD_AS names a field that the profile spells in another way than the header.
#define FIELD_AS(name, type, member) \
  policy::Field { name, offsetof(type, member), sizeof(std::declval<type>().member) }
#define FIELD(type, member) FIELD_AS(#member, type, member)
#define END_OF(type, member) (offsetof(type, member) + sizeof(std::declval<type>().member))
#define REQUEST(name) #name, name

struct Expected {
  std::string_view name;
  uint64_t request = 0;
  policy::Argument argument = kNone;
  uint64_t size = 0;
  std::vector<policy::Field> fields;
};

std::string spell(std::span<const policy::Field> fields) {
  std::string text;
  for (const policy::Field& field : fields) {
    text += fmt::format("{}@{}+{} ", field.name, field.offset, field.width);
  }
  return text;
}

Expected by_value(std::string_view name, uint64_t request, const char* field = "value") {
  return {name, request, kValue, 8, {{field, 0, 8}}};
}

// `rows` must hold every ioctl of that descriptor, and every field of each.
void check_ioctls(const Loaded& loaded, std::string_view on, const std::vector<Expected>& rows) {
  const auto& requests = Loaded::named(loaded.policy().profile.descriptors, on).ioctl_by_request;
  CHECK(requests.size() == rows.size());
  for (const Expected& row : rows) {
    CAPTURE(row.name);
    const policy::Ioctl& ioctl = loaded.ioctl(row.name);
    CHECK(loaded.policy().profile.descriptors.at(ioctl.on).name == on);
    CHECK(ioctl.request == row.request);
    CHECK(ioctl.argument == row.argument);
    CHECK(ioctl.size == row.size);
    CHECK(spell(ioctl.fields) == spell(row.fields));
  }
}

TEST_CASE("Shipped: the vfio-pci ioctls match the kernel's header", "[shipped]") {
  using Map = vfio_iommu_type1_dma_map;
  using Unmap = vfio_iommu_type1_dma_unmap;
  using Irqs = vfio_irq_set;
  using Reset = vfio_pci_hot_reset;
  const Loaded vfio(shipped(), "vfio-pci");
  // The two GET_INFO structs grow with the kernel, which takes their first form as the least.
  check_ioctls(
      vfio, "container",
      {{REQUEST(VFIO_GET_API_VERSION)},
       by_value(REQUEST(VFIO_CHECK_EXTENSION)),
       by_value(REQUEST(VFIO_SET_IOMMU)),
       {REQUEST(VFIO_IOMMU_GET_INFO),
        kInOut,
        END_OF(vfio_iommu_type1_info, iova_pgsizes),
        {FIELD(vfio_iommu_type1_info, argsz)}},
       {REQUEST(VFIO_IOMMU_MAP_DMA),
        kIn,
        sizeof(Map),
        {FIELD(Map, argsz), FIELD(Map, flags), FIELD(Map, vaddr), FIELD(Map, iova),
         FIELD(Map, size)}},
       {REQUEST(VFIO_IOMMU_UNMAP_DMA),
        kInOut,
        sizeof(Unmap),
        {FIELD(Unmap, argsz), FIELD(Unmap, flags), FIELD(Unmap, iova), FIELD(Unmap, size)}}});
  check_ioctls(vfio, "group",
               {{REQUEST(VFIO_GROUP_GET_STATUS),
                 kInOut,
                 sizeof(vfio_group_status),
                 {FIELD(vfio_group_status, argsz)}},
                {REQUEST(VFIO_GROUP_SET_CONTAINER), kIn, sizeof(int), {{"fd", 0, sizeof(int)}}},
                {REQUEST(VFIO_GROUP_UNSET_CONTAINER)},
                {REQUEST(VFIO_GROUP_GET_DEVICE_FD), kDeviceName}});
  check_ioctls(vfio, "device",
               {{REQUEST(VFIO_DEVICE_GET_INFO),
                 kInOut,
                 END_OF(vfio_device_info, num_irqs),
                 {FIELD(vfio_device_info, argsz)}},
                {REQUEST(VFIO_DEVICE_GET_REGION_INFO),
                 kInOut,
                 sizeof(vfio_region_info),
                 {FIELD(vfio_region_info, argsz), FIELD(vfio_region_info, index),
                  FIELD(vfio_region_info, offset)}},
                {REQUEST(VFIO_DEVICE_GET_IRQ_INFO),
                 kInOut,
                 sizeof(vfio_irq_info),
                 {FIELD(vfio_irq_info, argsz), FIELD(vfio_irq_info, index)}},
                {REQUEST(VFIO_DEVICE_SET_IRQS),
                 kIn,
                 sizeof(Irqs),
                 {FIELD(Irqs, argsz), FIELD(Irqs, flags), FIELD(Irqs, index), FIELD(Irqs, start),
                  FIELD(Irqs, count)}},
                {REQUEST(VFIO_DEVICE_RESET)},
                {REQUEST(VFIO_DEVICE_GET_PCI_HOT_RESET_INFO),
                 kInOut,
                 sizeof(vfio_pci_hot_reset_info),
                 {FIELD(vfio_pci_hot_reset_info, argsz)}},
                {REQUEST(VFIO_DEVICE_PCI_HOT_RESET),
                 kIn,
                 sizeof(Reset),
                 {FIELD(Reset, argsz), FIELD(Reset, flags), FIELD(Reset, count)}}});

  const auto& regions = vfio.policy().profile.regions;
  for (uint64_t bar = 0; bar < 6; ++bar) {
    CHECK(Loaded::named(regions, fmt::format("bar{}", bar)).offsets.start == bar << 40);
  }
  CHECK(Loaded::named(regions, "rom").offsets.start == uint64_t{VFIO_PCI_ROM_REGION_INDEX} << 40);
  CHECK(Loaded::named(regions, "config").offsets.start == uint64_t{VFIO_PCI_CONFIG_REGION_INDEX}
                                                              << 40);
}

TEST_CASE("Shipped: the loop ioctls match the kernel's headers", "[shipped]") {
  check_ioctls(Loaded(shipped(), "loop"), "loop",
               {{REQUEST(BLKROSET), kIn, sizeof(int)},
                {REQUEST(BLKROGET), kOut, sizeof(int)},
                {REQUEST(BLKGETSIZE), kOut, sizeof(unsigned long)},
                {REQUEST(BLKSSZGET), kOut, sizeof(int)},
                {REQUEST(BLKPBSZGET), kOut, sizeof(unsigned)},
                {REQUEST(BLKGETSIZE64), kOut, sizeof(uint64_t)},
                {REQUEST(LOOP_CLR_FD)},
                {REQUEST(LOOP_GET_STATUS64), kOut, sizeof(loop_info64)},
                by_value(REQUEST(LOOP_SET_BLOCK_SIZE)),
                by_value(REQUEST(LOOP_SET_FD), "fd"),
                {REQUEST(LOOP_SET_STATUS64),
                 kIn,
                 sizeof(loop_info64),
                 {FIELD(loop_info64, lo_encrypt_type), FIELD(loop_info64, lo_flags)}},
                {REQUEST(LOOP_CONFIGURE),
                 kIn,
                 sizeof(loop_config),
                 {FIELD(loop_config, fd), FIELD(loop_config, block_size),
                  FIELD_AS("lo_encrypt_type", loop_config, info.lo_encrypt_type),
                  FIELD_AS("lo_flags", loop_config, info.lo_flags)}}});
}

TEST_CASE("Shipped: the gasket profile matches the driver's interface", "[shipped]") {
  using namespace drivers::tpu;
  using Table = gasket_page_table_ioctl;
  using Event = gasket_interrupt_eventfd;
  using Vector = gasket_interrupt_mapping;
  using DmaBuf = gasket_page_table_dmabuf_ioctl;
  const std::vector table{FIELD(Table, page_table_index), FIELD(Table, size),
                          FIELD(Table, host_address), FIELD(Table, device_address)};
  for (const char* chip : {"tpu-v4", "tpu-v4lite"}) {
    const Loaded gasket(shipped(), chip);
    check_ioctls(gasket, "accel",
                 {by_value(REQUEST(GASKET_IOCTL_RESET)),
                  {REQUEST(GASKET_IOCTL_SET_EVENTFD),
                   kIn,
                   sizeof(Event),
                   {FIELD(Event, interrupt), FIELD(Event, event_fd)}},
                  by_value(REQUEST(GASKET_IOCTL_CLEAR_EVENTFD)),
                  {REQUEST(GASKET_IOCTL_NUMBER_PAGE_TABLES), kOut, 8, {{"num_page_tables", 0, 8}}},
                  {REQUEST(GASKET_IOCTL_PAGE_TABLE_SIZE), kInOut, sizeof(Table), table},
                  {REQUEST(GASKET_IOCTL_SIMPLE_PAGE_TABLE_SIZE), kInOut, sizeof(Table), table},
                  {REQUEST(GASKET_IOCTL_PARTITION_PAGE_TABLE), kIn, sizeof(Table), table},
                  {REQUEST(GASKET_IOCTL_MAP_BUFFER), kIn, sizeof(Table), table},
                  {REQUEST(GASKET_IOCTL_UNMAP_BUFFER), kIn, sizeof(Table), table},
                  {REQUEST(GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS)},
                  {REQUEST(GASKET_IOCTL_REGISTER_INTERRUPT),
                   kIn,
                   sizeof(Vector),
                   {FIELD(Vector, interrupt), FIELD(Vector, event_fd), FIELD(Vector, bar_index),
                    FIELD(Vector, reg_offset)}},
                  by_value(REQUEST(GASKET_IOCTL_UNREGISTER_INTERRUPT)),
                  {REQUEST(GASKET_IOCTL_MAP_DMA_BUF),
                   kIn,
                   sizeof(DmaBuf),
                   {FIELD(DmaBuf, page_table_index), FIELD(DmaBuf, device_address),
                    FIELD(DmaBuf, dma_buf_fd)}}});
    const auto& regions = gasket.policy().profile.regions;
    CHECK(Loaded::named(regions, "bar0").offsets == Extent{kBar0Offset, kBar0Offset + kBar0Size});
    CHECK(Loaded::named(regions, "bar2").offsets == Extent{kBar2Offset, kBar2Offset + kBar2Size});
  }
}

TEST_CASE("Shipped: vfio-pci denies a hot reset and the ROM", "[shipped]") {
  const Loaded vfio(shipped(), "vfio-pci");
  CHECK(verdict(vfio.decide("VFIO_DEVICE_RESET")) == "ok");
  CHECK(verdict(vfio.decide("VFIO_DEVICE_PCI_HOT_RESET")) == "hot-reset ENOSYS");
  CHECK(verdict(vfio.decide("VFIO_DEVICE_GET_PCI_HOT_RESET_INFO")) == "hot-reset ENOSYS");
  const policy::WindowTable& windows = vfio.windows("device");
  CHECK(verdict(windows.decide_access({6ULL << 40, (6ULL << 40) + 1}, kRead)) ==
        "gate.no-window EPERM");
  CHECK(verdict(windows.decide_mapping({6ULL << 40, 7ULL << 40}, kRead)) ==
        "gate.no-window EINVAL");
}

TEST_CASE("Shipped: config space is writable only at the command and status word", "[shipped]") {
  const Loaded vfio(shipped(), "vfio-pci");
  const policy::WindowTable& windows = vfio.windows("device");
  constexpr uint64_t kConfig = 7ULL << 40;
  std::vector<uint64_t> writable;
  for (uint64_t at = 0; at <= 4096; ++at) {
    if (windows.decide_access({kConfig + at, kConfig + at + 1}, kWrite)) writable.push_back(at);
  }
  CHECK(writable == std::vector<uint64_t>{4, 5, 6, 7});
  CHECK(verdict(windows.decide_access({kConfig, kConfig + 4096}, kRead)) == "ok");
}

TEST_CASE("Shipped: loop denies partition scans and encryption", "[shipped]") {
  const Loaded loop(shipped(), "loop");
  const auto configure = [&](uint32_t flags, uint32_t encryption) {
    const loop_config config{.info = {.lo_encrypt_type = encryption, .lo_flags = flags}};
    return verdict(loop.policy().decide_argument(loop.ioctl("LOOP_CONFIGURE"), bytes_of(config)));
  };
  CHECK(configure(LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO, 0) == "ok");
  CHECK(configure(LO_FLAGS_PARTSCAN, 0) == "no-partition-scan EPERM");
  CHECK(configure(0, LO_CRYPT_XOR) == "no-encryption EINVAL");
  CHECK(verdict(loop.decide("BLKROSET")) == "gate.not-allowed EPERM");
}

}  // namespace
}  // namespace devgate::test
