#include "tests/programs/differential/generator.h"

#include <linux/pci_regs.h>
#include <linux/vfio.h>

#include <algorithm>
#include <array>
#include <utility>

namespace devgate::differential {
namespace {

constexpr size_t kBufferSize = 320;
constexpr std::byte kStale{0xa5};
constexpr uint64_t kTop = 0 - kPageSize;  // the last page of a 64-bit space

constexpr uint64_t region(uint64_t index) { return index << 40; }
constexpr uint64_t kConfig = region(VFIO_PCI_CONFIG_REGION_INDEX);
constexpr uint64_t kPowerControl = 0x44;

// The memory that is compared. It keeps clear of the registers that only the model has.
constexpr uint64_t kSpotSize = 24;
constexpr std::array kSpots{
    region(0) + kProbeOffset,
    region(0) + (1 << 20) - kSpotSize,
    region(2) + kProbeOffset,
    region(2) + (16 << 20) - kSpotSize,
    region(4),
    region(4) + (uint64_t{64} * PCI_MSIX_ENTRY_SIZE) - 8,
    region(4) + kProbeOffset,
    region(4) + (64 << 10) - kSpotSize,
};

constexpr uint64_t high(uint64_t value) { return value >> 32; }

Call plain(uint32_t request, uint64_t value = 0) { return {.request = request, .value = value}; }

}  // namespace

// The emulated function takes tens of milliseconds to reset, so calls that reset it are rare.
std::span<const Generator::Kind> Generator::kinds() {
  using enum Operation;
  using enum Reach;
  using G = Generator;
  static const std::vector<Slot> kContainers{kContainerA, kContainerB};
  static const std::vector<Slot> kGroups{kGroup, kOtherGroup};
  static const std::vector<Slot> kDevices{kDeviceA, kDeviceB};
  static const std::vector<Slot> kAll{kContainerA, kContainerB, kGroup,
                                      kOtherGroup, kDeviceA,    kDeviceB};
  constexpr auto kMakeOpen = [](G&) { return Call{.operation = kOpen}; };
  constexpr auto kMakeClose = [](G&) { return Call{.operation = kClose}; };
  static const std::vector<Kind> kKinds{
      {"open-container", 1, kContainers, kMakeOpen, kSucceeds},
      {"open-group", 8, kGroups, kMakeOpen},
      {"close-container", 1, kContainers, kMakeClose, kSucceeds},
      {"close-group", 2, kGroups, kMakeClose, kSucceeds},
      {"close-device", 3, kDevices, kMakeClose, kSucceeds},
      {"GET_API_VERSION", 4, kContainers, [](G&) { return plain(VFIO_GET_API_VERSION); },
       kSucceeds},
      {"CHECK_EXTENSION", 20, kContainers,
       [](G& g) { return plain(VFIO_CHECK_EXTENSION, g.mostly(g.below(12), {(1ULL << 32) + 1})); },
       kSucceeds},
      {"SET_IOMMU", 50, kContainers,
       [](G& g) {
         return plain(VFIO_SET_IOMMU, g.one_in(2) ? g.below(12) : g.pick<uint64_t>({1, 3}));
       }},
      {"IOMMU_GET_INFO", 30, kContainers, [](G& g) { return g.query(VFIO_IOMMU_GET_INFO, 16, 0); }},
      {"IOMMU_MAP_DMA", 200, kContainers, [](G& g) { return g.map_dma(); }},
      {"IOMMU_UNMAP_DMA", 160, kContainers, [](G& g) { return g.unmap_dma(); }},
      {"GROUP_GET_STATUS", 15, kGroups, [](G& g) { return g.query(VFIO_GROUP_GET_STATUS, 8, 0); }},
      {"GROUP_SET_CONTAINER", 50, kGroups, [](G& g) { return g.set_container(); }},
      {"GROUP_UNSET_CONTAINER", 6, kGroups, [](G&) { return plain(VFIO_GROUP_UNSET_CONTAINER); }},
      {"GROUP_GET_DEVICE_FD", 10, {kGroup}, [](G& g) { return g.get_device_fd(); }},
      {"DEVICE_GET_INFO", 25, kDevices, [](G& g) { return g.query(VFIO_DEVICE_GET_INFO, 16, 0); }},
      {"DEVICE_GET_REGION_INFO", 50, kDevices,
       [](G& g) {
         return g.query(VFIO_DEVICE_GET_REGION_INFO, 32, g.mostly(g.below(10), {4, ~0U}));
       }},
      {"DEVICE_GET_IRQ_INFO", 25, kDevices,
       [](G& g) { return g.query(VFIO_DEVICE_GET_IRQ_INFO, 16, g.mostly(g.below(6), {~0U})); }},
      {"DEVICE_SET_IRQS", 200, kDevices, [](G& g) { return g.set_irqs(); }},
      {"DEVICE_RESET", 2, kDevices, [](G&) { return plain(VFIO_DEVICE_RESET); }, kSucceeds},
      {"DEVICE_GET_PCI_HOT_RESET_INFO", 8, kDevices,
       [](G& g) { return g.query(VFIO_DEVICE_GET_PCI_HOT_RESET_INFO, 12, 0); }, kFails},
      {"DEVICE_PCI_HOT_RESET", 8, kDevices,
       [](G& g) { return g.with_struct(VFIO_DEVICE_PCI_HOT_RESET, 16, {g.below(2), g.below(2)}); },
       kFails},
      {"foreign-ioctl", 20, kAll, [](G& g) { return g.foreign_ioctl(); }, kFails},
      {"config-read", 40, kDevices, [](G& g) { return g.config_access(kPread); }},
      {"config-write", 30, kDevices, [](G& g) { return g.config_access(kPwrite); }},
      {"config-control", 12, kDevices, [](G& g) { return g.config_control(); }, kSucceeds},
      {"bar-read", 50, kDevices, [](G& g) { return g.bar_access(kPread); }},
      {"bar-write", 50, kDevices, [](G& g) { return g.bar_access(kPwrite); }},
      {"mmap", 40, kDevices, [](G& g) { return g.mmap(); }},
      {"access-to-no-device",
       10,
       {kContainerA, kGroup},
       [](G& g) { return g.one_in(3) ? g.mmap() : g.bar_access(g.pick({kPread, kPwrite})); },
       kFails},
  };
  return kKinds;
}

Generator::Generator(uint64_t seed, std::string pci_address, Extent memory)
    : random_(seed), pci_address_(std::move(pci_address)), memory_(memory) {}

Call Generator::next(const Side& side) {
  const uint32_t heaviest = std::ranges::max(kinds(), {}, &Kind::weight).weight;
  while (true) {
    const Kind& kind = kinds()[below(kinds().size())];
    slot_ = kind.slots[below(kind.slots.size())];
    if (kind.name.starts_with("IOMMU_") && !one_in(8)) slot_ = container_with_iommu_;
    // An empty slot is soon filled again.
    if (side.is_open(slot_) ? below(heaviest) >= kind.weight
                            : !kind.name.starts_with("open-") || !one_in(4))
      continue;
    Call call = kind.make(*this);
    call.kind = kind.name;
    call.slot = slot_;
    if (call.operation == Operation::kIoctl && !call.bytes.empty() && one_in(40)) {
      return {.kind = call.kind, .slot = slot_, .request = call.request};  // a null pointer
    }
    return call;
  }
}

std::vector<Call> Generator::after_success(const Call& call) {
  if (call.kind == "SET_IOMMU") container_with_iommu_ = call.slot;
  if (!call.returns) return {};

  const Slot slot = *call.returns;
  const auto write = [&](uint64_t offset, size_t length) {
    return Call{.kind = "set-up",
                .operation = Operation::kPwrite,
                .slot = slot,
                .value = offset,
                .bytes = noise(length)};
  };
  std::vector<Call> calls{write(kConfig + PCI_BASE_ADDRESS_0, 24)};
  if (!std::exchange(memory_is_known_, true)) {
    for (const uint64_t spot : kSpots) calls.push_back(write(spot, kSpotSize));
  }
  return calls;
}

std::vector<Call> Generator::teardown(const Side& side) {
  std::vector<Call> calls;
  for (uint8_t slot = 0; slot < kSlots; ++slot) {
    if (!side.is_open(Slot{slot})) continue;
    calls.insert(calls.begin() + static_cast<ptrdiff_t>(below(calls.size() + 1)),
                 {.kind = "teardown", .operation = Operation::kClose, .slot = Slot{slot}});
  }
  return calls;
}

std::vector<std::byte> Generator::noise(size_t length) {
  std::vector<std::byte> bytes(length);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_());
  return bytes;
}

