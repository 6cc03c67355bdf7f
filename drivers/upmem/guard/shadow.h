// The guard's copy of one control interface's state. A word is applied only once the chip has
// acknowledged it, since after a missed structure the next frame would run with the previous one.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "drivers/upmem/common/abi.h"
#include "drivers/upmem/guard/command.h"
#include "policy/base/rule.h"

namespace devgate::drivers::upmem::guard {

class Shadow {
 public:
  // What `word` would do now, if that can be known.
  Checked<Command> interpret(uint64_t word) const;

  // `before` is the interface's result just before it was sent the word.
  void sent(uint64_t word, const Command& command, uint64_t before);
  void observe(uint64_t result);
  bool is_waiting() const { return unacknowledged_.has_value(); }

  uint8_t selected() const { return selected_.value_or(0); }

  // Whether the mux blocks the host's writes to this DPU's MRAM.
  bool blocks_host_writes(size_t dpu) const;

 private:
  enum class Stage : uint8_t { kUnknown, kReset, kReady };

  struct Sent {
    uint64_t word = 0;
    Command command;
    uint64_t before = 0;
  };

  struct Dpu {
    std::optional<uint64_t> group;
    uint8_t mux_registers = 0;  // a bit for each register that gives the bank to the DPU
    bool flushed = false;       // since a mux register was last written
  };

  void apply(const Command& command);
  static void apply(const Command& command, Dpu& dpu);

  Stage stage_ = Stage::kUnknown;
  uint64_t structure_ = 0;
  std::optional<uint8_t> selected_;
  std::array<Dpu, kDpusPerCi> dpus_;
  std::optional<Sent> unacknowledged_;
};

}  // namespace devgate::drivers::upmem::guard
