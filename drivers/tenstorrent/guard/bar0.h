// Checks the loads and stores in BAR0 that the policy's windows have allowed.
#pragma once

#include "drivers/api/guard.h"
#include "drivers/tenstorrent/guard/card.h"
#include "drivers/tenstorrent/guard/resources.h"

namespace devgate::drivers::tenstorrent::guard {

class Bar0 {
 public:
  Checked<Action> admit(const Rules& rules, Resources& resources, Card& card, uint64_t offset,
                        std::span<std::byte> data, bool write);

 private:
  Checked<> check_message_store(const Rules& rules, const Rule& rule, Card& card, uint64_t offset,
                                std::span<const std::byte> data) const;

  bool arc_is_wired_ = false;  // true once this has been verified
  bool has_code_ = false;      // an allowed message waits for its doorbell
};

}  // namespace devgate::drivers::tenstorrent::guard
