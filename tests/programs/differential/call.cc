#include "tests/programs/differential/call.h"

#include <fmt/format.h>

#include <algorithm>

namespace devgate::differential {
namespace {

constexpr std::array<std::string_view, kSlots> kSlotNames{"container-a", "container-b", "group",
                                                          "other-group", "device-a",    "device-b"};

// In 32-bit words, with a run of equal ones at the end shown once.
std::string describe(const std::vector<std::byte>& bytes) {
  auto padded = bytes;
  padded.resize((bytes.size() + 3) / 4 * 4);
  std::vector<uint32_t> words;
  for (size_t at = 0; at < padded.size(); at += 4) words.push_back(word_at(padded, at));
  while (words.size() > 1 && words.back() == words[words.size() - 2]) words.pop_back();
  return fmt::format("{} bytes [{:x}]", bytes.size(), fmt::join(words, " "));
}

}  // namespace

std::string describe(const Call& call) {
  std::string text = fmt::format("{} on {}: request {:#x}, value {:#x}, length {:#x}, {}",
                                 call.kind, kSlotNames.at(call.slot), call.request, call.value,
                                 call.length, describe(call.bytes));
  for (const Reference& reference : call.references) {
    text += reference.eventfd ? fmt::format(", eventfd {}", reference.index)
                              : fmt::format(", {}", kSlotNames.at(reference.index));
    text += fmt::format(" at {}", reference.at);
  }
  return text;
}

std::string describe(const Outcome& outcome) {
  return fmt::format(
      "{}, {}, signals {}",
      outcome.error == 0 ? std::to_string(outcome.value) : strerrorname_np(outcome.error),
      describe(outcome.bytes), fmt::join(outcome.signals, " "));
}

}  // namespace devgate::differential
