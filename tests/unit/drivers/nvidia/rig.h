// Sandboxes on one NVIDIA host: each a real gate, over one model. Layouts are 580's, written out
// here so that they do not come from the table under test.
#pragma once

#include <sys/mman.h>

#include "drivers/discovery/discovery.h"
#include "drivers/nvidia/model/model.h"
#include "proxy/worker/backend/backends.h"
#include "proxy/worker/gate/gate.h"
#include "tests/unit/support/fakes.h"
#include "tests/unit/support/family_rig.h"

namespace devgate::drivers::nvidia::test {

using namespace devgate::test;  // NOLINT(google-build-using-namespace)

inline constexpr uint32_t kDevice = 0x5c000002;
inline constexpr uint32_t kSubdevice = 0x5c000003;
inline constexpr uint32_t kNone = 0xffffffff;

constexpr uint32_t escape(uint32_t number, uint32_t size) {
  return 0xc0004600 | size << 16 | number;
}

// A struct, as 32-bit words.
struct Words : std::vector<uint32_t> {
  Words() = default;
  Words(size_t bytes, std::initializer_list<uint32_t> first) : std::vector<uint32_t>(first) {
    resize(bytes / 4);
  }

  uint32_t& at_byte(size_t offset) { return at(offset / 4); }
  Words& with(size_t offset, uint32_t value) {
    at_byte(offset) = value;
    return *this;
  }
  Words& with_wide(size_t offset, uint64_t value) {
    return with(offset, low_word(value)).with(offset + 4, low_word(value >> 32));
  }
};

struct Host {
  std::unique_ptr<ModelHost> services = backend::make_model_host();
  std::unique_ptr<Backend> driver =
      make_model(*services, {.nodes = {"/dev/nvidia0", "/dev/nvidia1"}});
  std::vector<uint32_t> requests;  // that reached the driver
  std::function<void(uint32_t request, uint64_t argument)> before_each;
};

class WatchedFile final : public DriverFile {
 public:
  WatchedFile(Host& host, std::unique_ptr<DriverFile> file) : host_(host), file_(std::move(file)) {}

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    host_.requests.push_back(request);
    if (host_.before_each) host_.before_each(request, argument);
    return file_->ioctl(request, argument);
  }
  SysResult<std::vector<Pages>> pages(Extent offsets, Access access) override {
    return file_->pages(offsets, access);
  }
  int number() const override { return file_->number(); }

 private:
  Host& host_;
  std::unique_ptr<DriverFile> file_;
};

class WatchedBackend final : public Backend {
 public:
  explicit WatchedBackend(Host& host) : host_(host) {}

  SysResult<std::unique_ptr<DriverFile>> open(const std::string& node, Access access) override {
    auto file = TRY(host_.driver->open(node, access));
    return std::make_unique<WatchedFile>(host_, std::move(file));
  }

 private:
  Host& host_;
};

inline policy::Sources nvidia_sources(const std::string& overrides, bool guarded) {
  policy::Sources sources = family_sources("nvidia");
  sources.policies.push_back({"site.toml", "version = 1\n" + overrides});
  constexpr std::string_view kGuard = "guard = \"nvidia\"";
  std::string& base = sources.profiles.at(0).text;
  if (!guarded) base.erase(base.find(kGuard), kGuard.size());
  return sources;
}

// It is granted GPU 0, and has a client with a device and a subdevice of that.
struct Tenant {
  Host& host;
  Loaded loaded;
  ipc::Counters counters;
  os::UniqueFd log{::memfd_create("audit", MFD_CLOEXEC)};
  gate::AuditLog audit{os::duplicate(log.get()).value(), "box", counters};
  gate::Gate gate{audit};
  std::vector<std::byte> ram = std::vector<std::byte>(17 * kPageSize);
  FakeCaller caller;
  int control = -1;
  int gpu = -1;
  uint32_t client = 0;

  explicit Tenant(Host& on, const std::string& overrides = "", bool guarded = true)
      : host(on), loaded(nvidia_sources(overrides, guarded), "nvidia-580") {
    caller.worker_ram = page_ceiling(address_of(ram.data())).value();
    policy::Profile described = loaded.policy().profile;
    described.guard = "nvidia";
    const Device device = describe_model(*find_model("sim:h100"), described, {});
    REQUIRE(
        gate.grant(device, loaded.policy(), std::make_unique<WatchedBackend>(host)).has_value());
    control = open("/dev/nvidiactl");
    gpu = open_registered();
    client = new_client();
  }
  Tenant(const Tenant&) = delete;
  Tenant& operator=(const Tenant&) = delete;
  Tenant(Tenant&&) = delete;
  Tenant& operator=(Tenant&&) = delete;
  ~Tenant() { host.before_each = nullptr; }  // closing makes calls too

