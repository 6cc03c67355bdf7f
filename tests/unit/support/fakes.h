// The two sides of the gate: a caller with a little memory, and a driver that records its calls.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "policy/base/cast.h"
#include "proxy/os/files.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/gate/request.h"

namespace devgate::test {

// The caller's address space: 2 MiB to read and write, and a vast range that it can share.
inline constexpr uint64_t kArgument = 0x1000'0000;
inline constexpr uint64_t kBuffer = 0x1000'8000;
inline constexpr uint64_t kMemoryEnd = 0x1020'0000;
inline constexpr uint64_t kRam = 0x1'0000'0000;
inline constexpr uint64_t kWorkerRam = 0x77'0000'0000;  // where the worker sees kRam
inline constexpr uint64_t kRamSize = 0x10'0000'0000;

// The caller's descriptors, far above any that this process has open.
inline constexpr int kEventFd = 9003;
inline constexpr int kFileFd = 9004;
inline constexpr int kFirstDeviceFd = 9100;

class FakeCaller final : public gate::Caller {
 public:
  pid_t pid = 41;
  std::shared_ptr<std::atomic<bool>> ended = std::make_shared<std::atomic<bool>>();
  uint64_t worker_ram = kWorkerRam;
  bool writable = true;
  bool accepts_files = true;
  std::map<int, gate::FileRef> files;
  std::vector<int> lent;  // the worker's numbers, in the order that it borrowed them
  std::vector<Access> shared;
  std::vector<gate::MappingPlan> plans;
  std::vector<gate::Allowance> allowances;
  std::vector<uint64_t> reads;  // the address of each byte read
  uint64_t bytes_written = 0;
  int waits = 0;
  std::function<void()> after_read;

  template <class T>
  uint64_t put(const T& value, uint64_t address = kArgument) {
    std::ranges::copy(bytes_of(value), memory(address, sizeof(value)).value().begin());
    return address;
  }
  template <class T>
  T get(uint64_t address = kArgument) {
    T value{};
    std::ranges::copy(memory(address, sizeof(T)).value(), bytes_of(value).begin());
    return value;
  }
  // How many shared ranges the gate still holds.
  int64_t pins() const { return ram_.use_count() - 1; }

  Checked<pid_t> process() override { return pid; }
  pid_t inner_pid() override { return pid % 10; }
  Checked<gate::ClientLiveness> liveness() override {
    return gate::ClientLiveness{pid, nullptr, [flag = ended] { return flag->load(); }};
  }

  Checked<> read(uint64_t address, std::span<std::byte> to) override {
    std::ranges::copy(TRY(memory(address, to.size())), to.begin());
    for (size_t i = 0; i < to.size(); ++i) reads.push_back(address + i);
    if (after_read) after_read();
    return {};
  }
  Checked<> write(uint64_t address, std::span<const std::byte> from) override {
    if (!writable) return refuse(rules::kBadAddress, "");
    std::ranges::copy(from, TRY(memory(address, from.size())).begin());
    bytes_written += from.size();
    return {};
  }
  Checked<drivers::DmaMemory> share(Extent range, Access access) override {
    if (!Extent{kRam, kRam + kRamSize}.contains(range)) return refuse(rules::kBadAddress, "");
    shared.push_back(access);
    return drivers::DmaMemory{range.start - kRam + worker_ram, ram_};
  }

  Checked<os::UniqueFd> dup_fd(int number, policy::DescriptorIn::Type type) override {
    if (number != (type == policy::DescriptorIn::Type::kEventfd ? kEventFd : kFileFd)) {
      return refuse(rules::kBadDescriptor, "");
    }
    os::UniqueFd copy = os::make_eventfd().value();
    lent.push_back(copy.get());
    return copy;
  }
  Checked<gate::FileRef> find_file(int number) override {
    if (!files.contains(number)) return refuse(rules::kBadDescriptor, "");
    return files.at(number);
  }

  SysResult<int64_t> receive(gate::FileRef file) override {
    if (!accepts_files) return fail(EMFILE);
    files[next_number_] = std::move(file);
    return next_number_++;
  }
  Checked<int64_t> receive(const gate::MapRequest& /*request*/, gate::MappingPlan plan) override {
    plans.push_back(std::move(plan));
    return 0;
  }
  SysResult<int64_t> receive(uint64_t /*bytes*/, gate::Allowance allowance) override {
    allowances.push_back(std::move(allowance));
    return 0;
  }
  SysResult<int64_t> wait_for(const std::function<SysResult<int64_t>()>& call) override {
    ++waits;
    return call();
  }

