// Sends spdlog's lines to the journal, with fields, if standard error leads there. The lines are
// printable ASCII, so that untrusted text is harmless wherever it is shown.
#pragma once

#include <string_view>

#include "proxy/ipc/spec.h"

namespace devgate::daemon {

void start_log();

// While this object lives, the lines that this thread logs have these journal fields.
class LogFields {
 public:
  LogFields(std::string_view name, std::string_view value);  // DEVGATE_ goes before the name
  explicit LogFields(const ipc::SandboxRecord& sandbox);
  LogFields(const LogFields&) = delete;
  LogFields& operator=(const LogFields&) = delete;
  LogFields(LogFields&&) = delete;
  LogFields& operator=(LogFields&&) = delete;
  ~LogFields();

 private:
  void add(std::string_view name, std::string_view value);

  size_t added_ = 0;
};

}  // namespace devgate::daemon
