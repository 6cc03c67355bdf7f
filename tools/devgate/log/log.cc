#include "tools/devgate/log/log.h"

#include <fmt/format.h>

#include <thread>

#include "policy/base/extent.h"
#include "proxy/broker/worker_control.h"
#include "proxy/os/print_error.h"
#include "tools/common/admin.h"
#include "tools/devgate/log/filter.h"
#include "tools/devgate/log/logs.h"
#include "tools/devgate/log/views.h"

namespace devgate::cli {
namespace {

using namespace audit;

// Reports on standard error what is missing from the log, as soon as that is known.
class Losses {
 public:
  void add(const Record& record) {
    unrecorded_ = checked_add(unrecorded_, record.unrecorded).value_or(unrecorded_);
  }

  void report(const Logs& logs) {
    const uint64_t damaged = logs.damaged() - std::exchange(damaged_, logs.damaged());
    if (damaged > 0)
      fmt::print(stderr, "devgate: skipped {} incomplete or damaged lines\n", damaged);
    if (unrecorded_ > 0)
      fmt::print(stderr, "devgate: {} requests could not be written to the log\n", unrecorded_);
    any_ |= damaged > 0 || unrecorded_ > 0;
    unrecorded_ = 0;
  }

  bool any() const { return any_; }

 private:
  uint64_t unrecorded_ = 0;
  uint64_t damaged_ = 0;
  bool any_ = false;
};

Result<int> reopen_logs(bool no_daemon) {
  int exit_code = common::kNoFindings;
  for (const broker::SandboxState& sandbox : TRY(TRY(common::find_admin(no_daemon))->sandboxes())) {
    const Result<> reopened = broker::reopen_audit_log(sandbox.dir);
    // The sandbox may just have ended.
    if (reopened || !os::status_at(AT_FDCWD, sandbox.dir.alive_lock())) continue;
    os::print_error("devgate: " + sandbox.record.id + ": " + reopened.error().message);
    exit_code = common::kFindings;
  }
  return exit_code;
}

Result<int> name_holders(const common::Arguments& arguments, const Filter& filter, Logs& logs) {
  if (!arguments.has("--device")) return fail("--at needs --device");
  Holders holders(TRY(read_time(arguments, "--at")));
  bool is_known = false;
  std::set<std::string> others;
  TRY(logs.read([&](const Record& record) {
    constexpr size_t kMostNamed = 32;
    if (record.event.empty()) return;
    if (filter.names_device(record)) {
      is_known = true;
      holders.add(record);
    } else if (record.event == "grant" && others.size() < kMostNamed) {
      others.emplace(record.device);
    }
  }));
  if (!is_known) {
    return fail(fmt::format("{}: the log has no event for this device (it has grants of: {})",
                            arguments.one("--device"),
                            others.empty() ? "none" : fmt::to_string(fmt::join(others, ", "))));
  }
  common::print(arguments.has("--json") ? holders.json() : holders.text());
  Losses().report(logs);
  return holders.empty() ? common::kFindings : common::kNoFindings;
}

Result<int> show_records(const common::Arguments& arguments, Filter& filter, Logs& logs) {
  const bool json = arguments.has("--json");
  const bool sums = arguments.has("--summary");
  const bool is_watched = ::isatty(STDOUT_FILENO) == 1;
  Summary summary;
  Losses losses;
  bool found = false;
  const auto visit = [&](const Record& record) {
    losses.add(record);
    if (!filter.passes(record)) return;
    found |= record.is_finding();
    if (sums) {
      summary.add(record);
      return;
    }
    if (is_watched) logs.hide_progress();
    common::print(json ? as_json_line(record) : as_row(record));
  };
  if (!json && !sums) common::print(headings());
  for (;;) {
    TRY(logs.read(visit));
    if (sums) common::print(json ? summary.json() : summary.text());
    TRY(common::flush_output(common::kNoFindings));
    losses.report(logs);
    if (!arguments.has("--follow"))
      return found || losses.any() ? common::kFindings : common::kNoFindings;
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
}

Result<int> run_log(const common::Arguments& arguments) {
  TRY(common::at_most_one_of(arguments, {"--follow", "--summary", "--at", "--reopen"}));
  const bool no_daemon = arguments.has("--no-daemon");
  if (arguments.has("--reopen")) return reopen_logs(no_daemon);
  Filter filter = TRY(Filter::make(arguments));
  std::vector<std::string> paths = arguments.all("FILE");
  if (paths.empty()) paths.push_back(TRY(default_log_path(no_daemon)));
  Logs logs(paths, arguments.has("--follow") ? LogFile::Tail::kGrowing : LogFile::Tail::kFinal);
  return arguments.has("--at") ? name_holders(arguments, filter, logs)
                               : show_records(arguments, filter, logs);
}

}  // namespace

common::Command log_command() {
  return {"log",
          "Filter, follow and summarise the audit log",
          {{"FILE", "FILE",
            "Logs, or directories of logs (default: the daemon's, this user's, or this sandbox's "
            "denials)",
            true},
           {"--sandbox", "ID", "Only this sandbox's records"},
           {"--container", "ID", "Only this container's"},
           {"--tenant", "NAME", "Only this tenant's"},
           {"--device", "DEVICE", "Only this device's"},
           {"--rule", "ID", "Only requests that this rule decided"},
           {"--verdict", "WORD", "Only allow, deny or event"},
           {"--since", "TIME", "From this time, or this long ago, as in 10m"},
           {"--until", "TIME", "Up to this time"},
           {"--summary", "", "Count the records by rule"},
           {"--follow", "", "Keep printing records as they are added"},
           {"--at", "TIME", "Name who held --device at this time"},
           {"--reopen", "", "After a rotation, have running sandboxes write to new files"},
           common::no_daemon_option(),
           common::json_option()},
          &run_log,
          "Examples:\n  devgate log --verdict deny --since 1h --summary\n"
          "  devgate log --device 0000:3b:00.0 --at 2026-12-25T13:18Z"};
}

}  // namespace devgate::cli
