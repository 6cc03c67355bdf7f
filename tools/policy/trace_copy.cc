#include "tools/policy/trace_copy.h"

#include "policy/text.h"
#include "proxy/trace/reader.h"

namespace devgate {

Result<UniqueFd> create_trace_file(const std::string& path) {
  return explain(open_file(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NOCTTY, 0600), path);
}

Result<uint64_t> copy_trace(UniqueFd stream, int file, const std::string& name, uint64_t limit,
                            int stop) {
  constexpr size_t kBlockBytes = size_t{64} << 10;
  trace::Frames frames(stream.get(), "the worker's trace", stop);
  TRY(frames.read_signature());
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
      TRY(explain(write_all(file, std::exchange(block, {})), name));
  }
  const bool is_full = frames.position() > limit;
  if (!has_ended && !is_full && frames.was_stopped()) block += end;
  TRY(explain(write_all(file, block), name));
  if (is_full) return fail(name + ": the trace stops at its limit of " + in_units(limit));
  return count - std::min<uint64_t>(count, 1);
}

}  // namespace devgate
