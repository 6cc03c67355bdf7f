#include "tools/devgate/log/log_file.h"

#include <zlib.h>

#include "policy/base/cast.h"
#include "proxy/broker/events/event_log.h"

namespace devgate::cli::audit {
namespace {

constexpr unsigned kBlockBytes = 64U << 10U;
constexpr size_t kLongestLine = size_t{1} << 20;

}  // namespace

Result<std::unique_ptr<LogFile>> LogFile::open(const std::string& path, Tail tail,
                                               uint64_t offset) {
  os::UniqueFd descriptor =
      TRY(explain(path == "-" ? os::duplicate(STDIN_FILENO) : os::open_file(path, O_RDONLY), path));
  auto log = std::make_unique<LogFile>();
  log->status_ = TRY(explain(os::status_of(descriptor.get()), path));
  if (offset > 0) TRY(explain(sys(::lseek(descriptor.get(), as_signed(offset), SEEK_SET)), path));
  log->file_ = {::gzdopen(descriptor.get(), "rb"), &::gzclose};
  if (!log->file_) return fail(path + ": out of memory");
  descriptor.release();
  log->path_ = path;
  log->tail_ = tail;
  log->offset_ = offset;
  // Only the event log is trusted for events, since a worker could forge one in its own log.
  log->holds_events_ =
      std::filesystem::path(path).filename().native().starts_with(events::kEventLogName);
  return log;
}

uint64_t LogFile::bytes_read() const {
  return as_register(std::max<off_t>(::gzoffset(file_.get()), 0));
}

Result<bool> LogFile::fill() {
  buffer_.erase(0, std::exchange(start_, 0));
  const size_t kept = buffer_.size();
  buffer_.resize(kept + kBlockBytes);
  const int count = ::gzread(file_.get(), &buffer_[kept], kBlockBytes);
  if (count < 0) {
    int code = 0;
    const std::string_view cause = ::gzerror(file_.get(), &code);
    return fail(path_ + std::string(cause.substr(std::min(cause.find(": "), cause.size()))));
  }
  buffer_.resize(kept + static_cast<size_t>(count));
  return count > 0;
}

Result<std::optional<std::string_view>> LogFile::next_line() {
  size_t end = buffer_.find('\n', start_);
  while (end == std::string::npos) {
    // An overlong line is cut. The rest will not parse, and so counts as one damaged line.
    if (buffer_.size() - start_ > kLongestLine) {
      offset_ += buffer_.size() - start_ - 1;
      buffer_.replace(start_, std::string::npos, "!");
    }
    const size_t searched = buffer_.size() - start_;
    if (TRY(fill())) {
      end = buffer_.find('\n', searched);
    } else if (buffer_.empty() || tail_ == Tail::kGrowing) {
      return std::nullopt;
    } else {
      end = buffer_.size();
      buffer_ += '\n';
    }
  }
  const std::string_view line = std::string_view(buffer_).substr(start_, end - start_);
  start_ = end + 1;
  offset_ += line.size() + 1;
  return line;
}

Result<bool> LogFile::advance() {
  while (const auto line = TRY(next_line())) {
    if (line->empty()) continue;
    const auto record = parser_.parse(*line);
    if (record && (holds_events_ || !record->has_keys_of_event())) {
      record_ = *record;
      return true;
    }
    ++damaged_;
  }
  return false;
}

}  // namespace devgate::cli::audit
