// Any function on vfio-pci, TPUs included. What its BARs do is unknown, so no case touches one.
#include <fmt/core.h>
#include <linux/vfio.h>

#include "drivers/selftest/suite.h"

namespace devgate::drivers::vfio {
namespace {

using namespace selftest;

constexpr const char* kContainer = "container";
constexpr const char* kGroup = "group";
constexpr const char* kDevice = "device";

Outcome<> open_function(Fixture& fixture) {
  TRY(fixture.open(kContainer));
  TRY(fixture.open(kGroup));
  TRY(fixture.call(kGroup, VFIO_GROUP_SET_CONTAINER, fixture.file(kContainer).number()));
  TRY(fixture.call_with_value(kContainer, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU));
  std::string name = fixture.device().pci_address + '\0';
  auto file =
      fixture.file(kGroup).open_by_ioctl(VFIO_GROUP_GET_DEVICE_FD, writable_text_bytes(name));
  fixture.keep(kDevice, TRY(check(std::move(file), "VFIO_GROUP_GET_DEVICE_FD")));
  return {};
}

CaseResult query_device(Fixture& fixture) {
  const auto info = TRY(fixture.call(kDevice, VFIO_DEVICE_GET_INFO,
                                     vfio_device_info{.argsz = sizeof(vfio_device_info)}));
  if ((info.flags & VFIO_DEVICE_FLAGS_PCI) == 0) return failed("the device is not a PCI function");
  return fmt::format("a PCI function that {} be reset",
                     (info.flags & VFIO_DEVICE_FLAGS_RESET) != 0 ? "can" : "cannot");
}

CaseResult read_ids(Fixture& fixture) {
  std::array<uint16_t, 2> ids{};
  const auto config = TRY(memory_at(fixture, {"config", 0, sizeof(ids)}));
  TRY(check(config->read(bytes_of(ids)), "reading its configuration"));
  return fixture.compare_ids(ids[0], ids[1]);
}

CaseResult map_page(Fixture& fixture) {
  constexpr uint64_t kAddress = 0x10'0000;
  // The kernel's struct ends in a flexible array, which C++ cannot pass on.
  struct Unmap {
    uint32_t argsz = sizeof(vfio_iommu_type1_dma_unmap);
    uint32_t flags = 0;
    uint64_t iova = kAddress;
    uint64_t size = kPageSize;
  };
  const client::Buffer page =
      TRY(check(fixture.file(kContainer).allocate(kPageSize), "a DMA buffer"));
  TRY(fixture.call(
      kContainer, VFIO_IOMMU_MAP_DMA,
      vfio_iommu_type1_dma_map{.argsz = sizeof(vfio_iommu_type1_dma_map),
                               .flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
                               .vaddr = page.dma_address(),
                               .iova = kAddress,
                               .size = kPageSize}));
  const uint64_t unmapped = TRY(fixture.call(kContainer, VFIO_IOMMU_UNMAP_DMA, Unmap{})).size;
  if (unmapped != kPageSize) return failed(fmt::format("{} bytes were unmapped", unmapped));
  return "mapped and unmapped a page";
}

// A write at a guessed offset could hit a register.
FoundMemory unknown_memory(Fixture& /*fixture*/) { return skipped(kNoKnownMemory); }

}  // namespace

std::vector<Suite> self_tests() {
  return {{"vfio-pci",
           &open_function,
           {{"device-info", &query_device}, {"identity", &read_ids}, {"dma-mapping", &map_page}},
           {{"hot-reset-query", {"VFIO_DEVICE_GET_PCI_HOT_RESET_INFO"}},
            {"unknown-iommu", {"VFIO_SET_IOMMU", "value=0xffff"}},
            {"vendor-id-write", {"write", "region=config", "offset=0", "length=2"}}},
           &unknown_memory,
           true}};
}

}  // namespace devgate::drivers::vfio
