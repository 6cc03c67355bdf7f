#include "tools/devgated/log.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/uio.h>
#include <syslog.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

namespace devgate::daemon {
namespace {

std::vector<std::string>& fields_of_thread() {
  thread_local std::vector<std::string> fields;
  return fields;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    if (letter >= ' ' && letter <= '~' && letter != '\\') {
      shown += letter;
    } else {
      shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(letter));
    }
  }
  return shown;
}

// The variable alone could have been inherited by a daemon whose output goes elsewhere.
bool stderr_is_journal() {
  const char* stream = ::secure_getenv("JOURNAL_STREAM");
  const auto status = os::status_of(STDERR_FILENO);
  return stream != nullptr && status &&
         stream == fmt::format("{}:{}", status->st_dev, status->st_ino);
}

int priority_of(spdlog::level::level_enum level) {
  if (level >= spdlog::level::err) return LOG_ERR;
  return level == spdlog::level::warn ? LOG_WARNING : LOG_INFO;
}

bool send_to_journal(spdlog::level::level_enum level, const std::string& text) {
  std::vector<std::string> fields = fields_of_thread();
  fields.push_back("MESSAGE=" + text);
  fields.push_back(fmt::format("PRIORITY={}", priority_of(level)));
  std::vector<iovec> parts;
  parts.reserve(fields.size());
  for (std::string& field : fields) parts.push_back({field.data(), field.size()});
  return ::sd_journal_sendv(parts.data(), static_cast<int>(parts.size())) >= 0;
}

class Sink final : public spdlog::sinks::base_sink<std::mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& given) override {
    const std::string text = printable({given.payload.data(), given.payload.size()});
    if (to_journal_ && send_to_journal(given.level, text)) return;
    spdlog::details::log_msg line = given;
    line.payload = text;
    stderr_.log(line);
  }

  void flush_() override { stderr_.flush(); }

 private:
  bool to_journal_ = stderr_is_journal();
  spdlog::sinks::stderr_sink_st stderr_;
};

}  // namespace

void start_log() {
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>("devgated", std::make_shared<Sink>()));
}

LogFields::LogFields(std::string_view name, std::string_view value) { add(name, value); }

LogFields::LogFields(const ipc::SandboxRecord& sandbox) {
  add("SANDBOX", sandbox.id);
  add("TENANT", sandbox.tenant);
  add("CONTAINER", sandbox.container);
  add("POLICY_DIGEST", sandbox.policy_digest);
  for (const drivers::Device& device : sandbox.devices) {
    add("DEVICE", device.lease_name.empty() ? device.name : device.lease_name);
  }
}

LogFields::~LogFields() { fields_of_thread().resize(fields_of_thread().size() - added_); }

void LogFields::add(std::string_view name, std::string_view value) {
  if (value.empty()) return;
  fields_of_thread().push_back(fmt::format("DEVGATE_{}={}", name, printable(value)));
  ++added_;
}

}  // namespace devgate::daemon