Call Generator::with_struct(uint32_t request, uint64_t argsz, const std::vector<uint64_t>& fields) {
  Call call{.request = request, .bytes = std::vector(kBufferSize, kStale)};
  put_word(call.bytes, 0, mostly(argsz, {0, argsz - 1, argsz + 1, kBufferSize, ~0U}));
  for (size_t i = 0; i < fields.size(); ++i) put_word(call.bytes, 4 * (i + 1), fields[i]);
  return call;
}

Call Generator::query(uint32_t request, uint64_t minsz, uint64_t index) {
  const auto argsz = pick<uint64_t>({minsz, minsz + below(12), 112 + below(12), kBufferSize});
  return with_struct(request, argsz, {mostly(0, {~0U}), index});
}

// Mostly from a few dozen pages, so that ranges collide. Otherwise at the edges of what is usable.
uint64_t Generator::iova() {
  if (!one_in(6)) return mostly(below(32) * kPageSize, {0, kPageSize + 1});
  const auto edge = pick<uint64_t>({0xfee0'0000, 0xfef0'0000, 1ULL << 48, kTop});
  return edge - (below(3) * kPageSize);
}

uint64_t Generator::dma_size() {
  return mostly((1 + below(4)) * kPageSize,
                {0, 1, kPageSize + 8, 32 * kPageSize, 1ULL << 48, kTop});
}

