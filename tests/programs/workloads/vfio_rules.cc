// The vfio-pci policy and the gate's ledger, on the edu device. Run with a quota of 1 MiB.
#include <vector>

#include "tests/programs/workloads/vfio_client.h"

using namespace vfio_client;

namespace {

constexpr const char* kEdu = "0000:00:04.0";
constexpr size_t kQuota = size_t{1} << 20;

int TryMapDma(int container, std::span<char> memory, uint64_t iova,
              uint32_t flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE) {
  vfio_iommu_type1_dma_map map{sizeof(map), flags, reinterpret_cast<uintptr_t>(memory.data()), iova,
                               memory.size()};
  return ioctl(container, VFIO_IOMMU_MAP_DMA, &map);
}

void Refusals() {
  const Device device(kEdu);
  auto reset = Sized<vfio_pci_hot_reset>();
  ExpectErrno(ioctl(device.fd(), VFIO_DEVICE_PCI_HOT_RESET, &reset), ENOSYS, "hot reset");
  ExpectErrno(ioctl(device.group_fd(), VFIO_GROUP_GET_DEVICE_FD, "0000:00:05.0"), ENODEV,
              "another");
  ExpectErrno(open("/dev/vfio/2", O_RDWR), ENOENT, "another group");
  ExpectErrno(ioctl(device.fd(), VFIO_DEVICE_GET_INFO, nullptr), EFAULT, "a null argument");

  const vfio_region_info config = device.Region(VFIO_PCI_CONFIG_REGION_INDEX);
  Expect(device.Read<uint32_t>(config, 0) == 0x11e81234, "wrong PCI ID");
  const uint32_t word = 0;
  for (const uint64_t offset : {0U, 6U, 0x10U, 0x40U}) {
    ExpectErrno(pwrite(device.fd(), &word, 4, static_cast<off_t>(config.offset + offset)), EPERM,
                "a write to config space");
  }
  char byte = 0;
  ExpectErrno(pread(device.fd(), &byte, 1, off_t{VFIO_PCI_ROM_REGION_INDEX} << 40), EPERM, "ROM");
  ExpectErrno(
      pread(device.fd(), Map(kPage).data() + (1L << 46), 1, static_cast<off_t>(config.offset)),
      EFAULT, "a bad buffer");

  vfio_irq_set irqs{sizeof(irqs), VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
                    VFIO_PCI_MSI_IRQ_INDEX, 0, 0xffffffff};
  ExpectErrno(ioctl(device.fd(), VFIO_DEVICE_SET_IRQS, &irqs), EINVAL, "a huge count");
}

void Quota() {
  const auto memory = Map(kQuota);
  for (int round = 0; round < 3; ++round) {  // the last close gives it all back
    const Device device(kEdu);
    const int container = device.container_fd();
    Check(TryMapDma(container, memory.first(kPage), 0), "MAP_DMA");
    ExpectErrno(TryMapDma(container, memory.first(kPage), 0), EEXIST, "an overlap");
    ExpectErrno(TryMapDma(container, memory, kQuota), ENOMEM, "over the quota");
    device.UnmapDma(0, kPage);
    Check(TryMapDma(container, memory, kQuota), "MAP_DMA of the whole quota");
  }
}

void ReadOnlyMemory() {
  const Device device(kEdu);
  const auto memory = Map(kPage, PROT_READ);
  ExpectErrno(TryMapDma(device.container_fd(), memory, 0), EFAULT, "writable DMA");
  Check(TryMapDma(device.container_fd(), memory, 0, VFIO_DMA_MAP_FLAG_READ), "read-only DMA");
}

void HugePages() {
  const Device device(kEdu);
  constexpr size_t kHugePage = size_t{2} << 20;
  // With the name of adopted memory, which must not make the worker take them for small pages.
  const Fd file(memfd_create("devgate-adopted", MFD_HUGETLB), "memfd_create");
  Check(ftruncate(file.get(), 2 * kHugePage), "ftruncate");
  const auto memory = Map(2 * kHugePage, PROT_READ | PROT_WRITE, MAP_SHARED, file.get());
  for (const uint64_t iova : {size_t{0}, kQuota}) {
    Check(TryMapDma(device.container_fd(), memory.subspan(kHugePage - kPage, 2 * kPage), iova),
          "MAP_DMA");
  }
}

// The driver allows one open of a group, so each close must be over before the next call.
void Reopen() {
  for (int round = 0; round < 20; ++round) {
    const Fd container = Open("/dev/vfio/vfio");
    const Fd group = Open(GroupPath(kEdu));
    ExpectErrno(open(GroupPath(kEdu).c_str(), O_RDWR), EBUSY, "a second open");
    const int number = container.get();
    Check(ioctl(group.get(), VFIO_GROUP_SET_CONTAINER, &number), "SET_CONTAINER");
    Check(ioctl(number, VFIO_SET_IOMMU, VFIO_TYPE1_IOMMU), "SET_IOMMU");
    const int device = Check(ioctl(group.get(), VFIO_GROUP_GET_DEVICE_FD, kEdu), "GET_DEVICE_FD");
    Expect(fcntl(device, F_GETFD) == FD_CLOEXEC, "the device descriptor is not close-on-exec");
    ExpectErrno(ioctl(group.get(), VFIO_GROUP_UNSET_CONTAINER), EBUSY, "UNSET_CONTAINER in use");
    close(device);
    Check(ioctl(group.get(), VFIO_GROUP_UNSET_CONTAINER), "UNSET_CONTAINER");
  }
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"huge-pages", HugePages},
                      {"quota", Quota},
                      {"read-only-memory", ReadOnlyMemory},
                      {"refusals", Refusals},
                      {"reopen", Reopen}});
}
