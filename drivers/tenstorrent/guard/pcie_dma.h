// The PCIe DMA engine in BAR2. Stores go to shadow registers, and reach the engine together once a
// doorbell write has passed its checks. That write returns only when the transfer is over, so no
// memory can be unpinned and no window retargeted meanwhile.
#pragma once

#include <map>

#include "drivers/api/guard.h"
#include "drivers/tenstorrent/guard/card.h"
#include "drivers/tenstorrent/guard/targets.h"

namespace devgate::drivers::tenstorrent::guard {

class PcieDma {
 public:
  // `offset` is within BAR2. The action gives ETIMEDOUT if the engine never finishes.
  Checked<Action> admit(const Targets& targets, Resources& resources, Card& card, uint64_t offset,
                        std::span<std::byte> data, bool write);

  struct Channel;

 private:
  uint64_t pair(uint64_t offset);
  Checked<> check_host_side(const Channel& channel, const Rule& rule, const Resources& resources);
  Checked<Action> admit_doorbell(const Channel& channel, const Targets& targets,
                                 Resources& resources, Card& card);
  SysResult<> run(const Channel& channel, Card& card);

  std::map<uint64_t, uint32_t> shadow_;
};

}  // namespace devgate::drivers::tenstorrent::guard
