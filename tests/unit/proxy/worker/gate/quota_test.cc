// DMA, quotas and ownership: what the gate remembers between requests.
#include <array>

#include "drivers/tpu/common/gasket_abi.h"
#include "proxy/worker/gate/open_file.h"
#include "tests/unit/support/gate_rig.h"

namespace devgate::test {
namespace {

// Room for four pages in three mappings.
struct DmaRig : VfioRig {
  DmaRig() : VfioRig("vfio-pci.quota = { pinned_bytes = '16 KiB', mappings = 3 }") {}

  gate::Outcome map(uint64_t iova, uint64_t size, uint64_t host = kRam, uint32_t flags = 3) {
    return call(container, VFIO_IOMMU_MAP_DMA,
                vfio_iommu_type1_dma_map{32, flags, host, iova, size});
  }
  // The driver reports the bytes that it removed.
  gate::Outcome unmap(uint64_t iova, uint64_t size, uint64_t removed, uint32_t flags = 0) {
    driver.on_next<std::array<uint64_t, 3>>([=](auto& words) { words[2] = removed; });
    return call(container, VFIO_IOMMU_UNMAP_DMA,
                std::array<uint64_t, 3>{24 | uint64_t{flags} << 32, iova, size});
  }
  // The bytes charged, as a refusal tells them.
  std::string usage() { return detail_of(map(0, 0x5000)); }
};

struct TpuRig : Rig {
  TpuRig() : Rig(shipped("gasket.quota.pinned_bytes = '16 KiB'"), "tpu-v4") {
    grant("tpu0", {{"/dev/accel0", 0}});
    grant("tpu1", {{"/dev/accel1", 0}});
  }