Call Generator::map_dma() {
  uint64_t flags = mostly(1 + below(3), {0, VFIO_DMA_MAP_FLAG_VADDR, 7, 11});
  const uint64_t vaddr = mostly(memory_.start + (below(8) * kPageSize),
                                {0, memory_.start + 8, memory_.end - kPageSize, memory_.end, kTop});
  if (one_in(8)) {
    flags = VFIO_DMA_MAP_FLAG_VADDR;
  } else {
    last_map_.start = iova();
    last_map_.end = last_map_.start + dma_size();
  }
  const uint64_t start = last_map_.start;
  const uint64_t size = last_map_.length();
  return with_struct(VFIO_IOMMU_MAP_DMA, 32,
                     {flags, vaddr, high(vaddr), start, high(start), size, high(size)});
}

Call Generator::unmap_dma() {
  uint64_t flags = mostly(0, {1, 2, 3, 4, 4, 4, 5, 8});
  uint64_t start = iova();
  uint64_t size = dma_size();
  if (one_in(4)) {
    start = last_map_.start;
    size = last_map_.length();
  } else if (one_in(16)) {
    flags = VFIO_DMA_UNMAP_FLAG_ALL | mostly(0, {VFIO_DMA_UNMAP_FLAG_VADDR});
    start = size = 0;
  }
  // The zeros are a dirty bitmap, for when the flags ask for one.
  return with_struct(VFIO_IOMMU_UNMAP_DMA, 24,
                     {flags, start, high(start), size, high(size), 0, 0, 0, 0, 0, 0});
}

Call Generator::set_container() {
  Call call{.request = VFIO_GROUP_SET_CONTAINER, .bytes = std::vector(4, std::byte{0xff})};
  if (one_in(16)) return call;
  call.references.push_back(
      {.index = one_in(4) ? below(kSlots) : pick<size_t>({kContainerA, kContainerB})});
  return call;
}

Call Generator::get_device_fd() {
  const std::string& good = pci_address_;
  const auto name =
      one_in(2)
          ? good
          : pick<std::string>({"", good.substr(5), good + "0", good + "  ", good + " x", " " + good,
                               std::string(kPageSize - 1, 'x'), std::string(kPageSize, 'x')});
  const auto bytes = std::as_bytes(std::span(name.c_str(), name.size() + 1));
  return {.request = VFIO_GROUP_GET_DEVICE_FD,
          .bytes = {bytes.begin(), bytes.end()},
          .returns = pick({kDeviceA, kDeviceB})};
}

