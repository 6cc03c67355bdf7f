// Reads, writes and mappings of a device's regions.
#include "tests/unit/support/gate_rig.h"

namespace devgate::test {
namespace {

constexpr uint64_t kBar0 = 0x1'0000'0000'0000;
constexpr uint64_t kConfig = 0x700'0000'0000;

gate::Outcome read(Rig& rig, int file, uint64_t offset, uint64_t length,
                   uint64_t address = kBuffer) {
  return rig.submit(gate::TransferRequest{rig.file(file), false, offset, length, address});
}

gate::Outcome write(Rig& rig, int file, uint64_t offset, uint64_t length,
                    uint64_t address = kBuffer) {
  return rig.submit(gate::TransferRequest{rig.file(file), true, offset, length, address});
}

gate::Outcome map(Rig& rig, int file, uint64_t offset, uint64_t length,
                  Access access = kReadWrite) {
  return rig.submit(gate::MapRequest{rig.file(file), offset, length, access, false, true});
}

// Pages 0, 1 and 4 are direct, 2 is checked and 3 is denied.
constexpr std::string_view kWindows = R"(quota.descriptors = 2
[toy.window.a]
reason = 'r'
region = 'regs'
mode = 'direct'
access = 'read-write'
ranges = [[0, 0x2000], [0x3000, 0x2000]]
[toy.window.b]
reason = 'r'
region = 'regs'
mode = 'checked'
access = 'read-write'
ranges = [[0x2000, 0x1000]]
[toy.window.c]
reason = 'r'
region = 'regs'
mode = 'deny'
ranges = [[0x3000, 0x1000]]
[toy.window.d]
reason = 'r'
region = 'rom'
mode = 'direct'
access = 'read'
)";

struct ToyRig : Rig {
  int toy = -1;

