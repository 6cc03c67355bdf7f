// One seed's operations on one range.
#pragma once

#include <random>
#include <set>

#include "tests/programs/memory/children.h"
#include "tests/programs/memory/pinning.h"
#include "tests/programs/memory/range.h"
#include "tests/programs/memory/siblings.h"
#include "tests/programs/memory/transcript.h"

namespace sequences {

inline constexpr size_t kMostPins = 4;

class Sequence {
 public:
  Sequence(uint64_t seed, Range& range, pinning::Device& device, Transcript& transcript)
      : random_(seed), range_(range), device_(device), transcript_(transcript) {}

  static std::vector<std::string> OperationNames();

  void Run(size_t steps, const std::set<std::string>& left_out);

 private:
  struct Operation {
    std::string name;
    size_t weight;
    // It leaves bytes and rights as they are, so it may run beside a storing sibling.
    bool is_gentle;
    std::function<void(Sequence&)> run;
    std::optional<Kind> only_for{};
  };

  struct LivePin {
    pinning::Pin pin;
    Slots slots;
    uint32_t attached;  // the slots that surely still show its pages
  };

  struct WaitingChild {
    pid_t id = -1;
    Fd go = NewEventFd();
  };

  // sequence.cc: the choice of steps, and their lines in the transcript.
  size_t Below(size_t limit) { return random_() % limit; }
  char AnyByte() { return static_cast<char>(random_()); }
  Slots AnySlots(Slots within);
  Slots AnySlots();
  void ChooseOperations(const std::set<std::string>& left_out);
  void Step(bool gently);
  void Begin(Slots slots, const std::string& details = "");
  void End(std::string_view outcome);
  void Detach(Slots slots);
  void LookAsProgram();
  void LookAsDevice(const LivePin& live);
  void Conclude();

  // operations.cc
  static const std::vector<Operation>& Operations();
  void Pin();
  void Unpin();
  void StoreAsProgram();
  void StoreAsDevice();
  void Advise(int advice);
  void Discard(int advice);
  void Free();
  void Collapse();
  void Lock(int (*call)(const void*, size_t));
  void Protect();
  void Unmap();
  void MapOver();
  void Resize(bool grow);
  void Move(int flags);
  void MoveAnywhere(int flags);
  void SetBreak();
  void GrowStack();
  void WriteFile();
  void StartChild(Starter start);
  void FinishChild();
  void RunChildInPlace(Starter start);
  void StoreMeanwhile();
  void Block(BlockedSibling::Call call);
  void Unblock();

  std::mt19937_64 random_;
  Range& range_;
  pinning::Device& device_;
  Transcript& transcript_;
  std::span<char> scratch_ = Map(range_.Bytes(range_.all()).size());

  std::vector<const Operation*> choices_;  // each as many times as its weight
  std::string_view current_;
  size_t step_ = 0;
  // A mapping that is made beside adopted memory cannot merge with it, then or later.
  bool has_pinned_ = false;
  bool has_mapped_since_ = false;

  std::vector<LivePin> pins_;
  std::unique_ptr<WaitingChild> child_;
  std::unique_ptr<BlockedSibling> blocked_;
};

}  // namespace sequences
