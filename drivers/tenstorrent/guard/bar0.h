// Checks the loads and stores in BAR0 that the policy's windows have allowed.
#pragma once

#include "drivers/guard.h"
#include "drivers/tenstorrent/guard/card.h"
#include "drivers/tenstorrent/guard/holdings.h"

namespace devgate::tenstorrent::guard {

class Bar0 {
 public:
  Checked<Action> admit(const Rules& rules, Holdings& holdings, Card& card, uint64_t offset,
                        std::span<std::byte> data, bool write);

 private:
  Checked<> judge_message_store(const Rules& rules, const Rule& rule, Card& card, uint64_t offset,
                                std::span<const std::byte> data) const;

  bool arc_is_wired_ = false;  // true once this has been verified
  bool has_code_ = false;      // an allowed message waits for its doorbell
};

}  // namespace devgate::tenstorrent::guard