  ToyRig() : Rig(toy_sources({std::string(kWindows)}), "toy") {
    grant("toy", {{"/dev/toy0", 0}});
    toy = open("/dev/toy0");
    driver.calls.clear();
  }
};

TEST_CASE("Regions: a transfer goes to the driver's own offset", "[regions]") {
  VfioRig rig;
  const int device = rig.open_device();
  CHECK(read(rig, device, kBar0 + 0x10, 2).value() == 2);
  CHECK(rig.caller.get<uint32_t>(kBuffer) == 0xabab);
  rig.caller.put(uint16_t{0x0406}, kBuffer);
  CHECK(write(rig, device, kConfig + 4, 2).value() == 2);
  CHECK(rig.driver.written == std::vector{std::byte{6}, std::byte{4}});
  CHECK(read(rig, device, kBar0, 0x100'0000).value() == 0x10'0000);
  CHECK(rig.driver.calls ==
        Lines{"600 pread 0x10+0x2", "600 pwrite 0x70000000004+0x2", "600 pread 0x0+0x100000"});
}

TEST_CASE("Regions: a refused transfer moves nothing", "[regions]") {
  VfioRig rig;
  const int device = rig.open_device();
  CHECK(verdict(write(rig, device, kConfig + 4, 5)) == "gate.read-only EPERM");
  CHECK(verdict(read(rig, device, kConfig + 4095, 2)) == "gate.no-window EPERM");
  CHECK(verdict(read(rig, rig.group, kConfig, 2)) == "gate.no-window EPERM");
  CHECK(verdict(read(rig, device, kConfig, ~uint64_t{0})) == "gate.malformed EINVAL");
  CHECK(verdict(write(rig, device, kBar0, 4, 0)) == "gate.bad-address EFAULT");
  CHECK(read(rig, device, 0x600'0000'0000, 0).value() == 0);
  CHECK(rig.driver.calls.empty());
  CHECK(rig.caller.reads.empty());
  CHECK(verdict(read(rig, device, kBar0, 4, 0)) == "gate.bad-address EFAULT");
}

TEST_CASE("Regions: the worker maps pages for a driver that has no pread", "[regions]") {
  ToyRig rig;
  rig.caller.put(uint64_t{0x1122'3344'5566'7788}, kBuffer);
  CHECK(write(rig, rig.toy, 0x1ffc, 8).value() == 8);
  uint64_t stored = 0;
  CHECK(os::read_at(rig.driver.memory.get(), 0x1ffc, bytes_of(stored)).value() == 8);
  CHECK(stored == 0x1122'3344'5566'7788);
  CHECK(read(rig, rig.toy, 0x2000, 4, kArgument).value() == 4);
  CHECK(rig.caller.get<uint64_t>() == 0x1122'3344);
  CHECK(rig.driver.calls == Lines{"500 pages 0x1000+0x2000", "500 pages 0x2000+0x1000"});
}

TEST_CASE("Regions: a direct mapping gets the direct pages alone", "[regions]") {
  ToyRig rig;
  CHECK(verdict(map(rig, rig.toy, 0x1000, 0x4001)) == "ok");
  const gate::MappingPlan& plan = rig.caller.plans.at(0);
  CHECK(plan.offsets == Extent{0x1000, 0x6000});
  REQUIRE(plan.pages.size() == 2);
  CHECK(plan.pages[0].offsets == Extent{0x1000, 0x2000});
  CHECK(plan.pages[1].offsets == Extent{0x4000, 0x5000});
}

TEST_CASE("Regions: pages are named by the caller's offsets", "[regions]") {
  VfioRig rig;
  CHECK(verdict(map(rig, rig.open_device(), kBar0 + 0x2000, 0x1000)) == "ok");
  const drivers::Pages& pages = rig.caller.plans.at(0).pages.at(0);
  CHECK(pages.offsets == Extent{0x1'0000'0000'2000, 0x1'0000'0000'3000});
  CHECK(pages.file_offset == 0x2000);
}

TEST_CASE("Regions: a bad mapping is refused", "[regions]") {
  ToyRig rig;
  CHECK(verdict(map(rig, rig.toy, 0, 0)) == "gate.malformed EINVAL");
  CHECK(verdict(map(rig, rig.toy, 8, 0x1000)) == "gate.malformed EINVAL");
  CHECK(verdict(map(rig, rig.toy, 0, ~uint64_t{0})) == "gate.malformed EINVAL");
  CHECK(verdict(map(rig, rig.toy, 0x2000, ~uint64_t{0xfff})) == "gate.malformed EINVAL");
  CHECK(verdict(map(rig, rig.toy, 0x2000, 0x1000)) == "gate.not-direct EINVAL");
  CHECK(verdict(map(rig, rig.toy, 0x3000, 0x1000)) == "c EPERM");
  CHECK(verdict(map(rig, rig.toy, 0x5000, 0x1000)) == "gate.no-window EINVAL");
  CHECK(verdict(map(rig, rig.toy, 0x10000, 0x1000)) == "gate.read-only EPERM");
  CHECK(verdict(rig.submit(gate::MapRequest{rig.file(rig.toy), 0, 0x1000, kRead, true, true})) ==
        "gate.not-allowed EPERM");
  CHECK(rig.caller.plans.empty());
}

TEST_CASE("Regions: the open mode limits transfers and mappings", "[regions]") {
  ToyRig rig;
  const int reader = rig.open("/dev/toy0", kRead);
  CHECK(verdict(write(rig, reader, 0, 4)) == "gate.open-mode EBADF");
  CHECK(verdict(map(rig, reader, 0, 0x1000)) == "gate.open-mode EACCES");
  CHECK(verdict(map(rig, reader, 0x10000, 0x1000, kRead)) == "ok");
  rig.close(reader);
  const int writer = rig.open("/dev/toy0", kWrite);
  CHECK(verdict(read(rig, writer, 0, 4)) == "gate.open-mode EBADF");
  CHECK(verdict(map(rig, writer, 0, 0x1000, kWrite)) == "gate.open-mode EACCES");
}

TEST_CASE("Regions: a checked mapping has no pages and costs a descriptor", "[regions]") {
  ToyRig rig;
  const gate::MapRequest request{rig.file(rig.toy), 0, 0x3000, kReadWrite};
  CHECK(verdict(rig.submit(request)) == "ok");
  CHECK(rig.caller.plans.at(0).windows.size() == 2);
  CHECK(rig.caller.plans.at(0).pages.empty());
  CHECK(verdict(rig.submit(request)) == "quota.descriptors EMFILE");
  rig.caller.plans.clear();
  CHECK(verdict(rig.submit(request)) == "ok");
  CHECK(rig.driver.calls.empty());
}

}  // namespace
}  // namespace devgate::test
