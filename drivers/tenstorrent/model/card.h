// The hardware as the host sees it: three BARs.
#pragma once

#include <cstdint>

#include "drivers/tenstorrent/model/dma_engine.h"
#include "drivers/tenstorrent/model/noc.h"
#include "drivers/tenstorrent/model/windows.h"

namespace devgate::drivers::tenstorrent::model {

class Card {
 public:
  Card(const Spec& spec, ModelHost& host);
  Card(const Card&) = delete;
  Card& operator=(const Card&) = delete;
  ~Card() = default;

  void access_bar(uint32_t bar, uint64_t offset, Transfer transfer);
  void access_window(const Window& window, uint64_t offset, Transfer transfer);
  void reset();

  Journal& journal() { return journal_; }
  HostBus& bus() { return bus_; }
  Noc& noc() { return noc_; }
  Windows& windows() { return windows_; }

 private:
  void access_bar0(uint64_t offset, Transfer transfer);
  void access_register_page(uint64_t offset, Transfer transfer);
  void access_bar2(uint64_t offset, Transfer transfer);

  const Spec& spec_;
  Journal journal_;
  HostBus bus_;
  Noc noc_;
  Windows windows_;
  DmaEngine dma_;
};

}  // namespace devgate::drivers::tenstorrent::model