  gate::Outcome map(int accel, uint64_t at, uint64_t size) {
    return call(accel, drivers::tpu::GASKET_IOCTL_MAP_BUFFER,
                drivers::tpu::gasket_page_table_ioctl{0, size, kRam, at});
  }
  gate::Outcome unmap(int accel, uint64_t at, uint64_t size) {
    return call(accel, drivers::tpu::GASKET_IOCTL_UNMAP_BUFFER,
                drivers::tpu::gasket_page_table_ioctl{0, size, kRam, at});
  }
  gate::Outcome reset(int accel) { return ioctl(accel, drivers::tpu::GASKET_IOCTL_RESET, 1); }
};

TEST_CASE("DMA: the driver gets the worker's address and no more rights than asked", "[dma]") {
  DmaRig rig;
  vfio_iommu_type1_dma_map seen{};
  rig.driver.capture_next(seen);
  CHECK(verdict(rig.map(0x8000, 0x1000, kRam + 0x3000, VFIO_DMA_MAP_FLAG_READ)) == "ok");
  CHECK(seen.vaddr == 0x77'0000'3000);
  CHECK(seen.iova == 0x8000);
  CHECK(seen.size == 0x1000);
  CHECK(verdict(rig.map(0x9000, 0x1000, kRam, VFIO_DMA_MAP_FLAG_WRITE)) == "ok");
  CHECK(rig.caller.shared == std::vector{kRead, kReadWrite});
  CHECK(rig.caller.bytes_written == 0);
}

TEST_CASE("DMA: a bad range is refused and costs nothing", "[dma]") {
  DmaRig rig;
  constexpr uint64_t kLastPage = ~uint64_t{0xfff};
  CHECK(verdict(rig.map(0, 0)) == "gate.malformed EINVAL");
  CHECK(verdict(rig.map(0, 0x1001)) == "gate.malformed EINVAL");
  CHECK(verdict(rig.map(1, 0x1000)) == "gate.malformed EINVAL");
  CHECK(verdict(rig.map(0, 0x1000, kRam + 8)) == "gate.malformed EINVAL");
  CHECK(verdict(rig.map(kLastPage, 0x2000)) == "gate.malformed EINVAL");
  CHECK(verdict(rig.map(0, 0x2000, kLastPage)) == "gate.bad-address EFAULT");
  CHECK(verdict(rig.map(0, 0x1000, 0x1000)) == "gate.bad-address EFAULT");
  CHECK(verdict(rig.map(0, 0x1000, kRam, 4)) == "map-flags EINVAL");
  CHECK(rig.usage() == "wanted=20480 used=0 limit=16384");
}

TEST_CASE("DMA: pinned bytes run out and come back on unmap", "[dma]") {
  DmaRig rig;
  CHECK(verdict(rig.map(0, 0x3000)) == "ok");
  CHECK(verdict(rig.map(0x3000, 0x2000)) == "quota.pinned-bytes ENOMEM");
  CHECK(rig.caller.shared.size() == 1);
  CHECK(verdict(rig.map(0x3000, 0x1000)) == "ok");
  CHECK(verdict(rig.unmap(0, 0x3000, 0x3000)) == "ok");
  CHECK(rig.caller.pins() == 1);
  CHECK(rig.usage() == "wanted=20480 used=4096 limit=16384");
}

TEST_CASE("DMA: mappings run out and come back when all are unmapped", "[dma]") {
  DmaRig rig;
  for (const uint64_t iova : {0x0U, 0x1000U, 0x2000U})
    CHECK(verdict(rig.map(iova, 0x1000)) == "ok");
  CHECK(verdict(rig.map(0x3000, 0x1000)) == "quota.mappings ENOSPC");
  CHECK(rig.usage() == "wanted=20480 used=12288 limit=16384");
  CHECK(verdict(rig.unmap(0, 0, 0x3000, VFIO_DMA_UNMAP_FLAG_ALL)) == "ok");
  CHECK(rig.caller.pins() == 0);
  CHECK(verdict(rig.map(0, 0x4000)) == "ok");
}

TEST_CASE("DMA: unmapping does not give back the IOMMU's page tables", "[dma]") {
  DmaRig rig;
  constexpr uint64_t kBlock = 2 << 20;
  constexpr uint64_t kLimit = 65536;
  gate::DmaSpace space(nullptr);
  CHECK(space.take_page_tables({0, kLimit * kBlock}, 0).has_value());
  CHECK(space.take_page_tables({kBlock, 2 * kBlock}, 0).has_value());
  const Extent one_more{kLimit * kBlock - 0x1000, kLimit * kBlock + 0x1000};
  CHECK(space.take_page_tables(one_more, 0).error().rule.id == "gate.scattered-dma");
  CHECK(space.take_page_tables(one_more, kLimit * kBlock).has_value());

  CHECK(verdict(rig.map(0, 0x1000)) == "ok");
  gate::DmaSpace& in_use = *rig.caller.files.at(rig.container)->dma();
  CHECK(in_use.take_page_tables({kBlock, kLimit * kBlock}, 0).has_value());
  CHECK(verdict(rig.unmap(0, 0x1000, 0x1000)) == "ok");
  CHECK(verdict(rig.map(kLimit * kBlock, 0x1000)) == "gate.scattered-dma ENOMEM");
  CHECK(verdict(rig.map(0, 0x4000)) == "ok");
}

TEST_CASE("DMA: the charge follows what the driver did", "[dma]") {
  DmaRig rig;
  rig.driver.fail_next(EEXIST);
  CHECK(verdict(rig.map(0, 0x4000)) == "driver EEXIST");
  CHECK(rig.caller.pins() == 0);
  CHECK(verdict(rig.map(0, 0x2000)) == "ok");
  CHECK(verdict(rig.map(0x2000, 0x2000)) == "ok");

  rig.driver.fail_next(EINVAL);
  CHECK(verdict(rig.call(rig.container, VFIO_IOMMU_UNMAP_DMA,
                         std::array<uint64_t, 3>{24, 0, 0x4000})) == "driver EINVAL");
  // TYPE1 removes nothing if the range starts inside a mapping, and all of one that it starts at.
  CHECK(verdict(rig.unmap(0x1000, 0x3000, 0)) == "ok");
  CHECK(rig.usage() == "wanted=20480 used=16384 limit=16384");
  CHECK(verdict(rig.unmap(0, 0x1000, 0x2000)) == "ok");
  CHECK(rig.usage() == "wanted=20480 used=8192 limit=16384");
}

TEST_CASE("DMA: detaching the last group releases the mappings", "[dma]") {
  DmaRig rig;
  rig.grant("0000:00:05.0", {{"/dev/vfio/8", 2}});
  const int second = rig.open("/dev/vfio/8");
  CHECK(verdict(rig.call(second, VFIO_GROUP_SET_CONTAINER, rig.container)) == "ok");
  CHECK(verdict(rig.map(0, 0x4000)) == "ok");
  CHECK(verdict(rig.ioctl(second, VFIO_GROUP_UNSET_CONTAINER)) == "ok");
  rig.driver.fail_next(EBUSY);
  CHECK(verdict(rig.ioctl(rig.group, VFIO_GROUP_UNSET_CONTAINER)) == "driver EBUSY");
  CHECK(rig.caller.pins() == 1);
  CHECK(verdict(rig.ioctl(rig.group, VFIO_GROUP_UNSET_CONTAINER)) == "ok");
  CHECK(rig.caller.pins() == 0);
  CHECK(rig.usage() == "wanted=20480 used=0 limit=16384");
}

TEST_CASE("DMA: mappings outlive the container and the group while the device is open", "[dma]") {
  DmaRig rig;
  CHECK(verdict(rig.map(0x7000, 0x4000)) == "ok");
  const int device = rig.open_device();
  rig.close(rig.container);
  rig.close(rig.group);
  rig.container = rig.open("/dev/vfio/vfio");
  CHECK(rig.usage() == "wanted=20480 used=16384 limit=16384");

  std::array<uint64_t, 3> undone{};
  rig.driver.capture_next(undone);
  rig.close(device);
  CHECK(rig.driver.calls == Lines{"open /dev/vfio/vfio", "500 ioctl 0x3b72"});
  CHECK(undone == std::array<uint64_t, 3>{24, 0x7000, 0x4000});
  CHECK(rig.usage() == "wanted=20480 used=0 limit=16384");
  CHECK(rig.driver.open_files == 1);
}

TEST_CASE("DMA: unmapping by the page refunds those pages and refuses a hole", "[dma]") {
  TpuRig rig;
  const int accel = rig.open("/dev/accel0");
  CHECK(verdict(rig.map(accel, 0, 0x4000)) == "ok");
  drivers::tpu::gasket_page_table_ioctl seen{.host_address = 1};
  rig.driver.capture_next(seen);
  CHECK(verdict(rig.unmap(accel, 0x1000, 0x1000)) == "ok");
  CHECK(seen.host_address == 0);
  CHECK(verdict(rig.unmap(accel, 0, 0x4000)) == "gate.not-mapped ENOENT");
  CHECK(detail_of(rig.map(accel, 0x8000, 0x2000)) == "wanted=8192 used=12288 limit=16384");
  CHECK(verdict(rig.unmap(accel, 0x2000, 0x2000)) == "ok");
  CHECK(rig.caller.pins() == 1);
  CHECK(verdict(rig.unmap(accel, 0, 0x1000)) == "ok");
  CHECK(rig.caller.pins() == 0);
}

TEST_CASE("DMA: devices share one quota and a reset frees only its own device's part", "[dma]") {
  TpuRig rig;
  const int first = rig.open("/dev/accel0");
  const int second = rig.open("/dev/accel1");
  CHECK(verdict(rig.map(first, 0, 0x3000)) == "ok");
  CHECK(verdict(rig.map(second, 0, 0x1000)) == "ok");
  rig.driver.fail_next(ETIMEDOUT);
  CHECK(verdict(rig.reset(first)) == "driver ETIMEDOUT");
  CHECK(verdict(rig.map(second, 0x1000, 0x1000)) == "quota.pinned-bytes ENOMEM");
  CHECK(verdict(rig.reset(first)) == "ok");
  CHECK(detail_of(rig.map(first, 0, 0x4000)) == "wanted=16384 used=4096 limit=16384");
}

TEST_CASE("DMA: a device's mappings go with its last writer", "[dma]") {
  TpuRig rig;
  const int first = rig.open("/dev/accel0");
  const int second = rig.open("/dev/accel0");
  rig.open("/dev/accel0", kRead);
  CHECK(verdict(rig.map(first, 0, 0x4000)) == "ok");
  rig.driver.calls.clear();
  rig.close(first);
  CHECK(rig.caller.pins() == 1);
  rig.close(second);
  CHECK(rig.caller.pins() == 0);
  CHECK(rig.driver.calls == Lines{"500 ioctl 0x4020dc09"});
  CHECK(rig.driver.open_files == 1);
}

TEST_CASE("Gate: opening a TPU's VFIO device counts as the reset that it is", "[gate]") {
  VfioRig rig("", "tpu-v5e");
  const int device = rig.open_device();
  int resets = 0;
  while (resets < 20'000 && rig.ioctl(device, VFIO_DEVICE_RESET)) ++resets;
  CHECK(resets == 9999);
  rig.close(device);
  CHECK(verdict(rig.try_open_device()) == "resets EBUSY");
}

TEST_CASE("Gate: one process owns a device until its last close", "[gate]") {
  TpuRig rig;
  const int owned = rig.open("/dev/accel0");
  CHECK(verdict(rig.reset(rig.open("/dev/accel0", kRead))) == "gate.owner EPERM");
  rig.caller.pid = 42;
  CHECK(verdict(rig.try_open("/dev/accel0")) == "gate.owner EPERM");
  CHECK(verdict(rig.try_open("/dev/accel0", kRead)) == "ok");
  CHECK(verdict(rig.try_open("/dev/accel1")) == "ok");
  CHECK(detail_of(rig.reset(owned)) == "pid=42");
  CHECK(verdict(rig.ioctl(owned, 0x1234)) == "gate.unknown-ioctl EINVAL");
  rig.close(owned);
  CHECK(verdict(rig.reset(rig.open("/dev/accel0"))) == "ok");
}

TEST_CASE("Gate: only a granted node can be opened", "[gate]") {
  VfioRig rig;
  CHECK(verdict(rig.try_open("/dev/vfio/8")) == "gate.not-granted ENOENT");
  CHECK(verdict(rig.try_open("/dev/vfio/../vfio/7")) == "gate.not-granted ENOENT");
  CHECK(verdict(rig.try_open("/dev/vfio/7", {})) == "gate.malformed EINVAL");
}

TEST_CASE("Gate: descriptors run out and come back on close or failure", "[gate]") {
  VfioRig rig("vfio-pci.quota.descriptors = 3");
  rig.driver.open_error = EBUSY;
  CHECK(verdict(rig.try_open("/dev/vfio/7")) == "driver EBUSY");
  rig.driver.open_error = 0;
  rig.driver.fail_next(EINVAL);
  CHECK(verdict(rig.call(rig.group, VFIO_GROUP_GET_DEVICE_FD, "0000:00:04.0")) == "driver EINVAL");

  const int device = rig.open_device();
  CHECK(verdict(rig.try_open("/dev/vfio/vfio")) == "quota.descriptors EMFILE");
  CHECK(verdict(rig.try_open_device()) == "quota.descriptors EMFILE");
  CHECK(verdict(rig.submit(gate::AllocateRequest{rig.file(device), 0})) ==
        "quota.descriptors EMFILE");
  rig.close(device);
  CHECK(verdict(rig.try_open("/dev/vfio/vfio")) == "ok");
}

TEST_CASE("Gate: buffers that the worker keeps have a quota of their own", "[gate]") {
  DmaRig rig;
  const auto allocate = [&](uint64_t bytes) {
    return verdict(rig.submit(gate::AllocateRequest{rig.file(rig.container), bytes}));
  };
  CHECK(allocate(1) == "gate.malformed EINVAL");
  CHECK(allocate(0x4000) == "ok");
  CHECK(allocate(0x1000) == "quota.pinned-bytes ENOMEM");
  CHECK(verdict(rig.map(0, 0x4000)) == "ok");
  rig.caller.allowances.clear();
  for (int i = 0; i < 3; ++i) CHECK(allocate(0x1000) == "ok");
  CHECK(allocate(0x1000) == "quota.mappings ENOSPC");
}

}  // namespace
}  // namespace devgate::test
