// How the gate copies an argument in and out.
#include <array>
#include <numeric>

#include "tests/unit/support/gate_rig.h"

namespace devgate::test {
namespace {

// vfio_irq_set with room for its data.
struct IrqSet {
  uint32_t argsz = 0;
  uint32_t flags = 0;
  uint32_t index = 0;
  uint32_t start = 0;
  uint32_t count = 0;
};
template <class T, size_t kCount>
struct Irqs {
  IrqSet head;
  std::array<T, kCount> data{};
};
constexpr uint32_t kBools = VFIO_IRQ_SET_DATA_BOOL | VFIO_IRQ_SET_ACTION_TRIGGER;
constexpr uint32_t kEventfds = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;

std::vector<uint64_t> each_once(uint64_t address, size_t length) {
  std::vector<uint64_t> addresses(length);
  std::iota(addresses.begin(), addresses.end(), address);
  return addresses;
}

TEST_CASE("Gate: a value passes as it is and no argument passes as zero", "[gate]") {
  VfioRig rig;
  rig.driver.next_answer = [](uint64_t) { return 17; };
  CHECK(rig.ioctl(rig.container, VFIO_CHECK_EXTENSION, 0x1'0000'0003).value() == 17);
  CHECK(rig.driver.last_argument == 0x1'0000'0003);
  CHECK(verdict(rig.ioctl(rig.container, VFIO_GET_API_VERSION, kArgument)) == "ok");
  CHECK(rig.driver.last_argument == 0);
  CHECK(rig.driver.calls == Lines{"500 ioctl 0x3b65", "500 ioctl 0x3b64"});
  CHECK(rig.caller.reads.empty());
}

TEST_CASE("Gate: a refused ioctl never reaches the driver", "[gate]") {
  VfioRig rig;
  const int device = rig.open_device();
  CHECK(verdict(rig.ioctl(rig.container, 0x1234)) == "gate.unknown-ioctl ENOTTY");
  CHECK(verdict(rig.ioctl(rig.group, VFIO_DEVICE_RESET)) == "gate.unknown-ioctl ENOTTY");
  CHECK(verdict(rig.ioctl(device, VFIO_DEVICE_PCI_HOT_RESET, kArgument)) == "hot-reset ENOSYS");
  CHECK(verdict(rig.ioctl(rig.container, VFIO_SET_IOMMU, 8)) == "iommu-type EINVAL");
  CHECK(verdict(rig.ioctl(rig.container, VFIO_SET_IOMMU, 0x1'0000'0001)) == "iommu-type EINVAL");
  CHECK(verdict(rig.submit(gate::IoctlRequest{rig.file(rig.container), VFIO_SET_IOMMU, 1, true})) ==
        "gate.malformed EINVAL");
  CHECK(rig.driver.calls.empty());
  CHECK(rig.caller.reads.empty());
  CHECK(rig.counters.denials == 6);
}

TEST_CASE("Gate: a struct is copied in and its output copied back", "[gate]") {
  VfioRig rig;
  rig.driver.on_next<vfio_group_status>([](auto& status) { status.flags = 3; });
  CHECK(verdict(rig.call(rig.group, VFIO_GROUP_GET_STATUS, vfio_group_status{8, 0})) == "ok");
  CHECK(rig.driver.last_argument != kArgument);
  CHECK(rig.caller.get<vfio_group_status>().flags == 3);
  CHECK(rig.caller.reads == each_once(kArgument, 8));
  CHECK(rig.caller.bytes_written == 8);
}

TEST_CASE("Gate: a driver's errno is passed on and nothing is written", "[gate]") {
  VfioRig rig;
  rig.driver.fail_next(EBUSY);
  CHECK(verdict(rig.call(rig.group, VFIO_GROUP_GET_STATUS, vfio_group_status{99, 0})) ==
        "driver EBUSY");
  CHECK(rig.caller.bytes_written == 0);
  CHECK(rig.counters.denials == 0);
}

TEST_CASE("Gate: argsz is cut to the profile's size and comes back as given", "[gate]") {
  VfioRig rig;
  vfio_iommu_type1_info seen{};
  rig.driver.capture_next(seen);
  CHECK(verdict(rig.call(rig.container, VFIO_IOMMU_GET_INFO, uint32_t{0xffff'ffff})) == "ok");
  CHECK(seen.argsz == 4096);
  CHECK(rig.caller.reads == each_once(kArgument, 4096));
  CHECK(rig.caller.get<uint32_t>() == 0xffff'ffff);
  CHECK(rig.caller.bytes_written == 16);
}

TEST_CASE("Gate: a driver may ask for a larger argsz or fill the room it has", "[gate]") {
  VfioRig rig;
  rig.driver.on_next<uint32_t>([](uint32_t& argsz) { argsz = 116; });
  CHECK(verdict(rig.call(rig.container, VFIO_IOMMU_GET_INFO, uint32_t{16})) == "ok");
  CHECK(rig.caller.get<uint32_t>() == 116);
  CHECK(rig.caller.bytes_written == 16);

  rig.driver.on_next<std::array<uint8_t, 116>>([](auto& bytes) { bytes[99] = 7; });
  CHECK(verdict(rig.ioctl(rig.container, VFIO_IOMMU_GET_INFO, kArgument)) == "ok");
  CHECK(rig.caller.get<uint8_t>(kArgument + 99) == 7);
  CHECK(rig.caller.bytes_written == 116);
}

TEST_CASE("Gate: an argsz that is too short is refused", "[gate]") {
  VfioRig rig;
  const int device = rig.open_device();
  const gate::Outcome info = rig.call(rig.container, VFIO_IOMMU_GET_INFO, uint32_t{15});
  CHECK(verdict(info) == "gate.malformed EINVAL");
  CHECK(detail_of(info) == "argsz=0xf is below 0x10");
  CHECK(detail_of(rig.call(device, VFIO_DEVICE_SET_IRQS, IrqSet{27, kEventfds, 2, 0, 2})) ==
        "argsz=0x1b is below 0x1c");
}

TEST_CASE("Gate: a tail of booleans is sized by its count", "[gate]") {
  VfioRig rig;
  const int device = rig.open_device();
  std::array<uint8_t, 23> seen{};
  rig.driver.capture_next(seen);
  CHECK(verdict(rig.call(device, VFIO_DEVICE_SET_IRQS,
                         Irqs<uint8_t, 3>{{200, kBools, 2, 0, 3}, {1, 0, 1}})) == "ok");
  CHECK(seen == std::array<uint8_t, 23>{23, 0, 0, 0, 0x22, 0, 0, 0, 2, 0, 0, 0,
                                        0,  0, 0, 0, 3,    0, 0, 0, 1, 0, 1});
  CHECK(rig.caller.reads == each_once(kArgument, 23));
}

TEST_CASE("Gate: a tail of eventfds holds the worker's numbers for one call", "[gate]") {
  VfioRig rig;
  const int device = rig.open_device();
  Irqs<int, 4> seen;
  rig.driver.capture_next(seen);
  CHECK(verdict(rig.call(device, VFIO_DEVICE_SET_IRQS,
                         Irqs<int, 4>{{36, kEventfds, 2, 0, 4}, {kEventFd, -1, -7, kEventFd}})) ==
        "ok");
  REQUIRE(rig.caller.lent.size() == 2);
  CHECK(seen.data == std::array{rig.caller.lent[0], -1, -1, rig.caller.lent[1]});
  CHECK(rig.caller.bytes_written == 0);
  CHECK_FALSE(os::status_of(rig.caller.lent[0]).has_value());

  CHECK(verdict(rig.call(device, VFIO_DEVICE_SET_IRQS,
                         Irqs<int, 2>{{28, kEventfds, 2, 0, 2}, {kEventFd, kFileFd}})) ==
        "gate.bad-descriptor EBADF");
  CHECK_FALSE(os::status_of(rig.caller.lent.at(2)).has_value());
}

TEST_CASE("Gate: a bad tail is refused before any of it is read", "[gate]") {
  const auto refusal = [](const std::string& overrides, uint32_t flags, uint32_t count) {
    VfioRig rig(overrides);
    const gate::Outcome outcome =
        rig.call(rig.open_device(), VFIO_DEVICE_SET_IRQS, IrqSet{0xffff'ffff, flags, 2, 0, count});
    CHECK(rig.caller.reads == each_once(kArgument, 20));
    return verdict(outcome) + ": " + detail_of(outcome);
  };
  const std::string unchecked = "vfio-pci.remove = ['irq-vectors']";
  CHECK(refusal("", kEventfds, 2049) == "irq-vectors EINVAL: start=0x0 count=0x801");
  CHECK(refusal(unchecked, kEventfds, 2049) == "gate.malformed EINVAL: count=0x801 is above 0x800");
  CHECK(refusal(unchecked, kEventfds, 0x4000'0000) ==
        "gate.malformed EINVAL: count=0x40000000 is above 0x800");
  CHECK(refusal("", kEventfds | kBools, 1) ==
        "gate.malformed EINVAL: the flags name two kinds of data");
}

TEST_CASE("Gate: a caller that rewrites its argument changes nothing", "[gate]") {
  VfioRig rig;
  const int device = rig.open_device();
  Irqs<int, 1> seen;
  rig.driver.capture_next(seen);
  rig.caller.after_read = [&] { rig.caller.put(IrqSet{9999, 0xffff, 9, 9, 9999}); };
  CHECK(verdict(rig.call(device, VFIO_DEVICE_SET_IRQS,
                         Irqs<int, 1>{{24, kEventfds, 2, 0, 1}, {-1}})) == "ok");
  CHECK(seen.head.argsz == 24);
  CHECK(seen.head.flags == 0x24);
  CHECK(seen.head.count == 1);
}

TEST_CASE("Gate: a bad pointer gives EFAULT", "[gate]") {
  VfioRig rig;
  for (const uint64_t address : {uint64_t{0}, kMemoryEnd - 15, ~uint64_t{0},
                                 rig.caller.put(uint32_t{17}, kMemoryEnd - 16)}) {
    CHECK(verdict(rig.ioctl(rig.container, VFIO_IOMMU_GET_INFO, address)) ==
          "gate.bad-address EFAULT");
  }
  CHECK(rig.driver.calls.empty());
  rig.caller.writable = false;
  CHECK(verdict(rig.call(rig.container, VFIO_IOMMU_GET_INFO, uint32_t{16})) ==
        "gate.bad-address EFAULT");
}

TEST_CASE("Gate: a named descriptor must be a device file of the right kind", "[gate]") {
  VfioRig rig;
  const auto attach = [&](int number) {
    return verdict(rig.call(rig.group, VFIO_GROUP_SET_CONTAINER, number));
  };
  CHECK(attach(rig.group) == "gate.bad-descriptor EINVAL");
  CHECK(attach(500) == "gate.bad-descriptor EBADF");
  CHECK(attach(-1) == "gate.bad-descriptor EBADF");
  int seen = 0;
  rig.driver.capture_next(seen);
  CHECK(attach(rig.container) == "ok");
  CHECK(seen == 500);
}

TEST_CASE("Gate: a descriptor passed by value is swapped too", "[gate]") {
  Rig rig(shipped(), "loop");
  rig.grant("/dev/loop3", {{"/dev/loop3", 0}});
  const int loop = rig.open("/dev/loop3");
  constexpr uint32_t kSetFd = 0x4C00;
  CHECK(verdict(rig.ioctl(loop, kSetFd, kEventFd)) == "gate.bad-descriptor EBADF");
  CHECK(verdict(rig.ioctl(loop, kSetFd, 0xdead'0000'0000 + kFileFd)) == "ok");
  CHECK(rig.driver.last_argument == as_register(rig.caller.lent.at(0)));
}

TEST_CASE("Gate: a returned descriptor reaches the caller under its own number", "[gate]") {
  VfioRig rig;
  CHECK(rig.try_open_device().value() == 9102);
  CHECK(rig.caller.reads == each_once(kArgument, 13));
  CHECK(verdict(rig.ioctl(9102, VFIO_DEVICE_RESET)) == "ok");
  CHECK(rig.driver.calls == Lines{"501 ioctl 0x3b6a", "600 ioctl 0x3b6f"});

  rig.caller.accepts_files = false;
  CHECK(verdict(rig.try_open_device()) == "driver EMFILE");
  CHECK(rig.driver.open_files == 3);
}

TEST_CASE("Gate: only the granted device's name is forwarded", "[gate]") {
  VfioRig rig;
  const auto get = [&](uint64_t address) {
    return verdict(rig.ioctl(rig.group, VFIO_GROUP_GET_DEVICE_FD, address));
  };
  CHECK(get(rig.caller.put("0000:00:05.0")) == "gate.other-device ENODEV");
  CHECK(get(rig.caller.put("0000:00:04.0 vf_token=1")) == "gate.other-device ENODEV");
  CHECK(get(rig.caller.put('0', kMemoryEnd - 1)) == "gate.bad-address EFAULT");

  std::array<char, 300> endless{};
  endless.fill('x');
  rig.forget_history();
  CHECK(get(rig.caller.put(endless)) == "gate.other-device ENODEV");
  CHECK(rig.caller.reads.size() == 256);

  std::array<char, 13> seen{};
  rig.driver.capture_next(seen);
  CHECK(get(rig.caller.put("0000:00:04.0", kMemoryEnd - 13)) == "ok");
  CHECK(seen == std::to_array("0000:00:04.0"));
}

TEST_CASE("Gate: BAR 0 is reported at an offset that is trapped", "[gate]") {
  VfioRig rig;
  const int device = rig.open_device();
  const auto shown = [&](uint64_t offset) {
    rig.driver.on_next<vfio_region_info>([=](auto& info) { info.offset = offset; });
    CHECK(verdict(rig.call(device, VFIO_DEVICE_GET_REGION_INFO, vfio_region_info{32})) == "ok");
    return rig.caller.get<vfio_region_info>().offset;
  };
  CHECK(shown(0) == 0x1'0000'0000'0000);
  CHECK(shown(0x100'0000'0000) == 0x100'0000'0000);
  CHECK(shown(0x800'0000'0000) == 0x800'0000'0000);
}

}  // namespace
}  // namespace devgate::test
