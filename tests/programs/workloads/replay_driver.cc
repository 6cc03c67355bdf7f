// Takes the place of the NVIDIA model in replay_worker. It expects the calls of a recording, in
// order, and gives the recorded answers. Its verdict goes to the worker's standard error.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "drivers/families.h"
#include "policy/base/cast.h"
#include "proxy/os/files.h"
#include "tests/programs/workloads/replay_script.h"

namespace devgate::replay {
namespace {

constexpr uint32_t kCardInfo = 0xC90046C8;
constexpr uint32_t kRmFree = 0xC0104629;
constexpr uint32_t kUvmInitialize = 0x30000001;
constexpr uint32_t kUvmFree = 34;
constexpr uint32_t kUvmPageableMemAccess = 39;

// Far from the client's descriptors, and from the recorded ones.
constexpr int kFirstNumber = 70'000;

std::optional<Script> script_beside_program() noexcept {
  std::ifstream text(std::filesystem::read_symlink("/proc/self/exe").replace_filename("script"));
  return read_script(text);
}

// It is read before main, since the worker's jail has no files.
const std::optional<Script> kScript = script_beside_program();

void say(const std::string& line) {
  std::ignore = os::write_all(STDERR_FILENO, "recorded driver: " + line + "\n");
}

uint64_t load(const Bytes& bytes, size_t offset, size_t width) {
  uint64_t value = 0;
  std::memcpy(&value, &bytes.at(offset), width);
  return value;
}

void store(Bytes& bytes, const Slot& slot, uint64_t value) {
  std::memcpy(&bytes.at(slot.offset), &value, slot.width);
}

struct FileState {
  std::string node;
  int number = 0;
  bool used = false;
  bool awaits_probe = false;
};

class RecordedDriver final : public drivers::Backend {
 public:
  RecordedDriver(drivers::ModelHost& host, const Script& script) : host_(host), script_(script) {}

  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& node,
                                                       Access access) override;

  SysResult<int64_t> ioctl(FileState& file, uint32_t request, uint64_t argument) {
    const std::scoped_lock lock(mutex_);
    const bool is_first = !std::exchange(file.used, true);
    // The libraries always send something else before they list the cards.
    if (request == kCardInfo && is_first && !std::exchange(guard_has_listed_, true)) {
      std::erase_if(files_, [&](const auto& each) { return each.get() == &file; });
      TRY(host_.copy_to_user(argument, script_.card_info));
      return 0;
    }
    if (request == kUvmPageableMemAccess && std::exchange(file.awaits_probe, false)) {
      TRY(drivers::copy_out(host_, argument, uint64_t{0}));
      return 0;
    }
    if (is_clean_up(file, request, argument)) return 0;

    const std::string what = fmt::format("ioctl {:#x}", request);
    const Call& call = *TRY(expect(file, what, [&](const Call& next) {
      return next.mapped.empty() && next.request == request;
    }));
    if (!call.buffers.empty()) TRY(judge(call, exchange(call, 0, argument)));
    file.awaits_probe = request == kUvmInitialize;
    advance();
    return 0;
  }

  SysResult<std::vector<drivers::Pages>> pages(const FileState& file, Extent offsets,
                                               Access access) {
    const std::scoped_lock lock(mutex_);
    const std::string what = fmt::format("mmap of {:#x} to {:#x}", offsets.start, offsets.end);
    const Call& call =
        *TRY(expect(file, what, [&](const Call& next) { return next.mapped == offsets; }));
    const std::shared_ptr<drivers::DeviceMemory> memory =
        TRY(host_.allocate(offsets.length(), access));
    memory->words().front() = memory->words().back() = call.marker;
    advance();
    return std::vector<drivers::Pages>{{offsets, memory->descriptor(), 0, memory}};
  }

 private:
  bool is_on(const Call& call, const FileState& file) const {
    return call.file < files_.size() && files_[call.file].get() == &file && call.node == file.node;
  }

  // The guard frees what is left on a file when the client has closed it, at no fixed moment.
  bool is_clean_up(const FileState& file, uint32_t request, uint64_t argument) const {
    if (request != kRmFree && request != kUvmFree) return false;
    const auto to_come = std::span(script_.calls).subspan(next_);
    if (std::ranges::any_of(to_come, [&](const Call& call) { return is_on(call, file); }))
      return false;
    if (request == kUvmFree) return true;
    const auto handles = drivers::copy_in<std::array<uint32_t, 3>>(host_, argument);
    return handles && handles->front() == handles->back();
  }

