// Reads a trace from a file or a socket, in constant memory.
#pragma once

#include <optional>
#include <string>

#include "proxy/worker/trace/format.h"

namespace devgate::trace {

// Splits a stream into frames, and looks at nothing in them.
class Frames {
 public:
  // If `stop` becomes readable, the stream counts as ended.
  Frames(int stream, std::string name, int stop = -1)
      : stream_(stream), stop_(stop), name_(std::move(name)) {}

  Result<> read_signature();
  // Returns the next frame with its length prefix, valid until the next call. It is empty at the
  // end of the stream, or if the last frame is incomplete.
  Result<std::string_view> next();

  const std::string& name() const { return name_; }
  uint64_t position() const { return position_; }
  bool was_stopped() const { return stopped_; }
  bool would_wait() const { return buffer_.size() == start_; }

 private:
  Result<bool> fill(size_t wanted);

  int stream_;
  int stop_;
  std::string name_;
  std::string buffer_;
  size_t start_ = 0;
  uint64_t position_ = 0;
  bool stopped_ = false;
};

class Reader {
 public:
  static Result<Reader> open(Frames frames);

  const Header& header() const { return header_; }
  const Frames& frames() const { return frames_; }

  // Returns the next entry, valid until the next call, or null after the last.
  Result<const Entry*> next();
  // Whether the trace's writer failed before it had finished. Call it after the last entry.
  bool is_cut_short() const { return entry_.kind != Entry::Kind::kEnd && !frames_.was_stopped(); }

 private:
  Reader(Frames frames, Header header) : frames_(std::move(frames)), header_(std::move(header)) {}

  Frames frames_;
  Header header_;
  Entry entry_;
};

}  // namespace devgate::trace
