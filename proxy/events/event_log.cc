#include "proxy/events/event_log.h"

#include <fmt/core.h>

#include "policy/json.h"
#include "proxy/os/files.h"
#include "proxy/os/locks.h"
#include "proxy/os/print_error.h"

namespace devgate {
namespace {

constexpr size_t kLongestDetail = 2000;
// Past this size, each further waiting event is stored as one byte, which only counts it.
constexpr off_t kMaxWaitingBytes = off_t{4} << 20;
constexpr char kLostMark = '!';

// An event's line has all the keys that every audit record has.
std::string line_of(const Event& event) {
  Json line{{"version", 1},           {"time", format_time(event.time)}, {"sandbox", event.sandbox},
            {"device", event.device}, {"request", event.kind},           {"verdict", "allow"},
            {"rule", "event"},        {"errno", event.failed ? EIO : 0}, {"count", 1},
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
SysResult<> append(const std::filesystem::path& folder, const std::string& lines) {
  TRY(make_folders(folder, 0700));
  const UniqueFd file =
      TRY(open_file(folder / kEventLogName, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK,
                    mode_of_logs_in(folder)));
  TRY(end_torn_line(file.get()));
  const off_t size = TRY(status_of(file.get())).st_size;
  const SysResult<> written = write_all(file.get(), lines);
  if (!written) std::ignore = sys(::ftruncate(file.get(), size));
  return written;
}

SysResult<> add_line(const EventLog& log, const std::string& line) {
  const auto waiting =
      open_file(log.state_dir / "events.waiting", O_RDWR | O_APPEND | O_CREAT, 0600);
  if (!waiting) return append(log.folder, line);
  TRY(lock_file(waiting->get(), true));
  std::string earlier = TRY(read_all(waiting->get()));
  const size_t kept = earlier.rfind('\n') + 1;
  if (const size_t lost = earlier.size() - kept; lost > 0) {
    earlier.resize(kept);
    earlier += line_of({.kind = "lost",
                        .failed = true,
                        .detail = fmt::format("{} events could not be written", lost)});
  }
  const SysResult<> written = append(log.folder, earlier + line);
  if (written)
    return earlier.empty() ? written : sys(::ftruncate(waiting->get(), 0)).map([](int) {});
  const bool has_room = std::cmp_less(kept, kMaxWaitingBytes);
  TRY(write_all(waiting->get(), has_room ? line : std::string(1, kLostMark)));
  return written;
}

}  // namespace

mode_t mode_of_logs_in(const std::filesystem::path& folder) {
  const auto status = status_at(AT_FDCWD, folder);
  return status && (status->st_mode & S_ISGID) != 0 ? 0640 : 0600;
}

void EventLog::add(const Event& event) const {
  if (folder.empty()) return;
  const SysResult<> added = add_line(*this, line_of(event));
  if (added) return;
  print_error(fmt::format("devgate: {}: {}; the record of a {} is held back",
                          (folder / kEventLogName).native(), describe(added.error()), event.kind));
}

}  // namespace devgate
