// What tests/programs/differential cannot compare with a kernel: DMA, the journal, faults and
// limits.
#include "drivers/tpu/model/model.h"

#include <linux/pci_regs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <memory>
#include <thread>

#include "drivers/tpu/model/model_registers.h"
#include "drivers/vfio/vfio_abi.h"
#include "policy/base/cast.h"
#include "proxy/os/mapping.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/backend/backends.h"
#include "tests/unit/support/catch.h"

namespace devgate::drivers::tpu {
namespace {

using namespace std::chrono_literals;

constexpr const char* kAddress = "0000:00:09.0";
constexpr uint64_t kBar2 = 2ULL << 40;
constexpr uint64_t kConfig = 7ULL << 40;
constexpr uint64_t kPowerControl = 0x44;
constexpr uint32_t kDeviceReads = VFIO_DMA_MAP_FLAG_READ;
constexpr uint32_t kDeviceWrites = VFIO_DMA_MAP_FLAG_WRITE;

template <class T>
int error_of(const SysResult<T>& result) {
  return result ? 0 : result.error().value;
}

template <class T>
int call(DriverFile& file, uint32_t request, T argument) {
  return error_of(file.ioctl(request, address_of(&argument)));
}

ModelHost& host() {
  static const auto the_host = backend::make_model_host();
  return *the_host;
}

struct Ram {
  os::Mapping mapping = os::Mapping::anonymous(2 * kPageSize, kReadWrite).value();

  uint64_t page(uint64_t index) const { return mapping.address() + (index * kPageSize); }
  uint64_t& word(uint64_t offset) const { return *pointer_to<uint64_t>(page(0) + offset); }
};

// A model with its device open and mastering the bus. Calls return 0 or the errno.
struct Tpu {
  // It joins the container of `neighbour`, or else has its own.
  explicit Tpu(ModelFaults faults = {}, const Tpu* neighbour = nullptr)
      : model(make_vfio_model(0x63, host(), {kAddress, faults})),
        container(neighbour ? neighbour->container : open("/dev/vfio/vfio")),
        group(open("/dev/vfio/7")) {
    REQUIRE(call(*group, VFIO_GROUP_SET_CONTAINER, container->number()) == 0);
    if (neighbour == nullptr) REQUIRE(container->ioctl(VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU));
    open_device();
    journal = std::make_unique<os::Mapping>(mmap(0));
  }

  std::unique_ptr<DriverFile> open(const char* node) const {
    return model->open(node, kReadWrite).value();
  }