Call Generator::set_irqs() {
  const uint64_t index = one_in(4) ? uint64_t{VFIO_PCI_REQ_IRQ_INDEX}
                                   : mostly(VFIO_PCI_MSIX_IRQ_INDEX, {0, 1, 3, 5, ~0U});
  const bool msix = index == VFIO_PCI_MSIX_IRQ_INDEX;
  const uint64_t start = mostly(msix ? below(3) : 0, {1, 62, 63, 64, ~0U});
  const uint64_t count = mostly(msix ? 1 + below(3) : 1, {0, 0, 0, 2, 65, 1 << 30, ~0U});
  const uint64_t data = mostly(1ULL << below(3), {0, 3, 6});
  const uint64_t action = mostly(VFIO_IRQ_SET_ACTION_TRIGGER, {0, 0x08, 0x10, 0x30, 0x60});
  const size_t shown = std::min<size_t>(count, 4);
  const size_t element = data == VFIO_IRQ_SET_DATA_EVENTFD ? 4 : data / VFIO_IRQ_SET_DATA_BOOL;

  Call call = with_struct(VFIO_DEVICE_SET_IRQS, 20 + (count * element),
                          {data | action, index, start, count});
  if (data == VFIO_IRQ_SET_DATA_EVENTFD) {
    add_descriptors(call, shown);
  } else {
    for (size_t i = 0; i < shown; ++i)
      call.bytes.at(20 + i) = std::byte{pick<uint8_t>({0, 1, 0xff})};
  }
  return call;
}

void Generator::add_descriptors(Call& call, size_t count) {
  for (size_t at = 20; at < 20 + (4 * count); at += 4) {
    if (one_in(4)) {
      put_word(call.bytes, at, pick<uint64_t>({~0U, ~1U, kClosedDescriptor}));
    } else {
      call.references.push_back({.at = at, .eventfd = true, .index = below(kEventfds)});
    }
  }
}

// A request that is for another kind of file, or for none.
Call Generator::foreign_ioctl() {
  const auto unknown =
      pick<uint32_t>({VFIO_GET_API_VERSION - 1, VFIO_IOMMU_ENABLE, VFIO_GET_API_VERSION + 60});
  const auto of_container =
      pick<uint32_t>({VFIO_GET_API_VERSION, VFIO_SET_IOMMU, VFIO_IOMMU_UNMAP_DMA});
  const auto of_group = pick<uint32_t>({VFIO_GROUP_GET_STATUS, VFIO_GROUP_UNSET_CONTAINER});
  const auto of_device = pick<uint32_t>({VFIO_DEVICE_GET_INFO, VFIO_DEVICE_RESET});
  if (slot_ <= kContainerB) return query(pick({unknown, of_group, of_device}), 32, 0);
  return query(pick({unknown, of_container, slot_ <= kOtherGroup ? of_device : of_group}), 32, 0);
}

Call Generator::config_access(Operation operation) {
  const uint64_t offset = mostly(below(0x60), {0x80, 0xfc, 0xff, 0x100, 0x1000});
  const uint64_t length = mostly(1 + below(8), {0, 0x20, 0x101});
  if (operation == Operation::kPread && one_in(16)) {
    return {.operation = operation, .value = kConfig, .bytes = noise(0x100)};
  }
  return {.operation = operation, .value = kConfig + offset, .bytes = noise(length)};
}

// Mostly turns the function back on after a random write has turned it off.
Call Generator::config_control() {
  const bool power = one_in(2);
  const uint64_t value = power ? mostly(0, {1, 2, 3}) : mostly(PCI_COMMAND_MEMORY, {0, 4, 6});
  return {.operation = Operation::kPwrite,
          .value = kConfig + (power ? kPowerControl : PCI_COMMAND),
          .bytes = {static_cast<std::byte>(value), std::byte{0}}};
}

Call Generator::bar_access(Operation operation) {
  const uint64_t spot = kSpots.at(below(kSpots.size()));
  const uint64_t skip = below(kSpotSize);
  const bool at_end = page_aligned(spot + kSpotSize);
  const uint64_t length = below(kSpotSize + 1 - (at_end ? 0 : skip));
  const uint64_t offset = mostly(spot + skip, {region(0) + (1 << 20), region(1), region(5),
                                               region(6), region(8), region(9), 1ULL << 63});
  return {.operation = operation, .value = offset, .bytes = noise(length)};
}

Call Generator::mmap() {
  const uint64_t index = mostly(2 * below(3), {1, 5, 6, 7, 8, 9});
  const uint64_t skip = mostly(0, {8, 16 << 20});
  const uint64_t length = one_in(2) ? kPageSize
                                    : pick<uint64_t>({0, 0x1001, 64 << 10, (64 << 10) + 1, 1 << 20,
                                                      16 << 20, (16 << 20) + 1});
  return {.operation = Operation::kMmap,
          .value = region(index) + skip,
          .length = length,
          .bytes = noise(4)};
}

}  // namespace devgate::differential
