// The log of what happens to devices and sandboxes. No worker can write to it, so no flood of
// requests crowds it out.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>

#include "proxy/os/timestamp.h"

namespace devgate::events {

inline constexpr std::string_view kEventLogName = "events.jsonl";

// docs/operating.md says what each field holds.
struct Event {
  std::string kind;
  bool failed = false;
  std::optional<uid_t> user;
  std::string sandbox;
  std::string tenant;
  std::string container;
  std::string pod;
  std::string device;
  std::string shown_as;
  std::string profile;
  std::optional<uint32_t> seat;
  std::string policy;
  std::string detail;
  os::Time time = os::time_now();
};

struct EventLog {
  std::filesystem::path dir;        // if it is empty, nothing is logged
  std::filesystem::path state_dir;  // events wait here while the log cannot be written

  // A failure is only reported on standard error.
  void add(const Event& event) const;
};

// The group may read the logs if the operator has made their directory setgid.
mode_t mode_of_logs_in(const std::filesystem::path& dir);

}  // namespace devgate::events
