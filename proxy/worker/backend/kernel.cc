// The only place where a request becomes a system call on a device.
#include <sys/ioctl.h>

#include "proxy/os/files.h"
#include "proxy/os/locks.h"
#include "proxy/os/mapping.h"
#include "proxy/worker/backend/backends.h"

namespace devgate::backend {
namespace {

class KernelMapping final : public drivers::DeviceMapping {
 public:
  explicit KernelMapping(os::Mapping mapping) : mapping_(std::move(mapping)) {}

  SysResult<> load(uint64_t offset, std::span<std::byte> to) override {
    constexpr std::chrono::milliseconds kTimedOutRead{100};
    constexpr int kMaxTimedOutReads = 3;
    TRY(part(offset, to.size()));
    auto last = std::chrono::steady_clock::now();
    for (int timed_out = 0; !to.empty();) {
      const auto word =
          to.first(std::min(to.size(), sizeof(uint64_t) - (offset % sizeof(uint64_t))));
      if (!os::guarded_read(TRY(part(offset, word.size())), word)) return fail(EFAULT);
      // A hung device answers slowly with all ones, and a long read could take hours.
      const auto before = std::exchange(last, std::chrono::steady_clock::now());
      const bool unanswered = word.back() == std::byte{0xFF} && last - before > kTimedOutRead;
      timed_out = unanswered ? timed_out + 1 : 0;
      if (timed_out == kMaxTimedOutReads) return fail(ETIMEDOUT);
      offset += word.size();
      to = to.subspan(word.size());
    }
    return {};
  }

  SysResult<> store(uint64_t offset, std::span<const std::byte> from) override {
    if (!os::guarded_write(TRY(part(offset, from.size())), from)) return fail(EFAULT);
    __builtin_ia32_sfence();  // or a write-combined store could land after a later one
    return {};
  }

 private:
  SysResult<std::span<std::byte>> part(uint64_t offset, size_t length) const {
    const auto range = Extent::of(offset, length);
    if (!range || range->end > mapping_.bytes().size()) return fail(EFAULT);
    return mapping_.bytes().subspan(offset, length);
  }

  os::Mapping mapping_;
};

class KernelFile final : public drivers::DriverFile {
 public:
  explicit KernelFile(os::UniqueFd file) : file_(std::move(file)) {}

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    return TRY(sys(::ioctl(file_.get(), request, argument)));
  }

  // The driver checks the range when it is mapped.
  SysResult<std::vector<drivers::Pages>> pages(Extent offsets, Access /*access*/) override {
    return std::vector<drivers::Pages>{{offsets, file_.get(), offsets.start}};
  }

  SysResult<std::unique_ptr<drivers::DeviceMapping>> map(Extent offsets, Access access) override {
    os::Mapping mapping =
        TRY(os::Mapping::shared(file_.get(), offsets.start, offsets.length(), access));
    return std::make_unique<KernelMapping>(std::move(mapping));
  }

  SysResult<> set_mark(uint32_t mark) override { return os::set_flag(file_.get(), true, mark); }
  SysResult<bool> sees_mark(uint32_t mark) override { return os::is_flagged(file_.get(), mark); }

  SysResult<size_t> pread(uint64_t offset, std::span<std::byte> data) override {
    return os::read_at(file_.get(), offset, data);
  }

  SysResult<size_t> pwrite(uint64_t offset, std::span<const std::byte> data) override {
    return os::write_at(file_.get(), offset, data);
  }

  SysResult<size_t> read(std::span<std::byte> data) override {
    return TRY(sys(::read(file_.get(), data.data(), data.size())));
  }

  SysResult<size_t> write(std::span<const std::byte> data) override {
    return TRY(sys(::write(file_.get(), data.data(), data.size())));
  }

  SysResult<int64_t> seek(int64_t offset, int whence) override {
    return TRY(sys(::lseek(file_.get(), offset, whence)));
  }

  SysResult<> sync() override {
    TRY(sys(::fsync(file_.get())));
    return {};
  }

  SysResult<> set_flags(int flags) override { return os::set_flags(file_.get(), flags); }

  SysResult<drivers::FileStatus> status() const override {
    return drivers::FileStatus{TRY(os::status_of(file_.get())),
                               TRY(sys(::fcntl(file_.get(), F_GETFL))),
                               (TRY(sys(::fcntl(file_.get(), F_GETFD))) & FD_CLOEXEC) != 0};
  }

  int number() const override { return file_.get(); }
  int poll_descriptor() const override { return file_.get(); }

  SysResult<std::unique_ptr<drivers::DriverFile>> take_descriptor(int number) override {
    return std::make_unique<KernelFile>(os::UniqueFd(number));
  }

 private:
  os::UniqueFd file_;
};

class KernelBackend final : public drivers::Backend {
 public:
  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& node,
                                                       Access access) override {
    return open_with(node, access, 0);
  }

  SysResult<std::unique_ptr<drivers::DriverFile>> open_with(const std::string& node, Access access,
                                                            int flags) override {
    os::UniqueFd file = TRY(os::open_file(node, os::open_mode_for(access) | flags | O_NOCTTY));
    return std::make_unique<KernelFile>(std::move(file));
  }
};

}  // namespace

std::unique_ptr<drivers::Backend> make_kernel_backend() {
  return std::make_unique<KernelBackend>();
}

}  // namespace devgate::backend
