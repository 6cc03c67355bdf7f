// Nested pointers and the other field roles that no shipped profile has all of.
#include <array>

#include "tests/unit/support/gate_rig.h"

namespace devgate::test {
namespace {

constexpr std::string_view kIoctls = R"(
[ioctl.COPY]
on = "main"
request = 4
argument = "inout"
size = 48
blocking = "EINTR"
field.from = { offset = 0, type = "u64" }
field.to = { offset = 8, type = "u64" }
field.count = { offset = 16, type = "u64" }
field.cookie = { offset = 24, type = "u64", zero = true }
field.event = { offset = 32, type = "u64", descriptor = "eventfd", optional = true }
pointer.to = { address = "to", direction = "out", element_size = 8 }
[ioctl.COPY.pointer.from]
address = "from"
direction = "in"
count = "count"
element_size = 4
max_size = 16
)";

struct Copy {
  uint64_t from = 0;
  uint64_t to = 0;
  uint64_t count = 0;
  uint64_t cookie = 0;
  int64_t event = -1;
  uint64_t result = 0;
  bool operator==(const Copy&) const = default;
};

using Words = std::array<uint32_t, 4>;
constexpr uint32_t kGet = 2;
constexpr uint32_t kCopy = 4;
constexpr uint64_t kOutput = kBuffer + 0x100;

policy::Sources copy_sources() {
  policy::Sources all = toy_sources(
      {"quota.descriptors = 1\nallow.all = { reason = 'r', ioctls = ['COPY', 'GET'] }"});
  all.profiles[0].text += kIoctls;
  return all;
}

struct CopyRig : Rig {
  int toy = -1;

  CopyRig() : Rig(copy_sources(), "toy") {
    grant("toy", {{"/dev/toy0", 0}});
    toy = open("/dev/toy0");
    caller.put(Words{1, 2, 3, 4}, kBuffer);
    caller.put(Words{5, 6, 7, 8}, kOutput);
  }
};

TEST_CASE("Gate: nested buffers are copied in their own direction", "[gate]") {
  CopyRig rig;
  rig.driver.on_next<Copy>([](Copy& copy) {
    REQUIRE(copy.from != kBuffer);
    REQUIRE(copy.to != kOutput);
    CHECK(*pointer_to<Words>(copy.from) == Words{1, 2, 3, 4});
    *pointer_to<uint32_t>(copy.from) = 99;
    *pointer_to<uint32_t>(copy.to) = 42;
  });
  CHECK(verdict(rig.call(rig.toy, kCopy, Copy{kBuffer, kOutput, 4})) == "ok");
  CHECK(rig.caller.get<Words>(kBuffer) == Words{1, 2, 3, 4});
  CHECK(rig.caller.get<Words>(kOutput) == Words{42, 6, 7, 8});
  CHECK(rig.caller.reads.size() == 72);
  CHECK(rig.caller.waits == 1);
}

TEST_CASE("Gate: nothing of the worker's comes back in an argument", "[gate]") {
  for (const int error : {0, EIO}) {
    CopyRig rig;
    rig.driver.next_answer = [&](uint64_t address) -> SysResult<int64_t> {
      Copy& copy = *pointer_to<Copy>(address);
      CHECK(copy.cookie == 0);
      CHECK(copy.event == rig.caller.lent.at(0));
      copy.result = 9;
      if (error != 0) return fail(error);
      return 0;
    };
    CHECK(verdict(rig.call(rig.toy, kCopy, Copy{kBuffer, kOutput, 1, 0xc00c1e, kEventFd})) ==
          (error == 0 ? "ok" : "driver EIO"));
    CHECK(rig.caller.get<Copy>() == Copy{kBuffer, kOutput, 1, 0xc00c1e, kEventFd, 9});
  }
}

TEST_CASE("Gate: a null pointer stays null and an empty buffer does not", "[gate]") {
  CopyRig rig;
  Copy seen;
  rig.driver.capture_next(seen);
  CHECK(verdict(rig.call(rig.toy, kCopy, Copy{0, 0, 4})) == "ok");
  CHECK(seen == Copy{0, 0, 4});
  rig.driver.capture_next(seen);
  CHECK(verdict(rig.call(rig.toy, kCopy, Copy{kBuffer, 0, 0})) == "ok");
  CHECK(seen.from != 0);
  CHECK(seen.from != kBuffer);
}

TEST_CASE("Gate: a nested buffer that is too long or not there is refused", "[gate]") {
  CopyRig rig;
  CHECK(detail_of(rig.call(rig.toy, kCopy, Copy{kBuffer, 0, 5})) == "count=0x5 is above 0x4");
  CHECK(verdict(rig.call(rig.toy, kCopy, Copy{kBuffer, 0, 1ULL << 62})) == "gate.malformed EINVAL");
  CHECK(rig.caller.reads.size() == 96);
  CHECK(verdict(rig.call(rig.toy, kCopy, Copy{8, 0, 1})) == "gate.bad-address EFAULT");
  CHECK(verdict(rig.call(rig.toy, kCopy, Copy{0, kMemoryEnd - 7})) == "gate.bad-address EFAULT");
  CHECK(rig.driver.calls == Lines{"open /dev/toy0"});
}

TEST_CASE("Gate: an output starts as zeros and is written whole", "[gate]") {
  CopyRig rig;
  rig.driver.on_next<uint64_t>([](uint64_t& value) { value += 5; });
  CHECK(verdict(rig.ioctl(rig.toy, kGet, kBuffer)) == "ok");
  CHECK(rig.caller.get<Words>(kBuffer) == Words{5, 0, 3, 4});
  CHECK(rig.caller.reads.empty());
  CHECK(rig.caller.waits == 0);
}

}  // namespace
}  // namespace devgate::test
