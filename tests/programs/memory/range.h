// The addresses that a sequence works on, divided into equal slots. Operations move memory about
// within them, and nothing else in the process comes to lie there.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "tests/programs/workloads/workload.h"

namespace sequences {

using namespace workload;

enum class Kind { kAnonymous, kHeap, kStack, kFile, kMemfd, kThp, kHugetlb };

// Throws if no kind has that name.
Kind KindNamed(const std::string& name);

inline constexpr size_t kMostSlots = 24;

struct Slots {
  size_t first = 0;
  size_t count = 0;

  [[nodiscard]] size_t end() const { return first + count; }
  [[nodiscard]] uint32_t mask() const { return ((1U << count) - 1) << first; }
  [[nodiscard]] std::string name() const {
    return std::to_string(first) + ".." + std::to_string(end() - 1);
  }
};

class Range {
 public:
  // `frame` is room in a live frame of the main thread's stack. A roomy range leaves its last
  // slots unmapped. A roomy stack range is instead the stack's lowest pages, as a buffer is once
  // its function has returned.
  Range(Kind kind, std::span<char> frame, bool roomy);

  static size_t SlotSize(Kind kind);

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] size_t slot_size() const { return SlotSize(kind_); }
  [[nodiscard]] Slots all() const { return {0, kind_ == Kind::kHugetlb ? 6 : kMostSlots}; }
  [[nodiscard]] char* At(size_t slot) const { return start_ + (slot * slot_size()); }
  [[nodiscard]] std::span<char> Bytes(Slots slots) const {
    return {At(slots.first), At(slots.end())};
  }

  // Both replace what is there, and give 0 or -1.
  [[nodiscard]] int MapOwnKind(Slots slots) const;
  [[nodiscard]] int MapAnonymous(Slots slots, int flags = 0) const;

  // Changes the file behind a memfd range. It shows through pages that were never copied.
  void FillFile(Slots slots, char value) const;

  // An address below all that the stack has been so far.
  char* NextStackPage() { return stack_bottom_ -= 4 * kPage; }

 private:
  void PlaceOnHeap(Slots mapped);
  void PlaceOnStack(std::span<char> frame, bool lowest);

  Kind kind_;
  char* start_ = nullptr;
  char* stack_bottom_;
  std::optional<Fd> file_;
};

}  // namespace sequences
