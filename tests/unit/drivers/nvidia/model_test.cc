// What sim:h100 must let through for the guard's tests to mean something, and its own bounds.
#include "drivers/nvidia/model/model.h"

#include <array>
#include <bit>
#include <cerrno>
#include <memory>
#include <vector>

#include "drivers/api/bytes.h"
#include "proxy/worker/backend/backends.h"
#include "tests/unit/support/catch.h"

namespace devgate::drivers::nvidia::model {
namespace {

constexpr uint32_t kInvalidClient = 0x23;
constexpr uint32_t kNoMemory = 0x51;
constexpr uint32_t kNotFound = 0x57;
constexpr uint32_t kInUse = 0x63;

template <size_t N>
using Words = std::array<uint32_t, N>;

template <size_t N>
Words<N> escape(DriverFile& file, uint32_t nr, Words<N> words) {
  return call_driver(file, 0xc0004600 | (uint32_t{N} * 4) << 16 | nr, words).value();
}

uint32_t low(const void* pointer) {
  return static_cast<uint32_t>(std::bit_cast<uint64_t>(pointer));
}
uint32_t high(const void* pointer) {
  return static_cast<uint32_t>(std::bit_cast<uint64_t>(pointer) >> 32);
}

template <size_t N>
uint32_t control(DriverFile& file, uint32_t client, uint32_t cmd, Words<N>& params) {
  return escape<8>(file, 0x2a, {client, client, cmd, 0, low(&params), high(&params), N * 4})[7];
}

uint32_t number_of(const DriverFile& file) { return static_cast<uint32_t>(file.number()); }

struct H100 {
  std::unique_ptr<ModelHost> host = backend::make_model_host();
  std::unique_ptr<Backend> driver = make_model(
      *host, {.pci_address = {}, .faults = {}, .nodes = {"/dev/nvidiactl", "/dev/nvidia0"}});
  std::unique_ptr<DriverFile> ctl = open();
  uint32_t client = escape<8>(*ctl, 0x2b, {})[2];

  std::unique_ptr<DriverFile> open(const char* node = "/dev/nvidiactl") const {
    return driver->open(node, kReadWrite).value();
  }

  uint32_t allocate(uint32_t parent, uint32_t size = 4096) const {
    Words<32> params{};
    params[16] = size;
    const auto reply =
        escape<8>(*ctl, 0x2b, {client, parent, 0, 0x40, low(&params), high(&params)});
    REQUIRE(reply[7] == 0);
    return reply[2];
  }

  uint32_t release(uint32_t object) const { return escape<4>(*ctl, 0x29, {client, 0, object})[3]; }

  uint32_t arm(const DriverFile& file, uint32_t memory, uint32_t length = 4096) const {
    Words<14> args{client, 0, memory, 0, 0, 0, length};
    args[12] = number_of(file);
    return escape(*ctl, 0x4e, args)[10];
  }
};

TEST_CASE_METHOD(H100, "sim:h100 ties a client to its file, and to files registered to that") {
  Words<1> features{};
  const auto gpu = open("/dev/nvidia0");
  auto other = open();
  CHECK(client == kFirstClient);
  CHECK(control(*other, client, 0x1f0, features) == kInvalidClient);
  escape<1>(*other, 0xc9, {number_of(*ctl)});
  ctl.reset();
  CHECK(control(*other, client, 0x1f0, features) == 0);
  CHECK(escape<4>(*gpu, 0xce, {client, 0, 1})[3] == 0);
  other.reset();
  CHECK(escape<4>(*gpu, 0xce, {client, 0, 2})[3] == kInvalidClient);
}

TEST_CASE_METHOD(H100, "sim:h100 leaves another tenant as open as the driver does") {
  Words<32> ids{};
  CHECK(control(*ctl, client, 0x201, ids) == 0);
  CHECK(Words<3>{ids[0], ids[1], ids[2]} == Words<3>{kForeignGpu.id, 6, 0xffffffff});
  CHECK(control(*ctl, kForeignClient, 0x201, ids) == kInvalidClient);
  Words<2> firmware{};
  CHECK(control(*ctl, kForeignClient, 0x20809009, firmware) == 0);
  CHECK(escape<7>(*ctl, 0x34, {client, client, 0, kForeignClient, kForeignMemory})[6] == 0);
  Words<953> pids{};
  CHECK(control(*ctl, client, 0x2080018d, pids) == 0);
  CHECK(pids[3] == kForeignPid);
}

TEST_CASE_METHOD(H100, "sim:h100 frees an object's descendants with it") {
  const uint32_t top = allocate(client);
  const uint32_t grandchild = allocate(allocate(top));
  const uint32_t sibling = allocate(client);
  CHECK(release(top) == 0);
  CHECK(release(grandchild) == kNotFound);
  CHECK(release(sibling) == 0);
}

TEST_CASE_METHOD(H100, "sim:h100 arms a file once, for a bounded size and number of objects") {
  const Extent page{.end = kPageSize};
  const auto last = open();
  CHECK(last->pages(page, kRead).error() == Errno{EINVAL});
  constexpr uint32_t kTooMuch = kMostMappedBytes + kPageSize;
  CHECK(arm(*last, allocate(client, kTooMuch), kTooMuch) == kNoMemory);

  const uint32_t parent = allocate(client);
  for (int i = 0; i < kMostMappedObjects; ++i) REQUIRE(arm(*open(), allocate(parent)) == 0);
  const uint32_t memory = allocate(client);
  CHECK(arm(*last, memory) == kNoMemory);
  CHECK(release(parent) == 0);
  CHECK(arm(*last, memory) == 0);
  CHECK(arm(*last, memory) == kInUse);
  CHECK(last->pages(page, kRead).value().at(0).offsets == page);
}

TEST_CASE_METHOD(H100, "sim:h100 lets a GPU reach its caller's memory unless UVM is shared") {
  for (const uint32_t flags : {0U, 2U}) {
    const auto uvm = open("/dev/nvidia-uvm");
    CHECK(call_driver(*uvm, 39, Words<2>{}).value()[1] == 0x16);
    CHECK(call_driver(*uvm, 0x30000001, Words<4>{flags}).value()[2] == 0);
    CHECK(call_driver(*uvm, 39, Words<2>{}).value() == Words<2>{flags == 0 ? 1U : 0U, 0});
  }
}

}  // namespace
}  // namespace devgate::drivers::nvidia::model
