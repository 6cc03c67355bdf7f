#include "drivers/vfio/model/model.h"

#include <linux/vfio.h>

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "drivers/vfio/model/container.h"
#include "drivers/vfio/model/file_numbers.h"
#include "drivers/vfio/model/group.h"
#include "drivers/vfio/model/pci_device.h"

namespace devgate::drivers::vfio {
namespace {

// mmap checks its range before it finds that a file cannot be mapped.
SysResult<std::vector<Pages>> no_pages(Extent offsets) {
  return fail(offsets.empty() || !page_aligned(offsets.start) ? EINVAL : ENODEV);
}

class ContainerFile final : public DriverFile {
 public:
  ContainerFile(ModelHost& host, Recorder& opener)
      : opener_(opener), container_(std::make_shared<Container>(host)), number_(container_) {}

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    return container_->ioctl(opener_, request, argument);
  }
  SysResult<std::vector<Pages>> pages(Extent offsets, Access) override { return no_pages(offsets); }
  int number() const override { return number_.get(); }

 private:
  Recorder& opener_;
  std::shared_ptr<Container> container_;
  FileNumber number_;
};

class DeviceFile final : public DriverFile {
 public:
  explicit DeviceFile(std::shared_ptr<Group> group) : group_(std::move(group)) {}
  DeviceFile(const DeviceFile&) = delete;
  DeviceFile& operator=(const DeviceFile&) = delete;
  ~DeviceFile() override { group_->close_device(); }

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    TRY(group_->device().ioctl(request, argument));
    return 0;
  }
  SysResult<std::vector<Pages>> pages(Extent offsets, Access /*access*/) override {
    return std::vector{TRY(group_->device().pages(offsets))};
  }
  SysResult<size_t> pread(uint64_t offset, std::span<std::byte> data) override {
    return group_->device().read(offset, data);
  }
  SysResult<size_t> pwrite(uint64_t offset, std::span<const std::byte> data) override {
    return group_->device().write(offset, data);
  }
  int number() const override { return number_.get(); }

 private:
  std::shared_ptr<Group> group_;
  FileNumber number_;
};

class GroupFile final : public DriverFile {
 public:
  explicit GroupFile(std::shared_ptr<Group> group) : group_(std::move(group)) {}

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    group_->device().recorder().record_ioctl(request);
    switch (request) {
      case VFIO_GROUP_GET_STATUS:
        TRY(group_->get_status(argument));
        return 0;
      case VFIO_GROUP_SET_CONTAINER:
        TRY(group_->set_container(argument));
        return 0;
      case VFIO_GROUP_UNSET_CONTAINER:
        TRY(group_->unset_container());
        return 0;
      case VFIO_GROUP_GET_DEVICE_FD:
        TRY(group_->open_device(argument));
        return hold(std::make_unique<DeviceFile>(group_));
      default:
        return fail(ENOTTY);
    }
  }

  SysResult<std::unique_ptr<DriverFile>> take_descriptor(int number) override {
    const std::scoped_lock lock(mutex_);
    auto held = untaken_.extract(number);
    if (held.empty()) return fail(EBADF);
    return std::move(held.mapped());
  }

  SysResult<std::vector<Pages>> pages(Extent offsets, Access) override { return no_pages(offsets); }
  int number() const override { return number_.get(); }

 private:
  int hold(std::unique_ptr<DriverFile> file) {
    const int number = file->number();
    const std::scoped_lock lock(mutex_);
    untaken_.emplace(number, std::move(file));
    return number;
  }

  std::shared_ptr<Group> group_;
  FileNumber number_;
  std::mutex mutex_;
  std::map<int, std::unique_ptr<DriverFile>> untaken_;
};

class Model final : public Backend {
 public:
  Model(const PciLayout& layout, const MakeFunction& make_function, ModelHost& host,
        const ModelSettings& settings)
      : host_(host), device_(layout, make_function, host, settings) {}

  // No call of the driver looks at how its file was opened.
  SysResult<std::unique_ptr<DriverFile>> open(const std::string& node, Access /*access*/) override {
    if (node == "/dev/vfio/vfio") return std::make_unique<ContainerFile>(host_, device_.recorder());
    return std::make_unique<GroupFile>(TRY(Group::open(host_, device_)));
  }

 private:
  ModelHost& host_;
  PciDevice device_;
};

}  // namespace

std::unique_ptr<Backend> make_model(const PciLayout& layout, const MakeFunction& make_function,
                                    ModelHost& host, const ModelSettings& settings) {
  return std::make_unique<Model>(layout, make_function, host, settings);
}

}  // namespace devgate::drivers::vfio
