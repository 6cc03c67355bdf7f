// Threads that use a range while the main thread works on it.
#pragma once

#include <atomic>
#include <vector>

#include "tests/programs/memory/range.h"
#include "tests/programs/memory/transcript.h"

namespace sequences {

// Keeps adding to the counter of each writable slot. The slots must stay writable meanwhile.
class StoringSibling {
 public:
  explicit StoringSibling(const Range& range);

  // Puts the counters back, and gives how many of them had lost a store.
  size_t Finish();

 private:
  struct Counter {
    volatile uint64_t* word;
    uint64_t before;
  };

  std::vector<Counter> counters_;
  std::atomic<uint64_t> rounds_ = 0;
  std::jthread thread_;
};

// One read() into `bytes` or one write() from them, on a pipe. When the constructor returns, the
// call is asleep in the kernel or has already ended.
class BlockedSibling {
 public:
  enum class Call { kRead, kWrite };

  BlockedSibling(Call call, std::span<char> bytes);

  [[nodiscard]] bool is_blocked() const { return !done_; }

  // Lets the call end, and adds a line with its result. A read gets bytes of that value.
  void Finish(char value, Transcript& transcript);

 private:
  BlockedSibling(Call call, std::span<char> bytes, std::array<int, 2> pipe);

  [[nodiscard]] bool IsAsleepInCall() const;
  std::vector<char> Drain();

  Call call_;
  std::span<char> bytes_;
  Fd read_end_;
  Fd write_end_;
  Fd ended_ = NewEventFd();
  std::atomic<pid_t> id_ = 0;
  std::atomic<bool> done_ = false;
  ssize_t result_ = 0;
  const char* outcome_ = "";
  std::thread thread_;
};

}  // namespace sequences