  void open_device() {
    const auto number = group->ioctl(VFIO_GROUP_GET_DEVICE_FD, address_of(kAddress)).value();
    device = group->take_descriptor(static_cast<int>(number)).value();
    store<uint16_t>(kConfig + PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
  }

  os::Mapping mmap(uint64_t offset) const {
    const Pages pages = device->pages({offset, offset + kPageSize}, kReadWrite).value().at(0);
    return os::Mapping::shared(pages.descriptor, pages.file_offset, kPageSize, kReadWrite).value();
  }

  template <class T = uint64_t>
  void store(uint64_t offset, std::type_identity_t<T> value) const {
    device->pwrite(offset, bytes_of(value)).value();
  }

  uint64_t load(uint64_t offset) const {
    uint64_t value = 0;
    device->pread(offset, bytes_of(value)).value();
    return value;
  }

  uint64_t logged(uint64_t offset) const {
    return std::atomic_ref(*pointer_to<uint64_t>(journal->address() + offset)).load();
  }

  int map(uint64_t vaddr, uint64_t iova, uint32_t flags = kDeviceReads | kDeviceWrites) const {
    return call(*container, VFIO_IOMMU_MAP_DMA,
                vfio_iommu_type1_dma_map{32, flags, vaddr, iova, kPageSize});
  }

  int unmap(uint64_t iova, uint32_t flags = 0) const {
    return call(*container, VFIO_IOMMU_UNMAP_DMA, vfio::DmaUnmap{24, flags, iova, kPageSize});
  }

  int bind(uint32_t vector, const os::UniqueFd& eventfd) const {
    constexpr uint32_t kFlags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
    return call(*device, VFIO_DEVICE_SET_IRQS,
                std::array<uint32_t, 6>{24, kFlags, VFIO_PCI_MSIX_IRQ_INDEX, vector, 1,
                                        static_cast<uint32_t>(eventfd.get())});
  }

  // Runs one transfer, to or from the start of on-chip memory, and returns its status.
  uint64_t transfer(uint64_t direction, uint64_t iova, uint64_t length, uint64_t source = 0) const {
    store(kBar2 + dma::kDirection, direction);
    store(kBar2 + dma::kDeviceAddress, iova);
    store(kBar2 + dma::kLength, length);
    store(kBar2 + dma::kInterruptSource, source);
    const uint64_t sequence = load(kBar2 + dma::kDoorbell) + 1;
    store(kBar2 + dma::kDoorbell, sequence);
    const auto deadline = std::chrono::steady_clock::now() + 10s;
    while (load(kBar2 + dma::kCompletion) != sequence) {
      if (std::chrono::steady_clock::now() > deadline) return ETIMEDOUT;
      std::this_thread::sleep_for(50us);
    }
    return load(kBar2 + dma::kStatus);
  }

  std::unique_ptr<Backend> model;
  std::shared_ptr<DriverFile> container;
  std::unique_ptr<DriverFile> group;
  std::unique_ptr<DriverFile> device;
  std::unique_ptr<os::Mapping> journal;
};

TEST_CASE("VFIO model: DMA follows the container's mappings and then interrupts", "[vfio]") {
  const Ram ram;
  const Tpu tpu;
  const os::UniqueFd eventfd = os::make_eventfd().value();
  REQUIRE(tpu.bind(63, eventfd) == 0);
  REQUIRE(tpu.map(ram.page(1), 0x1000) == 0);
  REQUIRE(tpu.map(ram.page(0), 0x2000) == 0);
  ram.word(0x1ff8) = 11;
  ram.word(0) = 22;

  CHECK(tpu.transfer(dma::kToChip, 0x1ff8, 16, dma::msix_source(63)) == 0);
  CHECK(tpu.load(kBar2 + dma::kChipMemory) == 11);
  CHECK(tpu.load(kBar2 + dma::kChipMemory + 8) == 22);
  CHECK(os::take_count(eventfd.get()) == 1);

  *pointer_to<uint64_t>(tpu.mmap(kBar2 + dma::kChipMemory).address()) = 33;
  CHECK(tpu.transfer(dma::kFromChip, 0x2100, 8, dma::msix_source(62)) == 0);
  CHECK(ram.word(0x100) == 33);
  CHECK(tpu.transfer(dma::kToChip, 0x1000, 8, dma::msix_source(64)) == EINVAL);
  CHECK(os::take_count(eventfd.get()) == 0);
}

TEST_CASE("VFIO model: the IOMMU stops what a mapping does not allow", "[vfio]") {
  const Ram ram;
  const Tpu tpu;
  REQUIRE(tpu.map(ram.page(0), 0, kDeviceWrites) == 0);
  REQUIRE(tpu.map(ram.page(1), 0x1000, kDeviceReads) == 0);
  tpu.store(kBar2 + dma::kChipMemory, 44);
  CHECK(tpu.transfer(dma::kFromChip, 0xff8, 16) == EFAULT);
  CHECK(ram.word(0xff8) == 0);
  CHECK(tpu.transfer(dma::kFromChip, 0xff8, 8) == 0);
  CHECK(ram.word(0xff8) == 44);
  CHECK(tpu.transfer(dma::kToChip, 0, 8) == EFAULT);
  CHECK(tpu.transfer(dma::kToChip, 0x1ff8, 16) == EFAULT);

  REQUIRE(tpu.unmap(0x1000, VFIO_DMA_UNMAP_FLAG_VADDR) == 0);
  CHECK(tpu.transfer(dma::kToChip, 0x1000, 8) == 0);
  REQUIRE(tpu.unmap(0x1000) == 0);
  CHECK(tpu.transfer(dma::kToChip, 0x1000, 8) == EFAULT);
}

TEST_CASE("VFIO model: without bus mastering there is no DMA and no interrupt", "[vfio]") {
  const Ram ram;
  const Tpu tpu;
  const os::UniqueFd eventfd = os::make_eventfd().value();
  REQUIRE(tpu.bind(0, eventfd) == 0);
  REQUIRE(tpu.map(ram.page(0), 0) == 0);
  tpu.store<uint16_t>(kConfig + PCI_COMMAND, PCI_COMMAND_MEMORY);
  CHECK(tpu.transfer(dma::kToChip, 0, 8, dma::msix_source(0)) == EIO);
  CHECK(os::take_count(eventfd.get()) == 0);
}

TEST_CASE("VFIO model: IOVAs are shared within a container and no further", "[vfio]") {
  const Ram ram;
  const Tpu first;
  REQUIRE(first.map(ram.page(0), 0) == 0);
  const Tpu second({}, &first);
  const Tpu stranger;
  CHECK(second.transfer(dma::kToChip, 0, 8) == 0);
  CHECK(second.logged(journal::kMappedPages) == 1);
  CHECK(stranger.transfer(dma::kToChip, 0, 8) == EFAULT);
  CHECK(stranger.logged(journal::kMappedPages) == 0);
}

TEST_CASE("VFIO model: mappings and memory outlast a reset and the container's file", "[vfio]") {
  const Ram ram;
  Tpu tpu;
  REQUIRE(tpu.map(ram.page(0), 0) == 0);
  tpu.store(kBar2 + dma::kChipMemory, 55);
  tpu.container.reset();
  CHECK(tpu.device->ioctl(VFIO_DEVICE_RESET, 0));
  tpu.device.reset();
  CHECK(tpu.logged(journal::kResetCount) == 2);
  tpu.open_device();
  CHECK(tpu.transfer(dma::kFromChip, 0, 8) == 0);
  CHECK(ram.word(0) == 55);

  tpu.group.reset();
  CHECK(tpu.logged(journal::kMappedPages) == 1);
  tpu.device.reset();
  CHECK(tpu.logged(journal::kMappedPages) == 0);
}

TEST_CASE("VFIO model: the engine ignores a ring made while the device was closed", "[vfio]") {
  Tpu tpu;
  const os::Mapping registers = tpu.mmap(kBar2);
  tpu.device.reset();
  std::atomic_ref(*pointer_to<uint64_t>(registers.address() + dma::kDoorbell)).store(7);
  std::this_thread::sleep_for(10ms);
  tpu.open_device();
  CHECK(tpu.load(kBar2 + dma::kCompletion) == 0);
}

TEST_CASE("VFIO model: the journal counts ioctls on all three files and harm", "[vfio]") {
  const Tpu tpu;
  const Tpu neighbour({}, &tpu);
  const uint64_t before = tpu.logged(journal::kIoctlCount);
  const uint64_t neighbour_before = neighbour.logged(journal::kIoctlCount);
  for (DriverFile* file : {tpu.container.get(), tpu.group.get(), tpu.device.get()}) {
    CHECK(error_of(file->ioctl(0x1234, 0)) == ENOTTY);
  }
  CHECK(tpu.logged(journal::kIoctlCount) == before + 3);
  CHECK(neighbour.logged(journal::kIoctlCount) == neighbour_before + 1);
  CHECK(tpu.logged(journal::kLastRequest) == 0x1234);

  tpu.store<uint16_t>(kConfig + kPowerControl, 0);
  CHECK(tpu.logged(journal::kHarmCount) == 0);
  tpu.store<uint16_t>(kConfig + kPowerControl, 3);
  CHECK(tpu.logged(journal::kHarmCount) == 1);
  CHECK(call(*tpu.device, VFIO_DEVICE_PCI_HOT_RESET, vfio::HotReset{16, 0, 1}) == ENODEV);
  CHECK(tpu.logged(journal::kHarmCount) == 2);
}

TEST_CASE("VFIO model: a container holds 65535 mappings", "[vfio]") {
  const Ram ram;
  const Tpu tpu;
  uint64_t pages = 0;
  while (pages < 70'000 && tpu.map(ram.page(0), pages * kPageSize) == 0) ++pages;
  CHECK(pages == 65535);
  CHECK(tpu.map(ram.page(0), pages * kPageSize) == ENOSPC);
}

TEST_CASE("VFIO model: a failing reset fails the ioctl and not the close", "[vfio]") {
  Tpu tpu({.reset_fails = true});
  CHECK(error_of(tpu.device->ioctl(VFIO_DEVICE_RESET, 0)) == EIO);
  tpu.device.reset();
  CHECK(tpu.logged(journal::kResetCount) == 2);
  CHECK(tpu.group->ioctl(VFIO_GROUP_UNSET_CONTAINER, 0));
}

// Runs in a process of its own, since the reset never ends.
// NOLINTNEXTLINE(bugprone-exception-escape): an exception should end that process
[[noreturn]] void use_the_neighbour_of_a_hung_device(bool by_close) noexcept {
  ::alarm(60);
  const Ram ram;
  Tpu hung({.reset_milliseconds = 3'600'000});
  Tpu neighbour({}, &hung);
  std::thread([&] {
    if (by_close) {
      hung.device.reset();
    } else {
      std::ignore = hung.device->ioctl(VFIO_DEVICE_RESET, 0);
    }
  }).detach();
  while (hung.logged(journal::kResetCount) == 0) std::this_thread::sleep_for(1ms);

  const bool worked = neighbour.map(ram.page(0), 0) == 0 &&
                      neighbour.transfer(dma::kToChip, 0, 8) == 0 &&
                      neighbour.device->ioctl(VFIO_DEVICE_RESET, 0);
  neighbour.device.reset();
  neighbour.group.reset();
  ::_exit(worked ? 0 : 1);
}

TEST_CASE("VFIO model: a reset holds up no other device of its container", "[vfio]") {
  for (const bool by_close : {false, true}) {
    const pid_t child = ::fork();
    if (child == 0) use_the_neighbour_of_a_hung_device(by_close);
    int status = -1;
    REQUIRE(::waitpid(child, &status, 0) == child);
    CHECK(status == 0);
  }
}

}  // namespace
}  // namespace devgate::drivers::tpu
