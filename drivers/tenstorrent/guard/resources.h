// The windows, buffers and pins that a sandbox's files hold on one card, and their quotas.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "drivers/tenstorrent/guard/rules.h"
#include "drivers/tenstorrent/guard/window.h"

namespace devgate::drivers::tenstorrent::guard {

struct TenantWindow {
  Window window;
  // The register as the client has written it, perhaps only in part. It reaches the hardware only
  // together with a checked access.
  std::optional<WindowRegister> wanted;
  bool fixed = false;  // the sandbox has mapped the window directly
};

// A pin or a DMA buffer.
struct HostRange {
  Extent bus;
  Extent noc;  // empty if the NoC cannot reach it
  bool writable = true;
};

class Resources {
 public:
  void set_limits(const policy::Quota& quota);

  Checked<> check_room_for_window(DriverFile& requester);
  Checked<> check_room_for_buffer(DriverFile& requester, uint64_t bytes);

  void add_window(DriverFile& file, const tenstorrent_allocate_tlb& allocated);
  void remove_window(uint32_t id) { windows_.erase(id); }
  TenantWindow* window(uint64_t id);
  TenantWindow* window_at(uint64_t offset);  // as in BAR0
  void unmap_windows();

  void add_buffer(DriverFile& file, const tenstorrent_allocate_dma_buf& allocated);
  void add_pin(DriverFile& file, const tenstorrent_pin_pages& pinned);
  void remove_pin(DriverFile& file, const tenstorrent_unpin_pages& unpinned);
  bool covers(Extent HostRange::* space, Extent addresses, Access access) const;

  // A direct mapping keeps the file's windows and buffers allocated after the gate has closed it.
  SysResult<> note_direct_mapping(DriverFile& file);
  void close(DriverFile& file);

 private:
  struct Amounts {
    uint64_t windows = 0;
    uint64_t buffers = 0;
    uint64_t buffer_bytes = 0;
  };

  struct FileResources {
    std::vector<HostRange> buffers;
    std::map<std::pair<uint64_t, uint64_t>, HostRange> pins;  // by address and size
    std::optional<uint32_t> mark;
  };

  Amounts in_use(DriverFile& requester);

  Amounts limits_;
  std::map<uint64_t, TenantWindow> windows_;  // by id
  std::map<const DriverFile*, FileResources> files_;
  std::map<uint32_t, Amounts> lingering_;  // by mark
  uint32_t last_mark_ = 0;
};

}  // namespace devgate::drivers::tenstorrent::guard
