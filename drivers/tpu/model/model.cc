#include "drivers/tpu/model/model.h"

#include <string>
#include <vector>

#include "drivers/tpu/model/device.h"

namespace devgate::drivers::tpu {
namespace {

class AccelFile final : public DriverFile {
 public:
  AccelFile(Device& device, Access mode) : device_(device), mode_(mode) {}
  AccelFile(const AccelFile&) = delete;
  AccelFile& operator=(const AccelFile&) = delete;
  ~AccelFile() override { device_.release(mode_); }

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    return device_.ioctl(mode_, request, argument);
  }

  SysResult<std::vector<Pages>> pages(Extent offsets, Access access) override {
    return device_.pages(mode_, offsets, access);
  }

 private:
  Device& device_;
  Access mode_;
};

class Model final : public Backend {
 public:
  Model(Chip chip, ModelHost& host, const ModelFaults& faults) : device_(chip, host, faults) {}

  // A chip has only one node.
  SysResult<std::unique_ptr<DriverFile>> open(const std::string& /*node*/, Access access) override {
    TRY(device_.open(access));
    return std::make_unique<AccelFile>(device_, access);
  }

 private:
  Device device_;
};

}  // namespace

std::unique_ptr<Backend> make_model(Chip chip, ModelHost& host, const ModelFaults& faults) {
  return std::make_unique<Model>(chip, host, faults);
}

}  // namespace devgate::drivers::tpu
