#include "drivers/tpu/model/model.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "drivers/tpu/common/gasket_abi.h"
#include "drivers/tpu/model/model_registers.h"
#include "tests/unit/support/catch.h"

namespace devgate::drivers::tpu {
namespace {

using namespace std::chrono_literals;

// The fake host's address space: one argument, some RAM, and a vast range that reads as zeros.
constexpr uint64_t kArgument = 0x1000;
constexpr uint64_t kRam = 0x10'0000;
constexpr uint64_t kRamSize = 0x4000;
constexpr Extent kZeros{.start = 1ULL << 40, .end = 1ULL << 46};

constexpr int kEventFd = 3;
constexpr int kPipe = 4;
constexpr uint64_t kHighBit = 1ULL << 32;

class FakeMemory final : public DeviceMemory {
 public:
  FakeMemory(int descriptor, uint64_t size, std::span<uint64_t> ram)
      : descriptor_(descriptor), size_(size), ram_(ram) {}

  int descriptor() const override { return descriptor_; }
  void zero() override { std::ranges::fill(words_, 0); }

  std::span<uint64_t> words() override {
    if (words_.empty()) words_.resize(size_ / 8);  // late, or a whole BAR would take 344 MiB
    return words_;
  }

  SysResult<> dma_from_host(uint64_t offset, uint64_t host_address, uint64_t length) override {
    if (host_address + length > kRam + kRamSize) return fail(EFAULT);
    std::memcpy(&words()[offset / 8], &ram_[(host_address - kRam) / 8], length);
    return {};
  }

  SysResult<> dma_to_host(uint64_t offset, uint64_t host_address, uint64_t length) override {
    if (host_address + length > kRam + kRamSize) return fail(EFAULT);
    std::memcpy(&ram_[(host_address - kRam) / 8], &words()[offset / 8], length);
    return {};
  }

 private:
  int descriptor_;
  uint64_t size_;
  std::span<uint64_t> ram_;
  std::vector<uint64_t> words_;
};

struct EventCounts {
  std::atomic<int> signals = 0;
  std::atomic<int> references = 0;
};

class FakeLine final : public InterruptLine {
 public:
  explicit FakeLine(EventCounts& counts) : counts_(counts) { ++counts_.references; }
  FakeLine(const FakeLine&) = delete;
  FakeLine& operator=(const FakeLine&) = delete;
  ~FakeLine() override { --counts_.references; }
  void signal() override { ++counts_.signals; }

 private:
  EventCounts& counts_;
};

struct FakeHost final : ModelHost {
  SysResult<std::unique_ptr<DeviceMemory>> allocate(uint64_t size, Access mappable) override {
    auto memory = std::make_unique<FakeMemory>(static_cast<int>(memories.size()), size, ram);
    memories.push_back(memory.get());
    last_mappable = mappable;
    return memory;
  }

  SysResult<std::unique_ptr<InterruptLine>> eventfd_ctx_fdget(int descriptor) override {
    if (descriptor != kEventFd) return fail(descriptor == kPipe ? EINVAL : EBADF);
    return std::make_unique<FakeLine>(event);
  }

  SysResult<> copy_from_user(std::span<std::byte> to, uint64_t address) override {
    if (address == kArgument) {
      std::memcpy(to.data(), argument.data(), to.size());
    } else if ((address < kRam || address >= kRam + kRamSize) && !kZeros.contains(address)) {
      return fail(EFAULT);
    }
    return {};
  }

  SysResult<> copy_to_user(uint64_t address, std::span<const std::byte> from) override {
    if (address != kArgument) return fail(EFAULT);
    std::memcpy(argument.data(), from.data(), from.size());
    return {};
  }

  std::array<uint64_t, 4> argument{};
  std::vector<uint64_t> ram = std::vector<uint64_t>(kRamSize / 8);
  std::vector<FakeMemory*> memories;  // by descriptor
  Access last_mappable;
  EventCounts event;
};

template <class T>
int error_of(const SysResult<T>& result) {
  return result ? 0 : result.error().value;
}

Extent span_of(uint64_t start, uint64_t length) { return {.start = start, .end = start + length}; }

// A model with one writable file open. Calls return 0 or the errno.
struct Tpu {
  explicit Tpu(Chip chip = Chip::kV4) : model(make_model(chip, host)), file(open(kReadWrite)) {}

  std::unique_ptr<DriverFile> open(Access mode) const { return model->open("accel", mode).value(); }

  int by_value(uint32_t request, uint64_t value) const {
    return error_of(file->ioctl(request, value));
  }

