// The ledger says who has each device, and in what condition it is. It consists of files and locks,
// so it needs no daemon, and no crash leaves it stale.
//
// Whoever uses a device holds its lock: the supervisor of its sandbox, or its hand-over. Only the
// lock's holder writes the record, and a lease writes "dirty" before the sandbox starts. A
// supervisor can write nothing but the lock's file, so it requests a quarantine there.
//
// Sandboxes that share a device share its lock, which keeps out hand-overs and exclusive leases.
// Each also holds a file for its seat. Their records are written only under `lock_all`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "drivers/api/device.h"
#include "proxy/broker/events/event_log.h"
#include "proxy/broker/lease/admin_flags.h"
#include "proxy/broker/lease/device_state.h"
#include "proxy/broker/lease/record.h"
#include "proxy/os/fd.h"

namespace devgate::lease {

inline constexpr std::string_view kDefaultTenant = "default";

// The PCI functions of `device` after its first. Each has a lock and a record too, since it is a
// device of its own while the functions before it are unplugged.
std::vector<drivers::Device> later_functions(const drivers::Device& device);

class Ledger {
 public:
  // The files of models are under `state_dir`. Those of hardware have one place for the whole host.
  explicit Ledger(std::filesystem::path state_dir, std::filesystem::path audit_dir = {})
      : state_dir_(std::move(state_dir)), audit_dir_(std::move(audit_dir)) {}

  const std::filesystem::path& state_dir() const { return state_dir_; }
  const std::filesystem::path& audit_dir() const { return audit_dir_; }
  AdminFlags admin_flags() const { return AdminFlags(state_dir_); }

  // Hold this lock, briefly, from `reconcile` until the device locks that it gave are dropped or
  // passed on. Then nobody mistakes a look for a use, and a choice among devices is atomic.
  Result<os::UniqueFd> lock_all() const;

  // Gives the device's state. If the device is idle, this takes its lock, and moves any requested
  // quarantine into its record.
  Result<DeviceSnapshot> reconcile(const drivers::Device& device, bool has_hand_over = true) const;

  // Whether the device's record says "dirty" or "quarantined".
  bool is_dirty(const drivers::Device& device) const;
  // The lease names of all such devices.
  std::vector<std::string> dirty_devices() const;

  // Only the holder of the device's lock may call these three. A crash leaves each file whole.
  Result<> write(const drivers::Device& device, const DeviceRecord& record) const;
  Result<> note_holder(const drivers::Device& device, const std::string& sandbox) const;
  Result<> note_step(const drivers::Device& device, const std::string& step) const;
  // Adds `event` to the event log, with the device and its last holder filled in.
  void note_event(events::Event event, const drivers::Device& device,
                  const std::string& tenant) const;
  // The sandbox that was last granted the device.
  std::string last_holder(const drivers::Device& device) const;
  // The devices that a sandbox shares, or was the last to be granted, each with its tenant. Only
  // their names and profiles are known.
  std::vector<std::pair<drivers::Device, std::string>> held_by(const std::string& sandbox) const;

  // Makes the device's lock a shared one, or, if `lock` is empty, joins those who share it.
  Result<os::UniqueFd> share(const drivers::Device& device, os::UniqueFd lock) const;
  // The seat `device.seat` stays taken while the result is open.
  Result<os::UniqueFd> take_seat(const drivers::Device& device, const SeatRecord& record) const;

 private:
  struct LockFile {
    os::UniqueFd file;
    bool held = false;  // by this process
  };

  Result<LockFile> try_lock(const drivers::Device& device) const;
  // Changes no file.
  Result<DeviceFacts> read_facts(const drivers::Device& device, const LockFile& lock) const;
  Result<std::vector<Seat>> taken_seats(const drivers::Device& device) const;
  Result<> record_quarantine(const drivers::Device& device, const LockFile& lock,
                             const DeviceFacts& facts) const;
  Result<> store(const drivers::Device& device, const DeviceRecord& record) const;
  std::filesystem::path lock_path(const drivers::Device& device) const;
  std::filesystem::path seat_path(const drivers::Device& device, uint32_t number) const;
  std::filesystem::path record_path(const drivers::Device& device) const;

  std::filesystem::path state_dir_;
  std::filesystem::path audit_dir_;
};

}  // namespace devgate::lease
