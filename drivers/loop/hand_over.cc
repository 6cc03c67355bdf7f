#include "drivers/loop/hand_over.h"

#include <linux/loop.h>

#include "drivers/api/bytes.h"

namespace devgate::drivers::loop {
namespace {

using namespace std::chrono_literals;

// Each call has a descriptor of its own, since the driver detaches a file at the last close.
SysResult<> call(const RoutineTarget& target, uint32_t request, uint64_t argument) {
  const auto file = TRY(target.backend.open(target.function.nodes.at(0), kReadWrite));
  TRY(file->ioctl(request, argument));
  return {};
}

// The open itself fails with ENXIO while the driver is still detaching the file.
SysResult<bool> is_empty(const RoutineTarget& target) {
  const auto file = target.backend.open(target.function.nodes.at(0), kRead);
  if (!file && file.error() == Errno{ENXIO}) return false;
  if (!file) return tl::unexpected(file.error());
  const auto status = call_driver(**file, LOOP_GET_STATUS64, loop_info64{});
  if (!status && status.error() != Errno{ENXIO}) return tl::unexpected(status.error());
  return !status;
}

// While another process has the device open, LOOP_CLR_FD succeeds but defers the detach. udev opens
// the device briefly after each change.
Result<> detach(const RoutineTarget& target) {
  const SysResult<> asked = call(target, LOOP_CLR_FD, 0);
  if (!asked && asked.error() != Errno{ENXIO}) return at_step(asked, "`LOOP_CLR_FD`");
  const auto deadline = std::chrono::steady_clock::now() + 3s;
  while (!TRY(at_step(is_empty(target), "`LOOP_GET_STATUS64`"))) {
    if (std::chrono::steady_clock::now() > deadline)
      return fail("its file stays attached while another process has the device open");
    std::this_thread::sleep_for(10ms);
  }
  return {};
}

}  // namespace

Result<> empty(const RoutineTarget& target) {
  TRY(detach(target));
  // Detaching resets the offset, the size, the flags and the name. The disk stays read-only, and
  // keeps the limits of its queue, until the next file is attached.
  TRY(at_step(call(target, LOOP_SET_FD, static_cast<uint64_t>(target.empty_file)),
              "`LOOP_SET_FD`"));
  return detach(target);
}

}  // namespace devgate::drivers::loop
