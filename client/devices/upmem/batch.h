// Commands that go to a rank together, and the answers that they bring back.
#pragma once

#include <vector>

#include "client/devices/upmem/abi.h"
#include "client/devices/upmem/words.h"

namespace devgate::library::upmem {

using Cis = uint8_t;     // a bit for each control interface
using Slots = uint64_t;  // a bit for each DPU, so a byte for each row

inline constexpr Cis kAllCis = 0xFF;
inline constexpr Slots kAllSlots = ~Slots{0};

constexpr Slots only(size_t slot) { return Slots{1} << slot; }
constexpr bool has(uint64_t mask, size_t bit) { return (mask >> bit & 1) != 0; }
constexpr Cis row_of(Slots slots, size_t member) {
  return static_cast<Cis>(slots >> (member * kCis));
}

// A batch assumes nothing about what the interfaces were sent before it.
class Batch {
 public:
  struct Step {
    uint32_t request = 0;
    Commands words{};
    Cis must_answer = 0;
  };
  struct Answer {
    size_t step = 0;
  };

  void commit(const Commands& words) { steps_.push_back({DPU_RANK_IOCTL_COMMIT_COMMANDS, words}); }
  Answer update(Cis must_answer) {
    steps_.push_back({DPU_RANK_IOCTL_UPDATE_COMMANDS, {}, must_answer});
    return {steps_.size() - 1};
  }

  void send_to_all(uint64_t word) {
    Commands words{};
    words.fill(word);
    commit(words);
  }

  // Sends `operation_for(ci)` to each current interface. A structure is sent only when it changes.
  template <class OperationFor>
  void add_each(const OperationFor& operation_for) {
    Commands structures{};
    Commands frames{};
    for (size_t ci = 0; ci < kCis; ++ci) {
      if (!has(current_, ci)) continue;
      const Operation operation = operation_for(ci);
      if (latched_[ci] != operation.structure) structures[ci] = latched_[ci] = operation.structure;
      frames[ci] = operation.frame;
    }
    if (structures != Commands{}) commit(structures);
    commit(frames);
  }
  void add(Operation operation) {
    add_each([&](size_t /*ci*/) { return operation; });
  }
  Answer ask(Operation operation) {
    add(operation);
    return update(current_);
  }

  // Later operations go to the DPUs that `select_all` or `select` has selected.
  void select_all() {
    current_ = kAllCis;
    add(word::kSelectAll);
  }
  void select(size_t member, Cis cis = kAllCis) {
    current_ = cis;
    add(word::select_member(member));
  }

  // Calls `fill(member)` with each row's share of `slots` selected.
  template <class Fill>
  void for_rows(Slots slots, const Fill& fill) {
    for (size_t member = 0; member < kDpusPerCi; ++member) {
      if (row_of(slots, member) == 0) continue;
      select(member, row_of(slots, member));
      fill(member);
    }
  }
  // Calls `fill` for operations that are the same on every DPU. A whole rank needs only one call.
  template <class Fill>
  void for_dpus(Slots slots, const Fill& fill) {
    if (slots == kAllSlots) {
      select_all();
      fill();
    } else {
      for_rows(slots, [&](size_t /*member*/) { fill(); });
    }
  }

  std::vector<Step>& steps() { return steps_; }

  // The methods below read the results of a batch that has run.
  const Commands& shown(Answer answer) const { return steps_[answer.step].words; }
  uint32_t value(Answer answer, size_t ci) const {
    return static_cast<uint32_t>(shown(answer)[ci]);
  }
  // Decodes an answer in which each interface has a bit for each of its DPUs.
  Slots slots(Answer answer) const {
    Slots found = 0;
    for (size_t slot = 0; slot < kSlots; ++slot) {
      if (has(value(answer, slot % kCis), slot / kCis)) found |= only(slot);
    }
    return found;
  }

 private:
  std::vector<Step> steps_;
  Commands latched_{};
  Cis current_ = kAllCis;
};

}  // namespace devgate::library::upmem
