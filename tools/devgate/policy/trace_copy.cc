#include "tools/devgate/policy/trace_copy.h"

#include "policy/base/text.h"
#include "proxy/os/files.h"
#include "proxy/worker/trace/reader.h"

namespace devgate::cli {

Result<os::UniqueFd> create_trace_file(const std::string& path) {
  os::UniqueFd file =
      TRY(explain(os::open_file(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NOCTTY, 0600), path));
  const struct stat status = TRY(explain(os::status_of(file.get()), path));
  if (!S_ISREG(status.st_mode)) return file;
  if (status.st_uid != ::geteuid()) return fail(path + ": it belongs to another user");
  TRY(explain(os::set_mode(file.get(), 0600), path));
  return file;
}

Result<uint64_t> copy_trace(os::UniqueFd stream, int file, const std::string& name, uint64_t limit,
                            int stop) {
  constexpr size_t kBlockBytes = size_t{64} << 10;
  trace::Frames frames(stream.get(), "the worker's trace", stop);
  TRY(frames.read_signature());
  if (S_ISREG(TRY(explain(os::status_of(file), name)).st_mode))
    TRY(explain(sys(::ftruncate(file, 0)), name));
  const std::string end = trace::encode(trace::Entry{.kind = trace::Entry::Kind::kEnd});
  std::string block(trace::kSignature);
  uint64_t count = 0;
  bool has_ended = false;
  for (std::string_view frame = TRY(frames.next()); !frame.empty(); frame = TRY(frames.next())) {
    if (frames.position() > limit) break;
    has_ended = frame == end;
    count += has_ended ? 0 : 1;
    block += frame;
    if (block.size() >= kBlockBytes || frames.would_wait())
      TRY(explain(os::write_all(file, std::exchange(block, {})), name));
  }
  const bool is_full = frames.position() > limit;
  if (!has_ended && !is_full && frames.was_stopped()) block += end;
  TRY(explain(os::write_all(file, block), name));
  if (is_full) return fail(name + ": the trace stops at its limit of " + format_bytes(limit));
  if (!has_ended && !frames.was_stopped())
    return fail(name + ": the trace is cut short: its worker was killed, or the recorder stalled");
  return count - std::min<uint64_t>(count, 1);
}

}  // namespace devgate::cli
