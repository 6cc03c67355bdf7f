// RESET_DEVICE: what each kind takes from open files, and what it does to the chip.
#include "drivers/tenstorrent/model/driver.h"

namespace devgate::drivers::tenstorrent::model {

SysResult<> Driver::reset_device(FileId file, const Argument& argument) {
  auto call = TRY(argument.read_in<tenstorrent_reset_device>());
  const uint32_t kind = call.in.flags;
  if (kind > TENSTORRENT_RESET_DEVICE_POST_RESET) return fail(EINVAL);
  if (kind != TENSTORRENT_RESET_DEVICE_RESTORE_STATE &&
      kind != TENSTORRENT_RESET_DEVICE_POST_RESET) {
    if (owners_.has_exports()) return fail(EBUSY);
    revoke_mappings();
  }
  call.out = {.output_size_bytes = sizeof(call.out), .result = reset(file, kind) ? 0U : 1U};
  return argument.write_sized_out(call);
}

bool Driver::reset(FileId file, uint32_t kind) {
  if (kind == TENSTORRENT_RESET_DEVICE_RESTORE_STATE) return true;
  if (kind == TENSTORRENT_RESET_DEVICE_RESET_PCIE_LINK) {
    return settings_.faults.await_reset().has_value();
  }
  if (kind == TENSTORRENT_RESET_DEVICE_POST_RESET) {
    needs_hw_init_ = false;
    return !reset_marker_;
  }

  files_.at(file).generation = ++generation_;
  owners_.reclaim(file);
  memory_.reclaim_iatu_regions(file);
  if (kind == TENSTORRENT_RESET_DEVICE_CONFIG_WRITE) return reset_chip();

  needs_hw_init_ = true;
  // This reset needs Blackhole's firmware to answer. A hung Wormhole is revived by its watchdog.
  if (kind == TENSTORRENT_RESET_DEVICE_ASIC_DMC_RESET && !spec_.wormhole() &&
      card_.journal().hung) {
    return false;
  }
  reset_marker_ = true;
  return kind == TENSTORRENT_RESET_DEVICE_USER_RESET || reset_chip();
}

bool Driver::reset_chip() {
  if (!settings_.faults.await_reset()) return false;
  card_.reset();
  reset_marker_ = false;
  return true;
}

void Driver::revoke_mappings() {
  ++revocations_;
  owners_.forget_mappings();
}

}  // namespace devgate::drivers::tenstorrent::model
