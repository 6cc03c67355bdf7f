#include "drivers/tenstorrent/model/model.h"

#include <utility>

#include "drivers/tenstorrent/model/driver.h"

namespace devgate::drivers::tenstorrent {
namespace model {
namespace {

// The kernel's struct file: it is released when its descriptor and all its mappings are gone.
struct OpenFile final : Interface {
  explicit OpenFile(Driver& opened) : driver(opened), id(opened.open()) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() override { driver.release(id); }

  Driver& driver;
  FileId id;
};

class Mapping final : public DeviceMapping {
 public:
  Mapping(std::shared_ptr<OpenFile> file, const View& view, Access access)
      : file_(std::move(file)), view_(view), access_(access) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() override { file_->driver.munmap(view_); }

  SysResult<> load(uint64_t offset, std::span<std::byte> to) override {
    if (!access_.read && !access_.write) return fail(EFAULT);
    return file_->driver.access(view_, offset, Transfer::load(to));
  }

  SysResult<> store(uint64_t offset, std::span<const std::byte> from) override {
    if (!access_.write) return fail(EFAULT);
    return file_->driver.access(view_, offset, Transfer::store(from));
  }

 private:
  std::shared_ptr<OpenFile> file_;
  View view_;
  Access access_;
};

// An exported window. Only other devices can use one, so the model gives it no operations.
class DmaBuf final : public DriverFile {
 public:
  DmaBuf(Driver& driver, int number) : driver_(driver), number_(number) {}
  DmaBuf(const DmaBuf&) = delete;
  DmaBuf& operator=(const DmaBuf&) = delete;
  ~DmaBuf() override { driver_.close_export(number_); }

  SysResult<int64_t> ioctl(uint32_t /*request*/, uint64_t /*argument*/) override {
    return fail(ENOTTY);
  }
  SysResult<std::vector<Pages>> pages(Extent /*offsets*/, Access /*access*/) override {
    return fail(EINVAL);
  }

 private:
  Driver& driver_;
  int number_;
};

class DeviceFile final : public DriverFile {
 public:
  DeviceFile(Driver& driver, Access mode)
      : driver_(driver), file_(std::make_shared<OpenFile>(driver)), mode_(mode) {}

  // The driver never looks at how a file was opened.
  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    TRY(driver_.ioctl(file_->id, request, argument));
    return 0;
  }

  SysResult<std::vector<Pages>> pages(Extent offsets, Access access) override {
    if (!may_map(access)) return fail(EACCES);
    return driver_.pages(file_->id, offsets);
  }

  SysResult<std::unique_ptr<DeviceMapping>> map(Extent offsets, Access access) override {
    if (!may_map(access)) return fail(EACCES);
    const View view = TRY(driver_.mmap(file_->id, offsets));
    return std::make_unique<Mapping>(file_, view, access);
  }

  int number() const override { return driver_.number(); }

  SysResult<std::unique_ptr<DriverFile>> take_descriptor(int number) override {
    if (!driver_.is_export(number)) return fail(EBADF);
    return std::make_unique<DmaBuf>(driver_, number);
  }

 private:
  // mmap checks this before it calls any driver.
  bool may_map(Access access) const { return mode_.read && mode_.covers(access); }

  Driver& driver_;
  std::shared_ptr<OpenFile> file_;
  Access mode_;
};

class Model final : public Backend {
 public:
  Model(Chip chip, ModelHost& host, const ModelSettings& settings)
      : driver_(spec_of(chip), host, settings) {}

  // A card has only one node.
  SysResult<std::unique_ptr<DriverFile>> open(const std::string& /*node*/, Access access) override {
    return std::make_unique<DeviceFile>(driver_, access);
  }

  Journal journal() { return driver_.journal(); }

 private:
  Driver driver_;
};

}  // namespace

Journal journal_of(Backend& backend) { return dynamic_cast<Model&>(backend).journal(); }

}  // namespace model

std::unique_ptr<Backend> make_model(Chip chip, ModelHost& host, const ModelSettings& settings) {
  return std::make_unique<model::Model>(chip, host, settings);
}

}  // namespace devgate::drivers::tenstorrent