 private:
  Checked<std::span<std::byte>> memory(uint64_t address, size_t length) {
    if (length == 0) return std::span<std::byte>();
    const auto range = Extent::of(address, length);
    if (!range || !Extent{kArgument, kMemoryEnd}.contains(*range)) {
      return refuse(rules::kBadAddress, "");
    }
    return std::span(memory_).subspan(address - kArgument, length);
  }

  std::vector<std::byte> memory_ = std::vector<std::byte>(kMemoryEnd - kArgument);
  std::shared_ptr<const int> ram_ = std::make_shared<int>();
  int next_number_ = kFirstDeviceFd;
};

using Lines = std::vector<std::string>;

// What all the files of the fake devices share. Files are numbered from 500 as they are opened.
struct FakeDriver {
  Lines calls;
  int next_number = 500;
  int open_files = 0;
  int open_error = 0;
  uint64_t last_argument = 0;
  std::function<SysResult<int64_t>(uint64_t)> next_answer;  // for one ioctl; others return 0
  std::vector<std::byte> written;
  os::UniqueFd memory = os::make_memfd("fake-driver", 0x20000).value();  // behind every mapping

  Lines take_calls() { return std::exchange(calls, {}); }

  void fail_next(int error) {
    next_answer = [error](uint64_t) { return fail(error); };
  }
  // Has the next ioctl run `act` on its argument, and succeed.
  template <class T>
  void on_next(std::function<void(T&)> act) {
    next_answer = [act = std::move(act)](uint64_t address) {
      act(*pointer_to<T>(address));
      return 0;
    };
  }
  template <class T>
  void capture_next(T& seen) {
    on_next<T>([&seen](T& argument) { seen = argument; });
  }
};

class FakeFile final : public drivers::DriverFile {
 public:
  FakeFile(FakeDriver& driver, int number) : driver_(driver), number_(number) {
    ++driver_.open_files;
  }
  FakeFile(const FakeFile&) = delete;
  FakeFile(FakeFile&&) = delete;
  FakeFile& operator=(const FakeFile&) = delete;
  FakeFile& operator=(FakeFile&&) = delete;
  ~FakeFile() override { --driver_.open_files; }

  int number() const override { return number_; }

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    driver_.calls.push_back(fmt::format("{} ioctl {:#x}", number_, request));
    driver_.last_argument = argument;
    const auto answer = std::exchange(driver_.next_answer, nullptr);
    return answer ? answer(argument) : 0;
  }
  SysResult<std::vector<drivers::Pages>> pages(Extent offsets, Access /*access*/) override {
    record("pages", offsets.start, offsets.length());
    return std::vector{drivers::Pages{offsets, driver_.memory.get(), offsets.start}};
  }
  SysResult<size_t> pread(uint64_t offset, std::span<std::byte> data) override {
    record("pread", offset, data.size());
    std::ranges::fill(data, std::byte{0xab});
    return data.size();
  }
  SysResult<size_t> pwrite(uint64_t offset, std::span<const std::byte> data) override {
    record("pwrite", offset, data.size());
    driver_.written.assign(data.begin(), data.end());
    return data.size();
  }
  SysResult<std::unique_ptr<drivers::DriverFile>> take_descriptor(int number) override {
    return std::make_unique<FakeFile>(driver_, number);
  }

 private:
  void record(std::string_view call, uint64_t offset, uint64_t length) {
    driver_.calls.push_back(fmt::format("{} {} {:#x}+{:#x}", number_, call, offset, length));
  }

  FakeDriver& driver_;
  int number_;
};

class FakeBackend final : public drivers::Backend {
 public:
  explicit FakeBackend(FakeDriver& driver) : driver_(driver) {}

  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& node,
                                                       Access /*access*/) override {
    driver_.calls.push_back("open " + node);
    if (driver_.open_error != 0) return fail(driver_.open_error);
    return std::make_unique<FakeFile>(driver_, driver_.next_number++);
  }

 private:
  FakeDriver& driver_;
};

}  // namespace devgate::test
