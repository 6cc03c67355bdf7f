// Host memory as the card sees it: through an IOMMU, and from the NoC through the iATU as well.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "drivers/api/model_host.h"
#include "drivers/tenstorrent/model/journal.h"
#include "drivers/tenstorrent/model/sparse_memory.h"
#include "drivers/tenstorrent/model/spec.h"

namespace devgate::drivers::tenstorrent::model {

// The lowest or highest start of `size` free bytes.
std::optional<uint64_t> find_gap(std::vector<Extent> taken, Extent bounds, uint64_t size,
                                 bool top_down);

// Pinned pages of the worker, or a buffer of the driver. If it has neither, it is a peer's BAR.
struct HostRange {
  uint64_t size = 0;
  std::optional<uint64_t> pinned_at{};
  DeviceMemory* buffer = nullptr;
  bool writable = true;
};

class HostBus {
 public:
  static constexpr uint32_t kIatuRegions = 16;
  static constexpr uint64_t kIatuStride = 0x200;

  HostBus(ModelHost& host, Journal& journal) : host_(host), journal_(journal) {}

  // Gives a bus address of at most `address_bits`, or ENOMEM.
  SysResult<uint64_t> map(const HostRange& range, uint32_t address_bits);
  void unmap(uint64_t address) { ranges_.erase(address); }

  // Returns false, and records harm, if the IOMMU blocked any part of the transfer.
  bool access(uint64_t address, Transfer transfer);
  void access_through_iatu(uint64_t address, Transfer transfer);

  // An empty `range` turns the region off.
  void program_iatu(uint32_t region, Extent range, uint64_t target);
  SparseMemory& iatu_registers() { return iatu_; }

 private:
  bool move(const HostRange& range, uint64_t offset, Transfer transfer);

  ModelHost& host_;
  Journal& journal_;
  std::map<uint64_t, HostRange> ranges_;  // by bus address
  SparseMemory iatu_;
};

}  // namespace devgate::drivers::tenstorrent::model