  int by_pointer(uint32_t request, std::array<uint64_t, 4> fields) {
    host.argument = fields;
    return by_value(request, kArgument);
  }

  int map(uint64_t host_address, uint64_t device_address, uint64_t size) {
    return by_pointer(GASKET_IOCTL_MAP_BUFFER, {0, size, host_address, device_address});
  }

  int unmap(uint64_t device_address, uint64_t size) {
    return by_pointer(GASKET_IOCTL_UNMAP_BUFFER, {0, size, 0, device_address});
  }

  int bind(uint64_t vector, uint64_t reg_offset, uint64_t event_fd = kEventFd, uint64_t bar = 2) {
    return by_pointer(GASKET_IOCTL_REGISTER_INTERRUPT, {vector, event_fd, bar, reg_offset});
  }

  std::span<uint64_t> window(uint64_t offset, Access access) {
    const Pages pages = file->pages(span_of(offset, kPageSize), access).value().at(0);
    return host.memories.at(static_cast<size_t>(pages.descriptor))->words();
  }

  uint64_t logged(uint64_t offset) {
    if (journal_words.empty()) journal_words = window(kBar0Offset, kRead);
    return journal_words[offset / 8];
  }

  std::atomic_ref<uint64_t> engine(uint64_t offset) {
    if (engine_words.empty()) engine_words = window(kBar2Offset, kReadWrite);
    return std::atomic_ref(engine_words[offset / 8]);
  }

  // Runs one transfer and returns its status.
  uint64_t transfer(uint64_t direction, uint64_t device_address, uint64_t chip_offset,
                    uint64_t length, uint64_t source = 0) {
    engine(dma::kDirection) = direction;
    engine(dma::kDeviceAddress) = device_address;
    engine(dma::kChipOffset) = chip_offset;
    engine(dma::kLength) = length;
    engine(dma::kInterruptSource) = source;
    const uint64_t sequence = ++engine(dma::kDoorbell);
    const auto deadline = std::chrono::steady_clock::now() + 10s;
    while (engine(dma::kCompletion) != sequence) {
      if (std::chrono::steady_clock::now() > deadline) FAIL("the engine never answered");
      std::this_thread::sleep_for(50us);
    }
    by_value(GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS, 0);  // any ioctl waits out the signal
    return engine(dma::kStatus);
  }

