// The state of a device, as a pure function of what its files and locks say.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proxy/broker/lease/record.h"
#include "proxy/os/fd.h"

namespace devgate::lease {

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
  bool ending = false;  // its sandbox is ending
  SeatRecord record;
};

struct DeviceFacts {
  std::string instance;  // of the device as it is now
  std::string profile;
  bool has_hand_over = true;  // whether that profile has one

  DeviceRecord record;
  std::vector<DeviceRecord> later_functions;

  bool in_use = false;  // another process holds the device's lock
  bool live = false;    // the holder's flag is up, so its sandbox has not begun to end
  std::string last_holder;
  std::vector<Seat> seats;          // that are taken, in order
  std::optional<std::string> step;  // of the last hand-over, unless a lease has come since
  std::chrono::seconds step_age{};

  std::string quarantine_request;               // a supervisor's reason, or empty
  std::optional<std::string> admin_quarantine;  // an operator's reason
  bool drained = false;

  bool is_idle() const { return !in_use && seats.empty(); }
};

struct DeviceSnapshot {
  DeviceState state = DeviceState::kDirty;
  DeviceRecord record;
  std::string holder;              // a sandbox's id, or several with commas between
  std::string step;                // of the hand-over
  std::chrono::seconds elapsed{};  // in that step
  os::UniqueFd lock;               // the device's, if it was idle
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

// The result holds no lock. Its record includes the later functions and any requested quarantine.
DeviceSnapshot state_of(const DeviceFacts& facts);

}  // namespace devgate::lease