  SysResult<const Call*> expect(const FileState& file, const std::string& what, auto matches) {
    if (next_ == script_.calls.size()) {
      say(fmt::format("{} on {} came after the last call", what, file.node));
      return fail(EIO);
    }
    const Call& call = script_.calls[next_];
    if (!is_on(call, file) || !matches(call))
      TRY(judge(call, fail(fmt::format("{} on {} came instead", what, file.node))));
    if (file.awaits_probe) TRY(judge(call, fail("the guard has not asked about pageable access")));
    return &call;
  }

  static SysResult<> judge(const Call& call, const Result<>& outcome) {
    if (outcome) return {};
    say(call.name + ": " + outcome.error().message);
    return fail(EIO);
  }

  void advance() {
    if (++next_ == script_.calls.size()) say(fmt::format("all {} calls came", next_));
  }

  // Checks one buffer and those below it, and overwrites them with the answer.
  Result<> exchange(const Call& call, size_t index, uint64_t address) {
    const Buffer& buffer = call.buffers.at(index);
    const auto fault = [&](size_t offset, const std::string& problem) {
      return fail(fmt::format("buffer {} at {} {}", index, offset, problem));
    };
    Bytes given(buffer.in.size());
    if (!host_.copy_from_user(given, address)) return fault(0, "cannot be read");
    for (size_t offset = 0; offset + 8 <= given.size(); offset += 4) {
      if (script_.client_addresses.contains(load(given, offset, 8)))
        return fault(offset, "holds an address of the sandbox");
    }

    Bytes expected = buffer.in;
    Bytes answer = buffer.out;
    for (const Slot& slot : buffer.slots) {
      const uint64_t value = load(given, slot.offset, slot.width);
      if (slot.kind == Slot::Kind::kPointer) {
        TRY(exchange(call, slot.target, value));
      } else if (const Result<> checked = check(call, slot, value); !checked) {
        return fault(slot.offset, checked.error().message);
      }
      store(expected, slot, value);
      // The real driver overwrites some, such as an event's descriptor.
      if (load(buffer.out, slot.offset, slot.width) == load(buffer.in, slot.offset, slot.width))
        store(answer, slot, value);
    }
    if (const auto [got, wanted] = std::ranges::mismatch(given, expected); got != given.end()) {
      return fault(static_cast<size_t>(got - given.begin()),
                   fmt::format("holds {:#x}, not {:#x}", std::to_integer<int>(*got),
                               std::to_integer<int>(*wanted)));
    }
    if (!host_.copy_to_user(address, answer)) return fault(0, "cannot be written");
    return {};
  }

  Result<> check(const Call& call, const Slot& slot, uint64_t value) const {
    if (slot.kind == Slot::Kind::kPin) {
      for (const uint64_t address : {value, value + slot.target - sizeof(uint64_t)}) {
        if (drivers::copy_in<uint64_t>(host_, address).value_or(0) != call.marker)
          return fail("does not lead to the client's memory");
      }
      return {};
    }
    if (script_.client_descriptors.contains(value))
      return fail("holds a descriptor of the sandbox");
    if (slot.target >= files_.size() || value != as_register(files_[slot.target]->number))
      return fail(fmt::format("holds {}, which is not the number of file {}", value, slot.target));
    return {};
  }

  drivers::ModelHost& host_;
  const Script& script_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<FileState>> files_;  // the client's, in the order of its opens
  int next_number_ = kFirstNumber;
  size_t next_ = 0;
  bool guard_has_listed_ = false;
};

class RecordedFile final : public drivers::DriverFile {
 public:
  RecordedFile(RecordedDriver& driver, std::shared_ptr<FileState> state)
      : driver_(driver), state_(std::move(state)) {}

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    return driver_.ioctl(*state_, request, argument);
  }

  SysResult<std::vector<drivers::Pages>> pages(Extent offsets, Access access) override {
    return driver_.pages(*state_, offsets, access);
  }

  int number() const override { return state_->number; }

 private:
  RecordedDriver& driver_;
  std::shared_ptr<FileState> state_;
};

SysResult<std::unique_ptr<drivers::DriverFile>> RecordedDriver::open(const std::string& node,
                                                                     Access /*access*/) {
  const std::scoped_lock lock(mutex_);
  files_.push_back(std::make_shared<FileState>(FileState{node, next_number_++}));
  return std::make_unique<RecordedFile>(*this, files_.back());
}

std::unique_ptr<drivers::Backend> make_recorded_driver(std::string_view /*name*/,
                                                       drivers::ModelHost& host,
                                                       const drivers::ModelSettings& /*settings*/) {
  if (!kScript) {
    say("the script beside the program is missing or malformed");
    std::abort();
  }
  return std::make_unique<RecordedDriver>(host, *kScript);
}

}  // namespace

extern "C" const drivers::MakeModel kMakeModel = &make_recorded_driver;

}  // namespace devgate::replay
