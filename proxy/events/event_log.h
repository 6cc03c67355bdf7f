// The log of what befalls devices and sandboxes. No sandbox's worker can write to it, so no flood
// of requests crowds it out.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>

#include "proxy/events/time.h"

namespace devgate {

inline constexpr std::string_view kEventLogName = "events.jsonl";

// docs/audit.md says what each field holds.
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
  Time time = time_now();
};

struct EventLog {
  std::filesystem::path folder;     // nothing is kept if it is empty
  std::filesystem::path state_dir;  // where events wait while that cannot be written to

  // A failure is reported on standard error, and stops nothing.
  void add(const Event& event) const;
};

// An operator who makes the logs' folder setgid means its group to read them.
mode_t mode_of_logs_in(const std::filesystem::path& folder);

}  // namespace devgate
