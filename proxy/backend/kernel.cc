// The only place where a request becomes a system call on a device.
#include <sys/ioctl.h>

#include "proxy/backend/backends.h"
#include "proxy/os/files.h"

namespace devgate {
namespace {

class KernelFile final : public DriverFile {
 public:
  explicit KernelFile(UniqueFd file) : file_(std::move(file)) {}

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    return TRY(sys(::ioctl(file_.get(), request, argument)));
  }

  // The driver judges the range when it is mapped.
  SysResult<std::vector<Pages>> pages(Extent offsets, Access /*access*/) override {
    return std::vector<Pages>{{offsets, file_.get(), offsets.start}};
  }

  SysResult<size_t> pread(uint64_t offset, std::span<std::byte> data) override {
    return read_at(file_.get(), offset, data);
  }

  SysResult<size_t> pwrite(uint64_t offset, std::span<const std::byte> data) override {
    return write_at(file_.get(), offset, data);
  }

  int number() const override { return file_.get(); }

  SysResult<std::unique_ptr<DriverFile>> take_descriptor(int number) override {
    return std::make_unique<KernelFile>(UniqueFd(number));
  }

 private:
  UniqueFd file_;
};

class KernelBackend final : public Backend {
 public:
  SysResult<std::unique_ptr<DriverFile>> open(const std::string& node, Access access) override {
    const int writable = access.read ? O_RDWR : O_WRONLY;
    UniqueFd file = TRY(open_file(node, (access.write ? writable : O_RDONLY) | O_NOCTTY));
    return std::make_unique<KernelFile>(std::move(file));
  }
};

}  // namespace

std::unique_ptr<Backend> make_kernel_backend() { return std::make_unique<KernelBackend>(); }

}  // namespace devgate
