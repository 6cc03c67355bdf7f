// tt-kmd's entry points for one card. Calls may be concurrent.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "drivers/api/model_settings.h"
#include "drivers/tenstorrent/model/card.h"
#include "drivers/tenstorrent/model/host_memory.h"
#include "drivers/tenstorrent/model/window_owners.h"

namespace devgate::drivers::tenstorrent::model {

// What one mmap shows: a buffer, a window, or else a BAR.
struct View {
  DeviceMemory* buffer = nullptr;
  const Window* window = nullptr;
  uint32_t bar = 0;
  Extent offsets{};  // within that buffer, window or BAR
  uint64_t revocations_before = 0;
};

class Driver {
 public:
  Driver(const Spec& spec, ModelHost& host, ModelSettings settings);

  FileId open();
  void release(FileId file);
  SysResult<> ioctl(FileId file, uint32_t request, uint64_t address);

  SysResult<View> mmap(FileId file, Extent offsets);
  void munmap(const View& view);
  SysResult<> access(const View& view, uint64_t offset, Transfer transfer);
  SysResult<std::vector<Pages>> pages(FileId file, Extent offsets);

  // The number by which MAP_PEER_BAR names any file of this card.
  int number() const { return number_; }
  bool is_export(int number);
  void close_export(int number);
  Journal journal();

 private:
  struct File {
    uint64_t generation = 0;
    tenstorrent_set_noc_cleanup cleanup{};
    uint16_t power_flags = 0;
  };
  using Lock = std::unique_lock<std::mutex>;

  SysResult<> dispatch(FileId file, uint32_t request, const Argument& argument, Lock& lock);
  SysResult<> get_device_info(const Argument& argument) const;
  SysResult<> query_mappings(const Argument& argument) const;
  SysResult<> lock_ctl(FileId file, const Argument& argument, Lock& lock);
  SysResult<> map_peer_bar(FileId file, const Argument& argument);
  SysResult<> set_noc_cleanup(FileId file, const Argument& argument);
  SysResult<> set_power_state(FileId file, const Argument& argument);
  SysResult<> reset_device(FileId file, const Argument& argument);

  bool reset(FileId file, uint32_t kind);
  bool reset_chip();
  void revoke_mappings();
  void write_cleanup(const tenstorrent_set_noc_cleanup& cleanup);
  bool send_power_state();
  SysResult<View> find_view(FileId file, Extent offsets);
  uint64_t bar_size(uint64_t bar) const;
  bool is_stale(FileId file) const { return files_.at(file).generation != generation_; }

  const Spec& spec_;
  ModelHost& host_;
  const ModelSettings settings_;
  const int number_;

  std::mutex mutex_;  // guards all below
  Card card_;
  HostMemory memory_;
  WindowOwners owners_;
  std::map<FileId, File> files_;
  FileId next_file_ = 0;
  std::array<std::optional<FileId>, TENSTORRENT_RESOURCE_LOCK_COUNT> lock_holders_;
  uint64_t generation_ = 0;   // resets that made other files stale
  uint64_t revocations_ = 0;  // resets that took mappings away
  bool needs_hw_init_ = false;
  bool reset_marker_ = false;  // a bit of PCI configuration that only a real reset clears
};

}  // namespace devgate::drivers::tenstorrent::model
