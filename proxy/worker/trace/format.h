// A trace's bytes: the signature, then frames. The first holds the header, and each other an entry.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "proxy/ipc/spec.h"
#include "proxy/os/timestamp.h"
#include "proxy/worker/trace/entry.h"

namespace devgate::trace {

inline constexpr std::string_view kFamily = "devgate-trace ";
inline constexpr std::string_view kSignature = "devgate-trace 1\n";

// A frame is its length in 4 bytes, and that many more.
inline constexpr size_t kLengthBytes = sizeof(uint32_t);
inline constexpr size_t kMaxFrameBytes = size_t{8} << 20;

struct Header {
  ipc::SandboxRecord sandbox;
  bool whole = false;  // the trace begins before the sandbox's first request
  os::Time time;
  uint64_t nanoseconds = 0;  // of the monotonic clock, at that time
};

// Each returns a frame.
std::string encode(const Header& header);
std::string encode(const Entry& entry);

// These take what follows a frame's length. `entry` keeps its memory, and is unusable on failure.
Result<Header> decode_header(std::string_view bytes);
bool decode(std::string_view bytes, Entry& entry);

// These store a FileInfo in a Reply.
std::string encode(const FileInfo& info);
std::optional<FileInfo> decode_file_info(std::string_view bytes);

// These encode the bytes in which `after` differs from `before`, and apply that change to other
// bytes. The worker's addresses are the same in both, so none is recorded.
std::string changes_between(std::string_view before, std::span<const std::byte> after);
void apply_changes(std::string_view& changes, std::span<std::byte> bytes);

}  // namespace devgate::trace
