#include "proxy/worker/trace/reader.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "proxy/os/waiting.h"

namespace devgate::trace {

Result<bool> Frames::fill(size_t wanted) {
  std::array<char, size_t{64} << 10> block;  // NOLINT(*-member-init): read fills it
  while (buffer_.size() - start_ < wanted) {
    buffer_.erase(0, std::exchange(start_, 0));
    // After the shutdown, data that was already sent is still read before the end of the stream.
    if (stop_ >= 0 && !stopped_ && os::wait_for_any(std::array{stop_, stream_}) == 0) {
      stopped_ = true;
      ::shutdown(stream_, SHUT_RD);
    }
    const ssize_t count = TRY(explain(sys(::read(stream_, block.data(), block.size())), name_));
    if (count == 0) return false;
    buffer_.append(block.data(), static_cast<size_t>(count));
  }
  return true;
}

Result<> Frames::read_signature() {
  TRY(fill(kSignature.size()));
  if (!buffer_.starts_with(kFamily)) return fail(name_ + ": not a devgate trace");
  if (!buffer_.starts_with(kSignature)) return fail(name_ + ": this release reads version 1 only");
  position_ = start_ = kSignature.size();
  return {};
}

Result<std::string_view> Frames::next() {
  if (!TRY(fill(kLengthBytes))) return "";
  uint32_t length = 0;
  std::memcpy(&length, &buffer_[start_], kLengthBytes);
  if (length > kMaxFrameBytes) {
    return fail(fmt::format("{}: the entry at byte {} is longer than {} bytes", name_, position_,
                            kMaxFrameBytes));
  }
  const size_t size = kLengthBytes + length;
  if (!TRY(fill(size))) return "";
  position_ += size;
  return std::string_view(buffer_).substr(std::exchange(start_, start_ + size), size);
}

Result<Reader> Reader::open(Frames frames) {
  TRY(frames.read_signature());
  const std::string_view frame = TRY(frames.next());
  if (frame.empty()) return fail(frames.name() + ": it ends within its header");
  auto header = decode_header(frame.substr(kLengthBytes));
  if (!header) return fail(frames.name() + ": its header: " + header.error().message);
  return Reader(std::move(frames), std::move(*header));
}

Result<const Entry*> Reader::next() {
  const uint64_t position = frames_.position();
  const std::string_view frame = TRY(frames_.next());
  if (frame.empty()) return nullptr;
  if (entry_.kind != Entry::Kind::kEnd && decode(frame.substr(kLengthBytes), entry_))
    return &entry_;
  return fail(fmt::format("{}: the entry at byte {} is damaged", frames_.name(), position));
}

}  // namespace devgate::trace
