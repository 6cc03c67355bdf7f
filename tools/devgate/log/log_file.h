// The records of one file, plain or gzipped, in constant memory.
#pragma once

#include <memory>
#include <string>

#include "proxy/os/files.h"
#include "tools/devgate/log/record.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's

namespace devgate::cli::audit {

class LogFile {
 public:
  // A file that is still growing may end within a line, and that line is then left for later.
  enum class Tail : uint8_t { kFinal, kGrowing };

  // "-" is standard input. `offset` is that of a line in a plain file.
  static Result<std::unique_ptr<LogFile>> open(const std::string& path, Tail tail,
                                               uint64_t offset = 0);

  // Gives false at the end of the file.
  Result<bool> advance();
  const Record& record() const { return record_; }

  const struct stat& status() const { return status_; }
  uint64_t offset() const { return offset_; }  // of the next line
  uint64_t bytes_read() const;                 // of the file itself
  uint64_t damaged() const { return damaged_; }

 private:
  Result<bool> fill();
  Result<std::optional<std::string_view>> next_line();

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_{nullptr, nullptr};
  struct stat status_{};
  Tail tail_ = Tail::kFinal;
  bool holds_events_ = false;
  std::string buffer_;
  size_t start_ = 0;
  uint64_t offset_ = 0;
  uint64_t damaged_ = 0;
  RecordParser parser_;
  Record record_;
};

}  // namespace devgate::cli::audit
