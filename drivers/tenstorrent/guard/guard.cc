// Routes each request to the part of the guard that checks it.
#include "drivers/tenstorrent/guard/guard.h"

#include <fmt/core.h>

#include "drivers/api/bytes.h"
#include "drivers/tenstorrent/guard/bar0.h"
#include "drivers/tenstorrent/guard/noc_access.h"
#include "drivers/tenstorrent/guard/pcie_dma.h"
#include "drivers/tenstorrent/guard/probe.h"

namespace devgate::drivers::tenstorrent::guard {
namespace {

uint64_t view_of(uint64_t offset) { return offset - (offset % kMmapStride); }

Action through_own_mapping(const GuardedAccess& access) {
  return [access]() -> SysResult<> {
    const uint64_t first = page_floor(access.offset);
    const uint64_t end = page_floor(access.offset + access.data.size() + kPageSize - 1);
    const auto mapping = TRY(access.file.map({first, end}, access.write ? kReadWrite : kRead));
    return access.write ? mapping->store(access.offset - first, access.data)
                        : mapping->load(access.offset - first, access.data);
  };
}

// Touching a tile whose clock has stopped hangs the chip, and a cleanup write can do that even
// after the worker has gone.
void keep_tiles_powered(std::span<std::byte> argument) {
  const policy::Field flags{"power_flags", offsetof(tenstorrent_power_state, power_flags),
                            sizeof(uint16_t)};
  flags.store(argument,
              flags.load(argument) | TT_POWER_FLAG_MRISC_PHY_WAKEUP | TT_POWER_FLAG_TENSIX_ENABLE);
}

class NocGuard final : public Guard {
 public:
  NocGuard(const ChipSpec& chip, Rules rules) : chip_(chip), rules_(std::move(rules)) {}

  void attach(Backend& backend, const Device& device) override {
    card_ = std::make_unique<Card>(chip_, backend, device.nodes.at(0).path);
  }

  // The guard watches every ioctl except LOCK_CTL, which may sleep.
  bool watches(const policy::Ioctl& ioctl) const override {
    return ioctl.request != TENSTORRENT_IOCTL_LOCK_CTL;
  }

  Checked<Disposition> admit(const GuardedIoctl& call) override {
    switch (call.ioctl.request) {
      case TENSTORRENT_IOCTL_ALLOCATE_TLB:
        TRY(targets());  // allocates the guard's own window while one is still free
        TRY(resources_.check_room_for_window(call.file));
        break;
      case TENSTORRENT_IOCTL_CONFIGURE_TLB:
        TRY(configure(call.file, copy_as<tenstorrent_configure_tlb>(call.argument)));
        return Disposition::kAnswered;
      case TENSTORRENT_IOCTL_FREE_TLB:
        TRY(movable_window(call.file, copy_as<tenstorrent_free_tlb>(call.argument).in.id))
            ->window.unmap();
        break;
      case TENSTORRENT_IOCTL_ALLOCATE_DMA_BUF:
        TRY(resources_.check_room_for_buffer(
            call.file, copy_as<tenstorrent_allocate_dma_buf>(call.argument).in.requested_size));
        break;
      case TENSTORRENT_IOCTL_UNPIN_PAGES:
        if (is_hung_)
          return refuse(kUnreachable.with(EBUSY), "a DMA transfer may not have finished");
        break;
      case TENSTORRENT_IOCTL_SET_NOC_CLEANUP:
        TRY(check_cleanup(TRY(targets()), copy_as<tenstorrent_set_noc_cleanup>(call.argument)));
        break;
      case TENSTORRENT_IOCTL_SET_POWER_STATE:
        keep_tiles_powered(call.argument);
        break;
      default:
        break;
    }
    return Disposition::kForward;
  }

  void succeeded(const GuardedIoctl& call) override {
    switch (call.ioctl.request) {
      case TENSTORRENT_IOCTL_ALLOCATE_TLB:
        resources_.add_window(call.file, copy_as<tenstorrent_allocate_tlb>(call.argument));
        break;
      case TENSTORRENT_IOCTL_FREE_TLB:
        resources_.remove_window(copy_as<tenstorrent_free_tlb>(call.argument).in.id);
        break;
      case TENSTORRENT_IOCTL_ALLOCATE_DMA_BUF:
        resources_.add_buffer(call.file, copy_as<tenstorrent_allocate_dma_buf>(call.argument));
        break;
      case TENSTORRENT_IOCTL_PIN_PAGES:
        resources_.add_pin(call.file, copy_as<tenstorrent_pin_pages>(call.argument));
        break;
      case TENSTORRENT_IOCTL_UNPIN_PAGES:
        resources_.remove_pin(call.file, copy_as<tenstorrent_unpin_pages>(call.argument));
        break;
      case TENSTORRENT_IOCTL_RESET_DEVICE:
        resources_.unmap_windows();
        card_->close();
        break;
      default:
        break;
    }
  }

