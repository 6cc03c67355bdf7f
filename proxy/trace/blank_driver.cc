#include "proxy/trace/blank_driver.h"

namespace devgate::trace {
namespace {

class BlankMapping final : public DeviceMapping {
 public:
  SysResult<> load(uint64_t /*offset*/, std::span<std::byte> to) override {
    std::ranges::fill(to, std::byte{0});
    return {};
  }
  SysResult<> store(uint64_t /*offset*/, std::span<const std::byte> /*from*/) override {
    return {};
  }
};

class BlankFile final : public DriverFile {
 public:
  SysResult<int64_t> ioctl(uint32_t /*request*/, uint64_t /*argument*/) override { return 0; }
  // The marshaller takes a negative number for a fault.
  int number() const override { return 1; }
  SysResult<std::vector<Pages>> pages(Extent /*offsets*/, Access /*access*/) override { return {}; }
  SysResult<std::unique_ptr<DeviceMapping>> map(Extent /*offsets*/, Access /*access*/) override {
    return std::make_unique<BlankMapping>();
  }
  SysResult<std::unique_ptr<DriverFile>> take_descriptor(int /*number*/) override {
    return std::make_unique<BlankFile>();
  }
};

class BlankBackend final : public Backend {
 public:
  SysResult<std::unique_ptr<DriverFile>> open(const std::string& /*node*/,
                                              Access /*access*/) override {
    return std::make_unique<BlankFile>();
  }
};

class BlankMemory final : public LentMemory {
 public:
  int descriptor() const override { return -1; }
  bool retire() override { return true; }
};

class BlankRelay final : public Relay {
 public:
  int descriptor() const override { return -1; }
  SysResult<> watch(uint64_t /*offset*/, DmaMemory /*write_index*/) override { return {}; }
  SysResult<> ignore(uint64_t /*offset*/) override { return {}; }
};

class BlankExecutor final : public Executor {
 public:
  using Executor::Executor;

  SysResult<std::unique_ptr<DriverFile>> open(const DeviceNode& /*node*/,
                                              Access /*access*/) override {
    return std::make_unique<BlankFile>();
  }
  bool has_exited() const override { return false; }
  bool end(std::chrono::seconds /*limit*/) override { return true; }

  SysResult<DmaMemory> reach(DmaMemory memory, Access /*access*/) override { return memory; }
  SysResult<std::unique_ptr<LentMemory>> take_memory(int /*number*/) override {
    return std::make_unique<BlankMemory>();
  }
  SysResult<std::unique_ptr<LentMemory>> make_memory(uint64_t /*size*/) override {
    return std::make_unique<BlankMemory>();
  }
  SysResult<std::unique_ptr<Relay>> relay(DriverFile& /*file*/, Extent /*doorbells*/,
                                          uint64_t /*flush*/) override {
    return std::make_unique<BlankRelay>();
  }
};

}  // namespace

std::unique_ptr<Backend> make_blank_backend() { return std::make_unique<BlankBackend>(); }

std::shared_ptr<Executor> make_blank_executor(pid_t client) {
  return std::make_shared<BlankExecutor>(client);
}

}  // namespace devgate::trace
