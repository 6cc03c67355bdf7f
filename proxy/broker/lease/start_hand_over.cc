#include "proxy/broker/lease/start_hand_over.h"

#include <fmt/core.h>

#include <array>

#include "drivers/hand_over.h"
#include "proxy/ipc/spec.h"

namespace devgate::lease {

Result<> start_hand_over(const drivers::Device& device, DeviceSnapshot& snapshot,
                         const Inventory& inventory, bool new_tenant) {
  constexpr uint32_t kMaxAttempts = 3;
  const Ledger& ledger = inventory.ledger();
  const os::UniqueFd lock = std::move(snapshot.lock);
  DeviceRecord& record = snapshot.record;
  // No file stays attached across a reboot, so any that is there now is the host's.
  if (record.instance != device.instance) record.attachment.clear();
  if (record.attachment == kAnyAttachment) record.attachment = drivers::attachment_of(device);
  record.instance = device.instance;
  record.profile = device.profile;
  record.reason.clear();
  if (record.attempts >= kMaxAttempts) {
    snapshot.state = DeviceState::kQuarantined;
    record.condition = DeviceRecord::Condition::kQuarantined;
    record.reason = fmt::format("its hand-over was cut short {} times", record.attempts);
    return ledger.write(device, record);
  }

  const std::string program = TRY(os::find_program("devgate-handover"));
  const os::UniqueFd spec =
      TRY(explain(os::memfd_holding(encode(ipc::HandOverSpec{
                      device, encode(record), new_tenant, inventory.hand_over_sources(),
                      ledger.state_dir(), ledger.audit_dir()})),
                  "memfd"));
  snapshot.state = DeviceState::kHandingOver;
  snapshot.step = "starting";
  record.condition = DeviceRecord::Condition::kDirty;
  ++record.attempts;
  TRY(ledger.write(device, record));
  TRY(ledger.note_step(device, snapshot.step));
  const auto child = os::spawn(program, std::array{spec.get(), lock.get()});
  if (child || child.error() == Errno{ESRCH}) return {};  // it may be done and reaped already
  return fail(program + ": " + describe(child.error()));
}

}  // namespace devgate::lease