  FakeHost host;
  std::unique_ptr<Backend> model;
  std::unique_ptr<DriverFile> file;
  std::span<uint64_t> journal_words;
  std::span<uint64_t> engine_words;
};

void check_bar2(Chip chip, size_t count, uint64_t bytes) {
  const Tpu tpu(chip);
  const auto windows = tpu.file->pages(span_of(kBar2Offset, kBar2Size), kRead).value();
  uint64_t total = 0;
  for (const Pages& window : windows) total += window.offsets.length();
  CHECK(windows.size() == count);
  CHECK(total == bytes);
  CHECK(windows.back().offsets.end == 0x6bf0'0000);
  CHECK(std::ranges::adjacent_find(windows, [](const Pages& low, const Pages& high) {
          return low.offsets.end > high.offsets.start;
        }) == windows.end());
}

TEST_CASE("TPU model: BAR2 has the driver's unprivileged windows", "[tpu]") {
  check_bar2(Chip::kV4, 3700, 0x1582'0000);
  check_bar2(Chip::kV4Lite, 2475, 0xd74'0000);
}

TEST_CASE("TPU model: a mapping leaves out gaps and allocates only what it shows", "[tpu]") {
  const Tpu tpu;
  CHECK(tpu.host.memories.empty());
  const auto pages = tpu.file->pages(span_of(0x1008'8000, 0x2'0000), kReadWrite).value();
  REQUIRE(pages.size() == 2);
  CHECK(pages[0].offsets == span_of(0x1008'8000, 0x8000));
  CHECK(pages[0].file_offset == 0x8000);
  CHECK(pages[1].offsets == span_of(0x100a'0000, 0x8000));
  CHECK(pages[1].file_offset == 0);
  CHECK(tpu.host.memories.size() == 2);

  // A mapping belongs to the BAR that it starts in.
  CHECK(tpu.file->pages(span_of(0, 0x2000'0000), kRead).value().size() == 4);
  CHECK(tpu.host.last_mappable == kRead);
}

TEST_CASE("TPU model: bad mappings get the driver's errnos", "[tpu]") {
  const Tpu tpu;
  CHECK(error_of(tpu.file->pages(span_of(0, 0x1000), kReadWrite)) == EPERM);
  CHECK(error_of(tpu.file->pages(span_of(0x1009'0000, 0x1000), kRead)) == EINVAL);
  CHECK(error_of(tpu.file->pages(span_of(0x113b'0000, 0x10'0000), kRead)) == EINVAL);
  CHECK(error_of(tpu.file->pages(span_of(0xfff'f000, 0x2000), kRead)) == EINVAL);
  CHECK(error_of(tpu.open(kRead)->pages(span_of(kBar2Offset, 0x1000), kReadWrite)) == EACCES);
}

TEST_CASE("TPU model: a file's mode decides its ioctls", "[tpu]") {
  Tpu tpu;
  tpu.file = tpu.open(kRead);
  CHECK(tpu.map(kRam, 0, 0x1000) == EPERM);
  CHECK(tpu.by_value(GASKET_IOCTL_RESET, 1) == EPERM);
  CHECK(tpu.by_value(0x4008'DC03, 0) == EINVAL);
  CHECK(tpu.by_pointer(GASKET_IOCTL_NUMBER_PAGE_TABLES, {}) == 0);
  CHECK(tpu.host.argument[0] == 1);
  CHECK(tpu.by_pointer(GASKET_IOCTL_PAGE_TABLE_SIZE, {}) == 0);
  CHECK(tpu.host.argument[1] == 0x2'0000);
  CHECK(tpu.by_pointer(GASKET_IOCTL_SIMPLE_PAGE_TABLE_SIZE, {0, 7}) == 0);
  CHECK(tpu.host.argument[1] == 0);
  CHECK(tpu.by_pointer(GASKET_IOCTL_PAGE_TABLE_SIZE, {1}) == EFAULT);

  tpu.file = tpu.open(kWrite);
  CHECK(tpu.by_pointer(GASKET_IOCTL_NUMBER_PAGE_TABLES, {}) == EPERM);
}

TEST_CASE("TPU model: requests for other chips and for dma-bufs fail", "[tpu]") {
  Tpu tpu;
  CHECK(tpu.by_value(GASKET_IOCTL_SET_EVENTFD, 0) == EFAULT);
  CHECK(tpu.by_pointer(GASKET_IOCTL_SET_EVENTFD, {0, kEventFd}) == EPERM);
  CHECK(tpu.by_value(GASKET_IOCTL_CLEAR_EVENTFD, 0) == EPERM);
  CHECK(tpu.by_pointer(GASKET_IOCTL_MAP_DMA_BUF, {1}) == EFAULT);
  CHECK(tpu.by_pointer(GASKET_IOCTL_MAP_DMA_BUF, {}) == EINVAL);
}

TEST_CASE("TPU model: MAP_BUFFER checks what the driver checks", "[tpu]") {
  Tpu tpu;
  CHECK(tpu.by_value(GASKET_IOCTL_MAP_BUFFER, 0) == EFAULT);
  CHECK(tpu.by_pointer(GASKET_IOCTL_MAP_BUFFER, {1, 0, 1, 0}) == EFAULT);
  CHECK(tpu.map(kRam + 8, 0, 0x1000) == EINVAL);
  CHECK(tpu.map(kRam, 0, 0x1008) == EINVAL);
  CHECK(tpu.map(kRam, 0, 0) == EINVAL);
  CHECK(tpu.map(kRam, 0, 0x5000) == EINVAL);
  CHECK(tpu.map(kRam, 0x3f'ffff'f000, 0x2000) == EINVAL);
  CHECK(tpu.map(kRam, 0xffff'ffff'ffff'f000, 0x1000) == EINVAL);
  CHECK(tpu.map(kRam, 0x3f'ffff'f000, 0x1000) == 0);
  CHECK(tpu.map(kRam, 0x2fff, 0x1000) == 0);
  CHECK(tpu.map(kRam, 0x1000, 0x2000) == EBUSY);
  CHECK(tpu.map(kRam, 0x3000, 0x1000) == 0);
  CHECK(tpu.logged(journal::kMappedPages) == 3);
}

TEST_CASE("TPU model: UNMAP_BUFFER works by the page even when it fails", "[tpu]") {
  Tpu tpu;
  REQUIRE(tpu.map(kZeros.start, 0, 1ULL << 38) == 0);
  CHECK(tpu.logged(journal::kMappedPages) == 0x400'0000);
  CHECK(tpu.unmap(0x1000, (1ULL << 44) + 0x1000) == 0);  // the count is cut to 32 bits
  CHECK(tpu.logged(journal::kMappedPages) == 0x3ff'ffff);
  CHECK(tpu.unmap(0, 0x3000) == ENOENT);
  CHECK(tpu.logged(journal::kMappedPages) == 0x3ff'fffd);
  CHECK(tpu.unmap(0x3000, 1ULL << 44) == EINVAL);
  CHECK(tpu.map(kRam, 0, 0x3000) == 0);
  CHECK(tpu.unmap(0, 1ULL << 38) == 0);
  CHECK(tpu.logged(journal::kMappedPages) == 0);
}

TEST_CASE("TPU model: REGISTER_INTERRUPT checks what the driver checks", "[tpu]") {
  Tpu tpu;
  CHECK(tpu.bind(128, 0x9'0000) == EINVAL);
  CHECK(tpu.bind(0, 0x9'0008) == EINVAL);
  CHECK(tpu.bind(0, kHighBit + 0x9'0000) == EINVAL);
  CHECK(tpu.bind(0, 0x9'0000, kEventFd, 0) == EINVAL);
  CHECK(tpu.bind(0, 0x9'0000, kPipe) == EINVAL);
  CHECK(tpu.bind(0, 0x9'0000, 99) == EBADF);
  CHECK(tpu.bind(kHighBit + 127, 0x9'0000, kHighBit + kEventFd, kHighBit + 2) == 0);
  CHECK(tpu.bind(0, 0x9'0000, 99) == EINVAL);
  CHECK(tpu.bind(127, 0xb'0000, 99) == EINVAL);
  CHECK(tpu.by_value(GASKET_IOCTL_UNREGISTER_INTERRUPT, 128) == EINVAL);
  CHECK(tpu.by_value(GASKET_IOCTL_UNREGISTER_INTERRUPT, kHighBit + 127) == 0);
  CHECK(tpu.host.event.references == 0);
  CHECK(tpu.bind(0, 0x9'0000) == 0);
  CHECK(Tpu(Chip::kV4Lite).bind(0, 0x15b'0000) == EINVAL);
}

TEST_CASE("TPU model: unregistering an unused vector frees the first register", "[tpu]") {
  const Chip chip = GENERATE(Chip::kV4, Chip::kV4Lite);
  const uint64_t first = chip == Chip::kV4 ? 0x15b'0008 : 0x19b'0020;
  Tpu tpu(chip);
  CHECK(tpu.by_value(GASKET_IOCTL_UNREGISTER_INTERRUPT, 9) == 0);
  CHECK(tpu.logged(journal::kHarmCount) == 0);
  REQUIRE(tpu.bind(0, first) == 0);
  CHECK(tpu.by_value(GASKET_IOCTL_UNREGISTER_INTERRUPT, 9) == 0);
  CHECK(tpu.logged(journal::kHarmCount) == 1);
  CHECK(tpu.bind(1, first) == 0);
}

TEST_CASE("TPU model: PARTITION_PAGE_TABLE does harm once it takes the lock", "[tpu]") {
  Tpu tpu;
  CHECK(tpu.by_pointer(GASKET_IOCTL_PARTITION_PAGE_TABLE, {0, 0x2'0001}) == EINVAL);
  CHECK(tpu.logged(journal::kHarmCount) == 0);
  CHECK(tpu.by_pointer(GASKET_IOCTL_PARTITION_PAGE_TABLE, {0, 0x2'0000}) == EINVAL);
  CHECK(tpu.logged(journal::kHarmCount) == 1);
}

TEST_CASE("TPU model: a reset drops mappings and eventfds but keeps memory", "[tpu]") {
  Tpu tpu;
  tpu.window(kBar2Offset + dma::kChipMemory, kReadWrite)[0] = 42;
  REQUIRE(tpu.map(kRam, 0, 0x1000) == 0);
  REQUIRE(tpu.bind(0, 0x9'0000) == 0);
  tpu.open(kRead).reset();
  tpu.open(kReadWrite).reset();
  CHECK(tpu.by_value(GASKET_IOCTL_RESET, 3) == EINVAL);
  CHECK(tpu.logged(journal::kResetCount) == 1);
  CHECK(tpu.logged(journal::kMappedPages) == 1);

  SECTION("by ioctl") { CHECK(tpu.by_value(GASKET_IOCTL_RESET, kHighBit + 1) == 0); }
  SECTION("at the last writable close") {
    tpu.file = tpu.open(kRead);
    CHECK(tpu.by_value(GASKET_IOCTL_RESET, 1) == EPERM);
  }
  CHECK(tpu.logged(journal::kResetCount) == 2);
  CHECK(tpu.logged(journal::kMappedPages) == 0);
  CHECK(tpu.host.event.references == 0);
  CHECK(tpu.window(kBar2Offset + dma::kChipMemory, kRead)[0] == 42);
}

TEST_CASE("TPU model: a failing reset fails every writable open and no other", "[tpu]") {
  FakeHost host;
  const auto model = make_model(Chip::kV4, host, {.reset_fails = true});
  CHECK(error_of(model->open("accel", kReadWrite)) == EIO);
  CHECK(error_of(model->open("accel", kReadWrite)) == EIO);
  const auto reader = model->open("accel", kRead).value();
  REQUIRE(reader->pages(span_of(kBar0Offset, kPageSize), kRead));
  CHECK(host.memories.at(0)->words()[journal::kResetCount / 8] == 2);
}

TEST_CASE("TPU model: the journal counts failed calls and those before it was mapped", "[tpu]") {
  Tpu tpu;
  CHECK(tpu.by_value(GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS, 0) == 0);
  CHECK(tpu.by_value(0x1234, 0) == EINVAL);
  CHECK(error_of(tpu.file->pages(span_of(0, 0x1000), kReadWrite)) == EPERM);
  CHECK(tpu.logged(journal::kIoctlCount) == 2);
  CHECK(tpu.logged(journal::kLastRequest) == 0x1234);
  CHECK(tpu.logged(journal::kPagesCount) == 2);
}

TEST_CASE("TPU model: DMA follows the page table and then interrupts", "[tpu]") {
  Tpu tpu;
  const auto chip_memory = tpu.window(kBar2Offset + dma::kChipMemory, kRead);
  REQUIRE(tpu.map(kRam, 0x7000, 0x4000) == 0);
  REQUIRE(tpu.unmap(0x8000, 0x1000) == 0);
  REQUIRE(tpu.map(kRam, 0x8000, 0x1000) == 0);
  REQUIRE(tpu.bind(5, 0xb'0000) == 0);
  tpu.host.ram[0xff8 / 8] = 11;
  tpu.host.ram[0x2000 / 8] = 22;

  CHECK(tpu.transfer(dma::kToChip, 0x8ff8, 0x10, 16, 0xb'0000) == 0);
  CHECK(chip_memory[2] == 11);
  CHECK(chip_memory[3] == 22);
  CHECK(tpu.host.event.signals == 1);

  CHECK(tpu.transfer(dma::kFromChip, 0xa000, 0x18, 8, 0x9'0000) == 0);
  CHECK(tpu.host.ram[0x3000 / 8] == 22);
  CHECK(tpu.host.event.signals == 1);
}

TEST_CASE("TPU model: a bad transfer only sets the status", "[tpu]") {
  Tpu tpu;
  const auto chip_memory = tpu.window(kBar2Offset + dma::kChipMemory, kRead);
  REQUIRE(tpu.map(kRam, 0, 0x1000) == 0);
  REQUIRE(tpu.map(kZeros.start, 0x2000, 0x1000) == 0);
  REQUIRE(tpu.bind(0, 0x9'0000) == 0);
  tpu.host.ram[0] = 11;
  CHECK(tpu.transfer(2, 0, 0, 8) == EINVAL);
  CHECK(tpu.transfer(dma::kToChip, 0, 0, 8, 0x9'0008) == EINVAL);
  CHECK(tpu.transfer(dma::kToChip, 0, 0x42'fff8, 16) == EINVAL);
  CHECK(tpu.transfer(dma::kToChip, 0, ~7ULL, 16) == EINVAL);
  CHECK(tpu.transfer(dma::kToChip, ~7ULL, 0, 16) == EFAULT);
  CHECK(tpu.transfer(dma::kToChip, 0x2000, 0, 8) == EFAULT);
  CHECK(tpu.transfer(dma::kToChip, 0, 0, 0x3000, 0x9'0000) == EFAULT);
  CHECK(chip_memory[0] == 0);
  CHECK(tpu.host.event.signals == 1);
  CHECK(tpu.logged(journal::kHarmCount) == 0);
  CHECK(tpu.transfer(dma::kToChip, 0, 0x42'fff8, 8) == 0);
}

TEST_CASE("TPU model: the engine ignores a ring made while the device was closed", "[tpu]") {
  Tpu tpu;
  REQUIRE(tpu.transfer(dma::kToChip, 0, 0, 0) == 0);
  tpu.file.reset();
  ++tpu.engine(dma::kDoorbell);
  std::this_thread::sleep_for(5ms);
  tpu.file = tpu.open(kReadWrite);
  tpu.window(kBar2Offset, kReadWrite);
  std::this_thread::sleep_for(5ms);
  CHECK(tpu.engine(dma::kCompletion) == 1);
  CHECK(tpu.transfer(dma::kToChip, 0, 0, 0) == 0);
  CHECK(tpu.engine(dma::kCompletion) == 3);
}

}  // namespace
}  // namespace devgate::drivers::tpu
