// The tiles, and the two networks by which a load or a store reaches one.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "drivers/tenstorrent/model/address_map.h"
#include "drivers/tenstorrent/model/arc.h"
#include "drivers/tenstorrent/model/host_bus.h"
#include "drivers/tenstorrent/model/niu.h"

namespace devgate::drivers::tenstorrent::model {

class Noc {
 public:
  Noc(const Spec& spec, Journal& journal, HostBus& bus);

  // Memory keeps its contents: nothing shows that a real reset wipes it.
  void reset();
  void set_power(uint16_t flags);

  void access(const Destination& destination, uint64_t address, Transfer transfer);
  void access_tile(size_t tile, uint32_t noc, uint64_t address, Transfer transfer);
  void access_niu(size_t tile, uint32_t noc, uint64_t offset, Transfer transfer);

  // The tiles that answer to `destination`. Sending to a tile that is not there hangs the chip.
  std::vector<size_t> route(const Destination& destination);

  // The pages of a range that is DRAM, or starts as DRAM. Offsets count from its start.
  SysResult<std::vector<Pages>> share_dram(ModelHost& host, const Destination& destination,
                                           uint64_t address, uint64_t length);

  const Floorplan& plan() const { return plan_; }
  Niu& niu(size_t tile, uint32_t noc) { return tiles_.at(tile).nius.at(noc); }

 private:
  struct Tile {
    std::array<Niu, 2> nius;
    SparseMemory registers{};
  };

  void access_place(size_t tile, uint32_t noc, const Place& place, Transfer transfer);
  void access_l1(size_t tile, uint64_t offset, Transfer transfer);
  void access_registers(size_t tile, uint64_t address, Transfer transfer);
  bool is_clocked(size_t tile);
  void start(const Request& request);

  const Spec& spec_;
  Journal& journal_;
  HostBus& bus_;
  Floorplan plan_;
  Arc arc_;
  std::vector<Tile> tiles_;
  std::vector<SparseMemory> l1_;    // by tile
  std::vector<SparseMemory> dram_;  // by bank
  bool tensix_powered_ = true;
  uint32_t chain_length_ = 0;  // how many requests the host's store has started so far
};

}  // namespace devgate::drivers::tenstorrent::model
