// Who has each device, and in what condition it is. It is all files and locks, so it needs no
// daemon, and no crash leaves it stale.
//
// Whoever uses a device holds its lock: the escort of its sandbox, or its hand-over. Only the
// lock's holder writes the record, and a lease writes "dirty" before the sandbox starts. An escort,
// which can write nothing else, asks for a quarantine by putting the reason in the lock's file.
//
// Sandboxes that share a device share its lock, which keeps out a hand-over, an exclusive lease and
// older releases alike. Each also holds a file for its seat. They write only under `freeze`.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "drivers/device.h"
#include "proxy/events/event_log.h"
#include "proxy/lease/marks.h"
#include "proxy/lease/record.h"
#include "proxy/os/fd.h"

namespace devgate {

inline constexpr std::string_view kDefaultTenant = "default";

enum class DeviceState : uint8_t {
  kFree,
  kLeased,
  kReleasing,  // its sandbox is ending
  kDirty,
  kHandingOver,
  kQuarantined,
};

struct Seat {
  uint32_t number = 0;
  bool ending = false;  // its sandbox is
  SeatRecord record;
};

struct Standing {
  DeviceState state = DeviceState::kDirty;
  DeviceRecord record;
  std::string holder;              // a sandbox's id, or several with commas between
  std::string step;                // of the hand-over
  std::chrono::seconds elapsed{};  // in that step
  UniqueFd lock;                   // the device's, if nobody else had it
  std::vector<Seat> seats;         // that are taken, in order
  bool drained = false;

  uint32_t lowest_free_seat() const {
    uint32_t number = 0;
    while (number < seats.size() && seats[number].number == number) ++number;
    return number;
  }

  bool in_transit() const {
    return state == DeviceState::kReleasing || state == DeviceState::kDirty ||
           state == DeviceState::kHandingOver;
  }
};

// Each has a lock and a record too, since it is a device of its own while those before it are
// unplugged.
std::vector<Device> later_functions(const Device& device);

class Ledger {
 public:
  // Models are entered under `state_dir`. Hardware has one place for the whole host.
  explicit Ledger(std::filesystem::path state_dir, std::filesystem::path audit_dir = {})
      : state_dir_(std::move(state_dir)), audit_dir_(std::move(audit_dir)) {}

  const std::filesystem::path& state_dir() const { return state_dir_; }
  const std::filesystem::path& audit_dir() const { return audit_dir_; }
  Marks marks() const { return Marks(state_dir_); }

  // Hold this, briefly, from `inspect` until its locks are let go or passed on. Then nobody takes
  // a look for a use, and a choice among several devices is atomic.
  Result<UniqueFd> freeze() const;

  Result<Standing> inspect(const Device& device) const;

  // Whether a record says "dirty" or "quarantined", and the lease names of all that do.
  bool is_soiled(const Device& device) const;
  std::vector<std::string> soiled() const;

  // For the holder of the device's lock. A crash leaves the old record or the new one.
  Result<> write(const Device& device, const DeviceRecord& record) const;
  Result<> note_holder(const Device& device, const std::string& sandbox) const;
  Result<> note_step(const Device& device, const std::string& step) const;
  // In the log of events, with the device's last holder.
  void note_event(Event event, const Device& device, const std::string& tenant) const;
  // The sandbox that was granted it last.
  std::string last_holder(const Device& device) const;
  // The devices that a sandbox shares, or was the last to be granted, each with its tenant. Only
  // their names and profiles are known.
  std::vector<std::pair<Device, std::string>> held_by(const std::string& sandbox) const;

  // Makes the device's lock a shared one, or, if `lock` is empty, joins those who share it.
  Result<UniqueFd> share(const Device& device, UniqueFd lock) const;
  // `device.seat` is taken for as long as the result is open.
  Result<UniqueFd> take_seat(const Device& device, const SeatRecord& record) const;

 private:
  Result<std::vector<Seat>> taken_seats(const Device& device) const;
  Result<> take_complaint(const Device& device, int lock, DeviceRecord& record) const;
  Result<> heed_marks(const Device& device, Standing& standing) const;
  Result<> store(const Device& device, const DeviceRecord& record) const;
  std::filesystem::path lock_path(const Device& device) const;
  std::filesystem::path seat_path(const Device& device, uint32_t number) const;
  std::filesystem::path record_path(const Device& device) const;

  std::filesystem::path state_dir_;
  std::filesystem::path audit_dir_;
};

}  // namespace devgate
