#include "proxy/broker/events/event_log.h"

#include <fmt/core.h>

#include "policy/base/json.h"
#include "proxy/os/files.h"
#include "proxy/os/locks.h"
#include "proxy/os/print_error.h"

namespace devgate::events {
namespace {

constexpr size_t kLongestDetail = 2000;
// Past this size, each further waiting event is stored as one byte, which only counts it.
constexpr off_t kMaxWaitingBytes = off_t{4} << 20;
constexpr char kLostMark = '!';

// An event's line has all the keys that every audit record has.
std::string line_of(const Event& event) {
  Json line{{"version", 1},
            {"time", os::format_time(event.time)},
            {"sandbox", event.sandbox},
            {"device", event.device},
            {"request", event.kind},
            {"verdict", "allow"},
            {"rule", "event"},
            {"errno", event.failed ? EIO : 0},
            {"count", 1},
            {"event", event.kind}};
  if (event.user) line["uid"] = *event.user;
  if (event.seat) line["seat"] = *event.seat;
  for (const auto& [key, text] :
       {std::pair{"tenant", &event.tenant}, std::pair{"container", &event.container},
        std::pair{"pod", &event.pod}, std::pair{"shown_as", &event.shown_as},
        std::pair{"profile", &event.profile}, std::pair{"policy", &event.policy},
        std::pair{"detail", &event.detail}}) {
    if (!text->empty()) line[key] = text->substr(0, kLongestDetail);
  }
  return json_line(line);
}

// Writes all the lines or none, so that a retry repeats nothing. The file is opened anew each time,
// so the log follows a rotation.
SysResult<> append(const std::filesystem::path& dir, const std::string& lines) {
  TRY(os::make_dirs(dir, 0700));
  const os::UniqueFd file = TRY(
      os::open_file(dir / kEventLogName, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK,
                    mode_of_logs_in(dir)));
  TRY(os::end_torn_line(file.get()));
  const off_t size = TRY(os::status_of(file.get())).st_size;
  const SysResult<> written = os::write_all(file.get(), lines);
  if (!written) std::ignore = sys(::ftruncate(file.get(), size));
  return written;
}

SysResult<> add_line(const EventLog& log, const std::string& line) {
  const auto waiting =
      os::open_file(log.state_dir / "events.waiting", O_RDWR | O_APPEND | O_CREAT, 0600);
  if (!waiting) return append(log.dir, line);
  TRY(os::lock_file(waiting->get(), true));
  std::string earlier = TRY(os::read_all(waiting->get()));
  const size_t kept = earlier.rfind('\n') + 1;
  if (const size_t lost = earlier.size() - kept; lost > 0) {
    earlier.resize(kept);
    earlier += line_of({.kind = "lost",
                        .failed = true,
                        .detail = fmt::format("{} events could not be written", lost)});
  }
  const SysResult<> written = append(log.dir, earlier + line);
  if (written)
    return earlier.empty() ? written : sys(::ftruncate(waiting->get(), 0)).map([](int) {});
  const bool has_room = std::cmp_less(kept, kMaxWaitingBytes);
  TRY(os::write_all(waiting->get(), has_room ? line : std::string(1, kLostMark)));
  return written;
}

}  // namespace

mode_t mode_of_logs_in(const std::filesystem::path& dir) {
  const auto status = os::status_at(AT_FDCWD, dir);
  return status && (status->st_mode & S_ISGID) != 0 ? 0640 : 0600;
}

void EventLog::add(const Event& event) const {
  if (dir.empty()) return;
  const SysResult<> added = add_line(*this, line_of(event));
  if (added) return;
  os::print_error(fmt::format("devgate: {}: {}; the record of a {} is held back",
                              (dir / kEventLogName).native(), describe(added.error()), event.kind));
}

}  // namespace devgate::events