  Checked<Action> admit_access(const GuardedAccess& access) override {
    const auto& [file, offset, data, write] = access;
    if (offset >= kMmapDmaBuf) return through_own_mapping(access);
    const uint64_t view = view_of(offset);
    if (view == kMmapTlbUc || view == kMmapTlbWc) {
      TenantWindow& held = *TRY(window_at(file, offset - view));
      return noting_time_out(TRY(admit_noc_access(
          TRY(targets()), held, offset - view - held.window.offsets().start, data, write)));
    }
    if (view == kMmapBar0) return bar0_.admit(rules_, resources_, *card_, offset, data, write);
    if (view == kMmapBar2)
      return noting_time_out(
          TRY(dma_.admit(TRY(targets()), resources_, *card_, offset - view, data, write)));
    if (view == kMmapBar4 && chip_.wormhole) {
      constexpr uint64_t kBar4InBar0 = 0x1E00'0000;
      return bar0_.admit(rules_, resources_, *card_, kBar4InBar0 + offset - view, data, write);
    }
    return refuse(kNotAWindow, fmt::format("offset={:#x}", offset));
  }

  Checked<uint64_t> admit_mapping(DriverFile& file, Extent offsets, bool direct) override {
    const uint64_t view = view_of(offsets.start);
    const bool of_window = view == kMmapTlbUc || view == kMmapTlbWc || view == kMmapDirectWindows;
    TenantWindow* held = of_window ? TRY(window_at(file, offsets.start - view)) : nullptr;
    if (held != nullptr && (offsets.start - view != held->window.offsets().start ||
                            offsets.length() > held->window.size())) {
      return refuse(kNotAWindow.with(EINVAL), describe(offsets));
    }
    if (!direct) return offsets.start;
    const bool of_buffer = offsets.start >= kMmapDmaBuf;
    if (view != kMmapDirectWindows && !of_buffer) return refuse(kOnlyDram, describe(offsets));
    TRY(from_card(resources_.note_direct_mapping(file), "marking the file"));
    if (held == nullptr) return offsets.start;
    TRY(fix_on_dram(TRY(targets()), *held, offsets.length()));
    return kMmapTlbWc + offsets.start - view;
  }

  void closing(DriverFile& file) override { resources_.close(file); }

  std::chrono::seconds health_period() const override { return rules_.hang_period; }

  // A failed probe is not a hang, since the driver refuses everything for a while after a reset.
  Checked<> check_health() override {
    if (!rules_.hang) return {};
    if (floorplan_ && !is_hung_) is_hung_ = is_hung(*card_).value_or(false);
    if (is_hung_) return refuse(*rules_.hang, "a read or a DMA transfer got no answer");
    return {};
  }

 private:
  void set_quota(const policy::Quota& quota) override { resources_.set_limits(quota); }

  Checked<Targets> targets() {
    if (!floorplan_ && !is_hung_) is_hung_ = TRY(from_card(is_hung(*card_), "opening the card"));
    if (is_hung_) return refuse(kUnreachable, "the chip hangs");
    if (!floorplan_)
      floorplan_ = TRY(from_card(read_floorplan(*card_), "reading which tiles it has"));
    return Targets{chip_, rules_, *floorplan_, resources_};
  }

  Checked<TenantWindow*> window_at(const DriverFile& file, uint64_t offset) {
    TenantWindow* held = resources_.window_at(offset);
    if (held != nullptr && &held->window.file() == &file) return held;
    return refuse(kNotAWindow, fmt::format("BAR0 offset={:#x}", offset));
  }

  Checked<TenantWindow*> movable_window(const DriverFile& file, uint32_t id) {
    TenantWindow* held = resources_.window(id);
    if (held == nullptr || &held->window.file() != &file) {
      return refuse(kNotAWindow.with(id < TENSTORRENT_MAX_INBOUND_TLBS ? EPERM : EINVAL),
                    fmt::format("id={}", id));
    }
    if (held->fixed) return refuse(kFixedWindow, fmt::format("id={}", id));
    return held;
  }

  // CONFIGURE_TLB only sets the emulated register that the configuration page shows.
  Checked<> configure(const DriverFile& file, const tenstorrent_configure_tlb& call) {
    TenantWindow& held = *TRY(movable_window(file, call.in.id));
    const tenstorrent_noc_tlb_config& config = call.in.config;
    const auto tlb = tlb_config_of(chip_, held.window.size(), config);
    if (!tlb) {
      return refuse(
          rules::kMalformed,
          fmt::format("addr={:#x} end=({},{}) start=({},{}) noc={} mcast={} ordering={} linked={}",
                      config.addr, config.x_end, config.y_end, config.x_start, config.y_start,
                      config.noc, config.mcast, config.ordering, config.linked));
    }
    TRY(TRY(targets()).check_tlb_config(*tlb, held.window.size()));
    held.wanted = encode_tlb_config(chip_, held.window.size(), *tlb);
    return {};
  }

  Action noting_time_out(Action action) {
    return [this, transfer = std::move(action)] {
      const SysResult<> done = transfer();
      is_hung_ |= !done && done.error() == Errno{ETIMEDOUT};
      return done;
    };
  }

  const ChipSpec& chip_;
  Rules rules_;
  std::unique_ptr<Card> card_;
  std::optional<Floorplan> floorplan_;  // read when it is first needed
  Resources resources_;
  Bar0 bar0_;
  PcieDma dma_;
  bool is_hung_ = false;
};

}  // namespace

Result<std::unique_ptr<Guard>> make_guard(const ChipSpec& chip, const policy::Policy& policy) {
  Rules rules = TRY(read_rules(chip, policy));
  return std::make_unique<NocGuard>(chip, std::move(rules));
}

}  // namespace devgate::drivers::tenstorrent::guard
