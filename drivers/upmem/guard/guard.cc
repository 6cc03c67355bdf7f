#include "drivers/upmem/guard/guard.h"

#include <fmt/core.h>

#include "drivers/api/bytes.h"
#include "drivers/upmem/guard/result.h"
#include "drivers/upmem/guard/rule_checker.h"

namespace devgate::drivers::upmem::guard {
namespace {

constexpr Rule kDebugMode{"guard.debug-mode",
                          "Debug mode would let other processes open the rank."};
constexpr Rule kUnreachable{"guard.unreachable",
                            "The rank did not give what is needed to judge this.", EIO};

class RankGuard final : public Guard {
 public:
  explicit RankGuard(RuleChecker checker) : checker_(std::move(checker)) {}

  // Every ioctl takes the guard's lock, since the driver has no lock and its calls share buffers.
  bool watches(const policy::Ioctl& /*ioctl*/) const override { return true; }

  Checked<Disposition> admit(const GuardedIoctl& call) override {
    switch (call.ioctl.request) {
      case DPU_RANK_IOCTL_COMMIT_COMMANDS:
        TRY(admit_commands(call.file, copy_as<Commands>(call.argument)));
        break;
      case DPU_RANK_IOCTL_UPDATE_COMMANDS:
        break;
      case DPU_RANK_IOCTL_READ_FROM_RANK:
        TRY(checker_.read(copy_as<dpu_transfer_mram>(call.argument)));
        break;
      case DPU_RANK_IOCTL_WRITE_TO_RANK: {
        auto transfer = copy_as<dpu_transfer_mram>(call.argument);
        TRY(checker_.write(transfer, shadows_));
        std::ranges::copy(bytes_in(transfer), call.argument.begin());
        break;
      }
      case DPU_RANK_IOCTL_SLICE_INFO:
        for (const auto& slice : copy_as<SliceInfo>(call.argument)) TRY(RuleChecker::slice(slice));
        break;
      default:
        return refuse(kDebugMode, "");
    }
    return Disposition::kForward;
  }

  // A word that is sent before the previous one has finished may be lost.
  void succeeded(const GuardedIoctl& call) override {
    if (call.ioctl.request != DPU_RANK_IOCTL_COMMIT_COMMANDS) return;
    for (int poll = 0; poll < kMaxPolls && std::ranges::any_of(shadows_, &Shadow::is_waiting);
         ++poll) {
      if (!observe(call.file)) return;
    }
  }

  // The driver sends its own words on a close, so the shadows are discarded.
  void closing(DriverFile& /*file*/) override { shadows_ = {}; }

 private:
  SysResult<Commands> observe(DriverFile& file) {
    const Commands results = TRY(call_driver(file, DPU_RANK_IOCTL_UPDATE_COMMANDS, Commands{}));
    for (size_t ci = 0; ci < kCis; ++ci) shadows_[ci].observe(results[ci]);
    return results;
  }

  Checked<Command> check_word(size_t ci, uint64_t word) const {
    const Command command = TRY(shadows_[ci].interpret(word));
    TRY(checker_.command(command, uint64_t{shadows_[ci].selected()} << (ci * kDpusPerCi)));
    return command;
  }

  Checked<> admit_commands(DriverFile& file, const Commands& words) {
    const SysResult<Commands> before = observe(file);
    if (!before) return refuse(kUnreachable.with(before.error().value), "its results");
    std::array<Command, kCis> commands;
    for (size_t ci = 0; ci < kCis; ++ci) {
      if (words[ci] == 0) continue;
      const Checked<Command> command = check_word(ci, words[ci]);
      if (!command) {
        const auto& [rule, detail] = command.error();
        return refuse(rule, fmt::format("ci={} word={:#018x}{}{}", ci, words[ci],
                                        detail.empty() ? "" : " ", detail));
      }
      commands[ci] = *command;
    }
    // The words count as sent from here on, since a call that fails may still have sent them.
    for (size_t ci = 0; ci < kCis; ++ci) {
      if (words[ci] != 0) shadows_[ci].sent(words[ci], commands[ci], (*before)[ci]);
    }
    return {};
  }

  RuleChecker checker_;
  Shadows shadows_;
};

}  // namespace

Result<std::unique_ptr<Guard>> make_guard(const ChipSpec& chip, const policy::Policy& policy) {
  return std::make_unique<RankGuard>(RuleChecker{chip, TRY(read_rules(chip, policy))});
}

}  // namespace devgate::drivers::upmem::guard
