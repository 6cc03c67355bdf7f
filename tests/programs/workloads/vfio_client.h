// The usual steps of a user-space VFIO driver, for the test workloads. It uses only the kernel's
// interface, so a workload behaves the same with or without a proxy. Failures throw.
#pragma once

#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>

#include "tests/programs/workloads/workload.h"

namespace vfio_client {

using namespace workload;

// Returns a zeroed ioctl argument with its argsz set.
template <typename Argument>
Argument Sized() {
  Argument argument{};
  argument.argsz = sizeof(argument);
  return argument;
}

// Returns the group node of a PCI address such as 0000:00:04.0.
inline std::string GroupPath(const std::string& address) {
  const std::string link = "/sys/bus/pci/devices/" + address + "/iommu_group";
  std::error_code error;
  const std::filesystem::path group = std::filesystem::read_symlink(link, error);
  if (error) throw std::system_error(error, "readlink " + link);
  return "/dev/vfio/" + group.filename().string();
}

// A PCI device in a container of its own.
class Device {
 public:
  explicit Device(const std::string& address)
      : container_(Open("/dev/vfio/vfio")),
        group_(Open(GroupPath(address))),
        device_(AttachGroupAndOpenDevice(address)) {}

  [[nodiscard]] int container_fd() const { return container_.get(); }
  [[nodiscard]] int group_fd() const { return group_.get(); }
  [[nodiscard]] int fd() const { return device_.get(); }

  [[nodiscard]] vfio_region_info Region(uint32_t index) const {
    auto region = Sized<vfio_region_info>();
    region.index = index;
    Check(ioctl(fd(), VFIO_DEVICE_GET_REGION_INFO, &region), "VFIO_DEVICE_GET_REGION_INFO");
    return region;
  }

  template <typename Word>
  [[nodiscard]] Word Read(const vfio_region_info& region, uint64_t offset) const {
    Word value{};
    const auto position = static_cast<off_t>(region.offset + offset);
    const ssize_t count = Check(pread(fd(), &value, sizeof(value), position), "pread");
    Expect(count == sizeof(value), "pread: short count");
    return value;
  }

  template <typename Word>
  void Write(const vfio_region_info& region, uint64_t offset, Word value) const {
    const auto position = static_cast<off_t>(region.offset + offset);
    const ssize_t count = Check(pwrite(fd(), &value, sizeof(value), position), "pwrite");
    Expect(count == sizeof(value), "pwrite: short count");
  }

  // BARs need memory decoding; DMA and message interrupts need bus mastering.
  void EnableMemoryAndBusMaster() const {
    const vfio_region_info config = Region(VFIO_PCI_CONFIG_REGION_INDEX);
    auto command = Read<uint16_t>(config, PCI_COMMAND);
    command |= PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER;
    Write(config, PCI_COMMAND, command);
  }

  // Lets the device read and write whole pages of memory at `iova`.
  void MapDma(std::span<std::byte> memory, uint64_t iova) const {
    auto map = Sized<vfio_iommu_type1_dma_map>();
    map.flags = VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE;
    map.vaddr = reinterpret_cast<uintptr_t>(memory.data());
    map.iova = iova;
    map.size = memory.size();
    Check(ioctl(container_fd(), VFIO_IOMMU_MAP_DMA, &map), "VFIO_IOMMU_MAP_DMA");
  }

  void UnmapDma(uint64_t iova, uint64_t size) const {
    auto unmap = Sized<vfio_iommu_type1_dma_unmap>();
    unmap.iova = iova;
    unmap.size = size;
    Check(ioctl(container_fd(), VFIO_IOMMU_UNMAP_DMA, &unmap), "VFIO_IOMMU_UNMAP_DMA");
    Expect(unmap.size == size, "VFIO_IOMMU_UNMAP_DMA: wrong size unmapped");
  }

  // Routes vector 0 of an interrupt type, such as VFIO_PCI_MSI_IRQ_INDEX, to an eventfd.
  void EnableInterrupt(uint32_t index, int32_t event_fd) const {
    alignas(vfio_irq_set) std::array<std::byte, sizeof(vfio_irq_set) + sizeof(event_fd)> request{};
    vfio_irq_set header{};
    header.argsz = sizeof(request);
    header.flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
    header.index = index;
    header.count = 1;
    std::memcpy(request.data(), &header, sizeof(header));
    std::memcpy(request.data() + sizeof(header), &event_fd, sizeof(event_fd));
    Check(ioctl(fd(), VFIO_DEVICE_SET_IRQS, request.data()), "VFIO_DEVICE_SET_IRQS");
  }

  void DisableInterrupts(uint32_t index) const {
    auto request = Sized<vfio_irq_set>();
    request.flags = VFIO_IRQ_SET_DATA_NONE | VFIO_IRQ_SET_ACTION_TRIGGER;
    request.index = index;
    Check(ioctl(fd(), VFIO_DEVICE_SET_IRQS, &request), "VFIO_DEVICE_SET_IRQS");
  }

 private:
  [[nodiscard]] Fd AttachGroupAndOpenDevice(const std::string& address) const {
    const int container = container_fd();
    const unsigned long iommu = VFIO_TYPE1v2_IOMMU;
    Expect(
        Check(ioctl(container, VFIO_GET_API_VERSION), "VFIO_GET_API_VERSION") == VFIO_API_VERSION,
        "VFIO_GET_API_VERSION: unknown version");
    Expect(Check(ioctl(container, VFIO_CHECK_EXTENSION, iommu), "VFIO_CHECK_EXTENSION") > 0,
           "VFIO_CHECK_EXTENSION: no type 1 IOMMU");

    auto status = Sized<vfio_group_status>();
    Check(ioctl(group_fd(), VFIO_GROUP_GET_STATUS, &status), "VFIO_GROUP_GET_STATUS");
    Expect((status.flags & VFIO_GROUP_FLAGS_VIABLE) != 0, "VFIO_GROUP_GET_STATUS: not viable");
    Check(ioctl(group_fd(), VFIO_GROUP_SET_CONTAINER, &container), "VFIO_GROUP_SET_CONTAINER");
    Check(ioctl(container, VFIO_SET_IOMMU, iommu), "VFIO_SET_IOMMU");
    return {ioctl(group_fd(), VFIO_GROUP_GET_DEVICE_FD, address.c_str()),
            "VFIO_GROUP_GET_DEVICE_FD"};
  }

  Fd container_;
  Fd group_;
  Fd device_;
};

// A whole BAR, mapped for reading and writing.
class MappedBar {
 public:
  MappedBar(const Device& device, const vfio_region_info& region)
      : size_(region.size),
        base_(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, device.fd(),
                   static_cast<off_t>(region.offset))) {
    if (base_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  }
  MappedBar(const MappedBar&) = delete;
  MappedBar& operator=(const MappedBar&) = delete;
  ~MappedBar() { munmap(base_, size_); }

  template <typename Word>
  [[nodiscard]] Word Read(size_t offset) const {
    return static_cast<volatile Word*>(base_)[offset / sizeof(Word)];
  }

  template <typename Word>
  void Write(size_t offset, Word value) const {
    static_cast<volatile Word*>(base_)[offset / sizeof(Word)] = value;
  }

 private:
  size_t size_;
  void* base_;
};

}  // namespace vfio_client
