// Many log files as one stream of records, in the order of their times.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tools/common/progress_bar.h"
#include "tools/devgate/log/log_file.h"

namespace devgate::cli::audit {

// Inside a sandbox, this is its own denials. Elsewhere it is the daemon's log directory or, with no
// daemon, this user's.
Result<std::string> default_log_path(bool no_daemon);

class Logs {
 public:
  using Visit = std::function<void(const Record&)>;

  // Each place is a file, a directory of files, or "-".
  Logs(std::vector<std::string> paths, LogFile::Tail tail)
      : paths_(std::move(paths)), tail_(tail) {}

  // Visits the records that were added since the last call, even to a file that was then renamed.
  Result<> read(const Visit& visit);
  uint64_t damaged() const { return damaged_; }

  // A visitor calls this before it prints on the terminal.
  void hide_progress() { progress_.reset(); }

 private:
  struct Waiting {
    std::string first_time;
    std::string path;
    uint64_t offset = 0;
    std::unique_ptr<LogFile> file;  // only of a pipe, which cannot be opened twice
  };

  Result<std::vector<std::string>> list() const;
  Result<std::vector<Waiting>> scan();
  Result<std::unique_ptr<LogFile>> open(const std::string& path, uint64_t offset);
  void finish(const LogFile& file);

  std::vector<std::string> paths_;
  LogFile::Tail tail_;
  bool is_first_ = true;
  std::map<os::FileId, uint64_t> offsets_;
  uint64_t damaged_ = 0;
  uint64_t bytes_done_ = 0;
  std::optional<common::ProgressBar> progress_;
};

}  // namespace devgate::cli::audit
