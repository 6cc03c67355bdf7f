// A gate between the fakes.
#pragma once

#include <linux/vfio.h>
#include <sys/mman.h>

#include "proxy/worker/gate/gate.h"
#include "tests/unit/support/fakes.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {

struct Rig {
  Loaded loaded;
  FakeDriver driver;
  ipc::Counters counters;
  os::UniqueFd log{::memfd_create("audit", MFD_CLOEXEC)};
  gate::AuditLog audit{os::duplicate(log.get()).value(), "box", counters};
  gate::Gate gate{audit};
  FakeCaller caller;

  Rig(const policy::Sources& sources, std::string_view profile) : loaded(sources, profile) {}
  Rig(const Rig&) = delete;
  Rig(Rig&&) = delete;
  Rig& operator=(const Rig&) = delete;
  Rig& operator=(Rig&&) = delete;
  ~Rig() { audit.flush(); }  // held-back records point to the gate's device names

  void grant(std::string name, std::vector<drivers::DeviceNode> nodes) {
    const drivers::Device device{.name = std::move(name), .nodes = std::move(nodes)};
    REQUIRE(gate.grant(device, loaded.policy(), std::make_unique<FakeBackend>(driver)).has_value());
  }

  // Every test also checks that a denied request stays away from the driver.
  gate::Outcome submit(const gate::Request& request) {
    const size_t calls = driver.calls.size();
    const uint64_t denials = counters.denials;
    gate::Outcome outcome = gate.submit(request, caller);
    if (counters.denials != denials) CHECK(driver.calls.size() == calls);
    return outcome;
  }

  gate::Outcome try_open(std::string_view path, Access access = kReadWrite) {
    return submit(gate::OpenRequest{path, access});
  }
  int open(std::string_view path, Access access = kReadWrite) {
    return descriptor_from(try_open(path, access));
  }
  void close(int descriptor) { caller.files.erase(descriptor); }
  const gate::FileRef& file(int descriptor) const { return caller.files.at(descriptor); }

  gate::Outcome ioctl(int descriptor, uint32_t request, uint64_t argument = 0) {
    return submit(gate::IoctlRequest{file(descriptor), request, argument});
  }
  // Puts `argument` at kArgument and passes that address.
  template <class T>
  gate::Outcome call(int descriptor, uint32_t request, const T& argument) {
    return ioctl(descriptor, request, caller.put(argument));
  }

  static int descriptor_from(const gate::Outcome& outcome) {
    REQUIRE(verdict(outcome) == "ok");
    return static_cast<int>(*outcome);
  }
};

// A container (500 to the driver) with a group (501) attached.
struct VfioRig : Rig {
  int container = -1;
  int group = -1;

  explicit VfioRig(const std::string& overrides = "", std::string_view profile = "vfio-pci")
      : Rig(shipped(overrides), profile) {
    // Kinds of descriptor are numbered by name: container, device, group.
    grant("0000:00:04.0", {{"/dev/vfio/vfio", 0}, {"/dev/vfio/7", 2}});
    container = open("/dev/vfio/vfio");
    group = open("/dev/vfio/7");
    REQUIRE(verdict(call(group, VFIO_GROUP_SET_CONTAINER, container)) == "ok");
    forget_history();
  }

  void forget_history() {
    driver.calls.clear();
    caller.reads.clear();
  }

  // The device is 600 to the driver.
  gate::Outcome try_open_device() {
    driver.next_answer = [](uint64_t) { return 600; };
    return call(group, VFIO_GROUP_GET_DEVICE_FD, "0000:00:04.0");
  }
  int open_device() {
    const int device = descriptor_from(try_open_device());
    forget_history();
    return device;
  }
};

}  // namespace devgate::test
