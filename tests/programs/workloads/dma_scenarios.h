// What the dma_* workloads have in common. Each scenario must also pass natively, as the control.
#pragma once

#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "tests/programs/memory/pinning.h"

namespace dma_scenarios {

using namespace pinning;
using tpu_client::IsAll;

inline constexpr size_t kMiB = size_t{1} << 20;

// The VM's tests set $EMULATED, since they cannot afford the full sizes.
inline bool IsEmulated() { return std::getenv("EMULATED") != nullptr; }

// How far memory has come in its use for DMA.
enum class Phase {
  kPinned,
  kUnmapped,   // The sandbox may still keep it ready for the next mapping.
  kGivenBack,  // A fork has followed the unmapping, which ends that.
};

inline std::string NameOf(Phase phase) {
  if (phase == Phase::kPinned) return "pinned";
  return phase == Phase::kUnmapped ? "unmapped" : "given-back";
}

inline void GiveBack() {
  InChild([] {});
}

inline Pin BringTo(Phase phase, Device& device, std::span<char> memory) {
  const Pin pin = device.PinMemory(memory);
  if (phase != Phase::kPinned) device.Unpin(pin);
  if (phase == Phase::kGivenBack) GiveBack();
  return pin;
}

inline std::span<char> Filled(std::span<char> memory, char value) {
  std::ranges::fill(memory, value);
  return memory;
}

inline void Advise(std::span<char> memory, int advice) {
  Check(madvise(memory.data(), memory.size(), advice), "madvise");
}

// A thread whose failure ends the program, since the others may be waiting for it.
class Sibling {
 public:
  explicit Sibling(std::function<void()> work)
      : thread_([work = std::move(work)] {
          if (Report(work) != 0) _exit(1);
        }) {}

 private:
  std::jthread thread_;
};

// A sibling that does its work again and again. The first round is over when the constructor is.
class BusySibling {
 public:
  explicit BusySibling(std::function<void()> round)
      : sibling_([this, round = std::move(round)] {
          for (; !stop_; ++rounds_) round();
        }) {
    WaitUntil([this] { return rounds_ > 0; }, "the sibling's start");
  }
  BusySibling(const BusySibling&) = delete;
  BusySibling& operator=(const BusySibling&) = delete;
  ~BusySibling() { stop_ = true; }

 private:
  std::atomic<bool> stop_ = false;
  std::atomic<uint64_t> rounds_ = 0;
  Sibling sibling_;
};

// Like RunScenario, for scenarios that take parameters.
class Scenarios {
 public:
  void Add(const std::string& name, std::function<void()> work) {
    all_.emplace(name, std::move(work));
  }

  // Adds NAME/PHASE for each phase.
  void Add(const std::string& name, std::initializer_list<Phase> phases,
           const std::function<void(Phase)>& work) {
    for (const Phase phase : phases) Add(name + "/" + NameOf(phase), [=] { work(phase); });
  }

  int Run(int count, char** words) const {
    if (count < 2) {
      for (const auto& entry : all_) std::puts(entry.first.c_str());
      return 0;
    }
    return Report([&] {
      all_.at(words[1])();
      std::printf("ok %s\n", words[1]);
    });
  }

 private:
  std::map<std::string, std::function<void()>> all_;
};

}  // namespace dma_scenarios
