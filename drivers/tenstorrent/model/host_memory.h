// The driver's DMA state: pinned pages, buffers and peer BARs, and their iATU regions.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>

#include "drivers/tenstorrent/model/argument.h"
#include "drivers/tenstorrent/model/host_bus.h"

namespace devgate::drivers::tenstorrent::model {

// A driver never reuses a FileId.
using FileId = uint64_t;

class HostMemory {
 public:
  HostMemory(const Spec& spec, ModelHost& host, HostBus& bus)
      : spec_(spec), host_(host), bus_(bus) {}

  SysResult<> allocate_dma_buf(FileId file, const Argument& argument);
  SysResult<> pin_pages(FileId file, const Argument& argument);
  SysResult<> unpin_pages(FileId file, const Argument& argument);
  SysResult<uint64_t> map_peer(FileId file, uint64_t size);

  DeviceMemory* buffer(FileId file, uint64_t index) const;

  void release(FileId file);
  void reclaim_iatu_regions(FileId survivor);

 private:
  struct Holding {
    FileId file = 0;
    HostRange range;
    std::unique_ptr<DeviceMemory> buffer{};
    uint64_t buffer_index = 0;
    uint64_t bus_address = 0;
    std::optional<uint32_t> iatu_region{};
    uint64_t noc_address = 0;
  };
  using Holdings = std::list<Holding>;

  enum class NocView : uint8_t { kNone, kBottomUp, kTopDown };

  // Adds the resource at the front of the list.
  SysResult<> hold(Holding holding, NocView view, uint32_t address_bits);
  SysResult<> show_on_noc(Holding& holding, bool top_down);
  Holdings::iterator drop(Holdings::iterator holding);

  const Spec& spec_;
  ModelHost& host_;
  HostBus& bus_;
  Holdings holdings_;                                       // newest first
  std::array<Extent, HostBus::kIatuRegions> iatu_regions_;  // empty where free
};

}  // namespace devgate::drivers::tenstorrent::model