  int open(std::string_view path) {
    return low_int(as_register(gate.submit(gate::OpenRequest{path, kReadWrite}, caller).value()));
  }
  void close(int file) { caller.files.erase(file); }
  static uint32_t word(int file) { return static_cast<uint32_t>(file); }

  int open_registered() {
    const int file = open("/dev/nvidia0");
    Words link(4, {word(control)});
    REQUIRE(send(file, escape(0xc9, 4), link) == 0);
    return file;
  }

  uint32_t new_client() {
    Words root(48, {0, 0, 0, 0x41});
    REQUIRE(status_of(control, escape(0x2b, 48), root, 40) == 0);
    const uint32_t handle = std::exchange(client, root[2]);
    REQUIRE(alloc(client, kDevice, 0x80, Words(56, {})) == 0);
    REQUIRE(alloc(kDevice, kSubdevice, 0x2080, Words(4, {})) == 0);
    return std::exchange(client, handle);
  }

  // Gives the call's result. `parameters` lie at kBuffer.
  gate::Outcome send(int file, uint32_t request, Words& argument, Words* parameters = nullptr) {
    const auto bytes = [](Words& words) { return std::as_writable_bytes(std::span(words)); };
    REQUIRE(caller.write(kArgument, bytes(argument)).has_value());
    if (parameters != nullptr) REQUIRE(caller.write(kBuffer, bytes(*parameters)).has_value());
    gate::Outcome outcome =
        gate.submit(gate::IoctlRequest{caller.files.at(file), request, kArgument}, caller);
    REQUIRE(caller.read(kArgument, bytes(argument)).has_value());
    if (parameters != nullptr) REQUIRE(caller.read(kBuffer, bytes(*parameters)).has_value());
    caller.reads.clear();
    return outcome;
  }

  uint32_t status_of(int file, uint32_t request, Words& argument, size_t status,
                     Words* parameters = nullptr) {
    const gate::Outcome outcome = send(file, request, argument, parameters);
    REQUIRE(verdict(outcome) == "ok");
    return argument.at_byte(status);
  }
  uint32_t status_of(int file, uint32_t request, const Words& argument, size_t status) {
    Words own = argument;
    return status_of(file, request, own, status);
  }

  uint32_t alloc(uint32_t parent, uint32_t handle, uint32_t type, Words parameters) {
    Words call(48, {client, parent, handle, type, kBuffer});
    return status_of(control, escape(0x2b, 48), call, 40, &parameters);
  }
  uint32_t alloc_vram(uint32_t handle, uint32_t bytes = kPageSize) {
    return alloc(kDevice, handle, 0x40, Words(128, {}).with(64, bytes));
  }

  uint32_t ask(uint32_t object, uint32_t command, Words& parameters) {
    Words call(32, {client, object, command, 0, kBuffer, 0, low_word(4 * parameters.size())});
    return status_of(control, escape(0x2a, 32), call, 28, &parameters);
  }
  uint32_t tell(uint32_t object, uint32_t command, Words parameters) {
    return ask(object, command, parameters);
  }

  uint32_t free(uint32_t handle) {
    return status_of(control, escape(0x29, 16), Words(16, {client, 0, handle}), 12);
  }
  uint32_t dup(uint32_t handle, uint32_t source_client, uint32_t source) {
    return status_of(control, escape(0x34, 28),
                     Words(28, {client, kDevice, handle, source_client, source}), 24);
  }
  uint32_t pin(uint32_t handle, uint64_t pages = 1, uint32_t parent = kDevice) {
    Words call(56, {client, parent, handle, 0x71, 0x40001010});
    call.with_wide(24, kRam).with_wide(32, (pages * kPageSize) - 1).with(48, kNone);
    return status_of(gpu, escape(0x27, 56), call, 40);
  }
  uint32_t arm(int file, uint32_t memory) {
    return status_of(control, escape(0x4e, 56),
                     Words(56, {client, kDevice, memory, 0, 0, 0, kPageSize}).with(48, word(file)),
                     40);
  }

  int open_uvm() {
    const int file = open("/dev/nvidia-uvm");
    REQUIRE(status_of(file, 0x30000001, Words(16, {}), 8) == 0);
    return file;
  }
  uint32_t map_external(int uvm, uint32_t base, uint32_t owner, uint32_t memory) {
    REQUIRE(status_of(uvm, 73, Words(24, {base, 0, kPageSize}), 16) == 0);
    Words call(9264, {base, 0, kPageSize});
    return status_of(uvm, 33, call.with(9248, word(control)).with(9252, owner).with(9256, memory),
                     9260);
  }

  std::string records() {
    audit.flush();
    ::lseek(log.get(), 0, SEEK_SET);
    return os::read_all(log.get()).value();
  }
};

}  // namespace devgate::drivers::nvidia::test
