// The driver: who may open the rank, its ioctls, and its last close.
#include "drivers/upmem/model/model.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "drivers/upmem/model/rank.h"

namespace devgate::drivers::upmem {
namespace model {
namespace {

class Driver final : public Backend {
 public:
  Driver(Chip chip, ModelHost& host, const ModelSettings& settings)
      : host_(host), rank_(spec_of(chip), settings.faults, journal_) {
    enabled_dpus_.fill(0xFF);
  }

  SysResult<std::unique_ptr<DriverFile>> open(const std::string& node, Access access) override;

  void release() {
    const std::scoped_lock lock(mutex_);
    if (--usage_count_ > 0) return;
    debug_mode_ = false;
    enter_saving_mode();
  }

  // The real driver has no lock, and its calls share buffers.
  SysResult<> ioctl(uint32_t request, uint64_t argument) {
    const bool alone = calls_in_progress_++ == 0;
    const std::scoped_lock lock(mutex_);
    ++journal_.ioctls;
    journal_.record_unless(alone, Harm::kConcurrentIoctls);
    const SysResult<> outcome = dispatch(request, argument);
    --calls_in_progress_;
    return outcome;
  }

  Journal journal() {
    const std::scoped_lock lock(mutex_);
    journal_.mram_chunks = rank_.mram_chunks();
    return journal_;
  }

  void ignore_words(size_t ci, uint64_t count) {
    const std::scoped_lock lock(mutex_);
    rank_.interface(ci).ignore_words(count);
  }

 private:
  SysResult<> dispatch(uint32_t request, uint64_t argument) {
    switch (request) {
      case DPU_RANK_IOCTL_WRITE_TO_RANK:
        ++journal_.transfers;
        rank_.write(TRY(copy_in<dpu_transfer_mram>(host_, argument)));
        return {};
      case DPU_RANK_IOCTL_READ_FROM_RANK:
        ++journal_.transfers;
        rank_.read(TRY(copy_in<dpu_transfer_mram>(host_, argument)));
        return {};
      case DPU_RANK_IOCTL_COMMIT_COMMANDS:
        ++journal_.commits;
        rank_.commit(TRY(copy_in<Commands>(host_, argument)));
        return {};
      case DPU_RANK_IOCTL_UPDATE_COMMANDS:
        ++journal_.updates;
        return copy_out(host_, argument, rank_.results());
      case DPU_RANK_IOCTL_DEBUG_MODE:
        debug_mode_ = argument != 0;
        journal_.record_unless(!debug_mode_, Harm::kDebugMode);
        return {};
      case DPU_RANK_IOCTL_SLICE_INFO:
        std::ranges::transform(TRY(copy_in<SliceInfo>(host_, argument)), enabled_dpus_.begin(),
                               &dpu_configuration_slice_info::enabled_dpus);
        return {};
      default:
        return fail(EINVAL);
    }
  }

  // A rank with a DPU in fault is left for a debugger. Nothing is wiped either way.
  void enter_saving_mode() {
    send_to_enabled(0x1100'0000'0000'0000);
    send_to_enabled(0x3300'0000'0002'FF08);  // select all
    send_to_enabled(0x3300'0000'0000'0280);  // which are in fault?
    const Commands in_fault = rank_.results();
    for (size_t ci = 0; ci < kCis; ++ci) {
      if ((in_fault[ci] & enabled_dpus_[ci] & 0xFF) != 0) return;
    }
    send_to_enabled(0x01FF'0000'0000'FF00);  // soft reset, to the slowest clock
  }

  void send_to_enabled(uint64_t word) {
    Commands words{};
    for (size_t ci = 0; ci < kCis; ++ci) words[ci] = enabled_dpus_[ci] != 0 ? word : 0;
    rank_.commit(words);
  }

  ModelHost& host_;
  std::atomic<uint32_t> calls_in_progress_ = 0;
  std::mutex mutex_;
  Journal journal_;
  Rank rank_;
  std::array<uint32_t, kCis> enabled_dpus_{};
  uint32_t usage_count_ = 0;
  bool debug_mode_ = false;
};

class RankFile final : public DriverFile {
 public:
  explicit RankFile(Driver& driver) : driver_(driver) {}
  RankFile(const RankFile&) = delete;
  RankFile& operator=(const RankFile&) = delete;
  ~RankFile() override { driver_.release(); }

  SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
    TRY(driver_.ioctl(request, argument));
    return 0;
  }

  SysResult<std::vector<Pages>> pages(Extent /*offsets*/, Access /*access*/) override {
    return fail(EINVAL);
  }

  SysResult<std::unique_ptr<DeviceMapping>> map(Extent /*offsets*/, Access /*access*/) override {
    return fail(EINVAL);
  }

 private:
  Driver& driver_;
};

// A rank has only one node, and the driver never looks at how it was opened.
SysResult<std::unique_ptr<DriverFile>> Driver::open(const std::string& /*node*/,
                                                    Access /*access*/) {
  const std::scoped_lock lock(mutex_);
  if (usage_count_ > 0 && !debug_mode_) return fail(EINVAL);
  ++usage_count_;
  return std::make_unique<RankFile>(*this);
}

}  // namespace

Journal journal_of(Backend& backend) { return dynamic_cast<Driver&>(backend).journal(); }

void ignore_words(Backend& backend, size_t ci, uint64_t count) {
  dynamic_cast<Driver&>(backend).ignore_words(ci, count);
}

}  // namespace model

std::unique_ptr<Backend> make_model(Chip chip, ModelHost& host, const ModelSettings& settings) {
  return std::make_unique<model::Driver>(chip, host, settings);
}

}  // namespace devgate::drivers::upmem
