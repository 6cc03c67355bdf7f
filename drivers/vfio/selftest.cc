// Any function on vfio-pci, TPUs included. What its BARs do is unknown, so no case touches one.
#include <fmt/core.h>
#include <linux/vfio.h>

#include "drivers/selftest/suite.h"

namespace devgate::vfio {
namespace {

using namespace selftest;

constexpr const char* kContainer = "container";
constexpr const char* kGroup = "group";
constexpr const char* kDevice = "device";

Outcome<> open_function(Bench& bench) {
  TRY(bench.open(kContainer));
  TRY(bench.open(kGroup));
  TRY(bench.call(kGroup, VFIO_GROUP_SET_CONTAINER, bench.file(kContainer).number()));
  TRY(bench.call_with_value(kContainer, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU));
  std::string name = bench.device().pci_address + '\0';
  auto file = bench.file(kGroup).open_by_ioctl(VFIO_GROUP_GET_DEVICE_FD, writable_text_bytes(name));
  bench.keep(kDevice, TRY(check(std::move(file), "VFIO_GROUP_GET_DEVICE_FD")));
  return {};
}

Finding query_device(Bench& bench) {
  const auto info = TRY(bench.call(kDevice, VFIO_DEVICE_GET_INFO,
                                   vfio_device_info{.argsz = sizeof(vfio_device_info)}));
  if ((info.flags & VFIO_DEVICE_FLAGS_PCI) == 0) return failed("the device is not a PCI function");
  return fmt::format("a PCI function that {} be reset",
                     (info.flags & VFIO_DEVICE_FLAGS_RESET) != 0 ? "can" : "cannot");
}

Finding read_ids(Bench& bench) {
  std::array<uint16_t, 2> ids{};
  const auto config = TRY(memory_at(bench, {"config", 0, sizeof(ids)}));
  TRY(check(config->read(bytes_of(ids)), "reading its configuration"));
  return bench.compare_ids(ids[0], ids[1]);
}

Finding map_page(Bench& bench) {
  constexpr uint64_t kAddress = 0x10'0000;
  // The kernel's struct ends in a flexible array, which C++ cannot pass on.
  struct Unmap {
    uint32_t argsz = sizeof(vfio_iommu_type1_dma_unmap);
    uint32_t flags = 0;
    uint64_t iova = kAddress;
    uint64_t size = kPageSize;
  };
  const client::Buffer page =
      TRY(check(bench.file(kContainer).allocate(kPageSize), "a DMA buffer"));
  TRY(bench.call(kContainer, VFIO_IOMMU_MAP_DMA,
                 vfio_iommu_type1_dma_map{.argsz = sizeof(vfio_iommu_type1_dma_map),
                                          .flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
                                          .vaddr = page.dma_address(),
                                          .iova = kAddress,
                                          .size = kPageSize}));
  const uint64_t unmapped = TRY(bench.call(kContainer, VFIO_IOMMU_UNMAP_DMA, Unmap{})).size;
  if (unmapped != kPageSize) return failed(fmt::format("{} bytes were unmapped", unmapped));
  return "mapped and unmapped a page";
}

// A write at a guessed offset could hit a register.
FoundMemory unknown_memory(Bench& /*bench*/) { return skipped(kNoKnownMemory); }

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

}  // namespace devgate::vfio
