#include "proxy/worker/trace/null_driver.h"

namespace devgate::trace {
namespace {

class NullMapping final : public drivers::DeviceMapping {
 public:
  SysResult<> load(uint64_t /*offset*/, std::span<std::byte> to) override {
    std::ranges::fill(to, std::byte{0});
    return {};
  }
  SysResult<> store(uint64_t /*offset*/, std::span<const std::byte> /*from*/) override {
    return {};
  }
};

class NullFile final : public drivers::DriverFile {
 public:
  SysResult<int64_t> ioctl(uint32_t /*request*/, uint64_t /*argument*/) override { return 0; }
  // The marshaller takes a negative number for a fault.
  int number() const override { return 1; }
  SysResult<std::vector<drivers::Pages>> pages(Extent /*offsets*/, Access /*access*/) override {
    return {};
  }
  SysResult<std::unique_ptr<drivers::DeviceMapping>> map(Extent /*offsets*/,
                                                         Access /*access*/) override {
    return std::make_unique<NullMapping>();
  }
  SysResult<std::unique_ptr<drivers::DriverFile>> take_descriptor(int /*number*/) override {
    return std::make_unique<NullFile>();
  }
};

class NullBackend final : public drivers::Backend {
 public:
  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& /*node*/,
                                                       Access /*access*/) override {
    return std::make_unique<NullFile>();
  }
};

class NullMemory final : public drivers::ExportedMemory {
 public:
  int descriptor() const override { return -1; }
  bool retire() override { return true; }
};

class NullRelay final : public drivers::Relay {
 public:
  int descriptor() const override { return -1; }
  SysResult<> watch(uint64_t /*offset*/, drivers::DmaMemory /*write_index*/) override { return {}; }
  SysResult<> ignore(uint64_t /*offset*/) override { return {}; }
};

class NullExecutor final : public gate::Executor {
 public:
  using gate::Executor::Executor;

  SysResult<std::unique_ptr<drivers::DriverFile>> open(const drivers::DeviceNode& /*node*/,
                                                       Access /*access*/, int /*flags*/) override {
    return std::make_unique<NullFile>();
  }
  bool has_exited() const override { return false; }
  bool end(std::chrono::seconds /*limit*/) override { return true; }

  SysResult<std::shared_ptr<const void>> map_zero_page(uint64_t /*address*/) override {
    return nullptr;
  }
  SysResult<drivers::DmaMemory> reach(drivers::DmaMemory memory, Access /*access*/) override {
    return memory;
  }
  SysResult<std::unique_ptr<drivers::ExportedMemory>> take_memory(int /*number*/) override {
    return std::make_unique<NullMemory>();
  }
  SysResult<std::unique_ptr<drivers::ExportedMemory>> make_memory(uint64_t /*size*/) override {
    return std::make_unique<NullMemory>();
  }
  SysResult<std::unique_ptr<drivers::Relay>> relay(drivers::DriverFile& /*file*/,
                                                   Extent /*doorbells*/,
                                                   std::optional<uint64_t> /*flush*/) override {
    return std::make_unique<NullRelay>();
  }
};

}  // namespace

std::unique_ptr<drivers::Backend> make_null_backend() { return std::make_unique<NullBackend>(); }

std::shared_ptr<gate::Executor> make_null_executor(pid_t client) {
  return std::make_shared<NullExecutor>(client);
}

}  // namespace devgate::trace
