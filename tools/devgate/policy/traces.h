// Replays the requests of a trace through a gate that has another policy.
#pragma once

#include <functional>

#include "policy/review/attempt.h"
#include "proxy/worker/trace/reader.h"
#include "proxy/worker/trace/replayer.h"

namespace devgate::cli {

// A tenant chose what a trace holds, and guards will parse it with no jail around them. So root
// gives up its rights first, and can open nothing more.
Result<> leave_root();

class TraceFile {
 public:
  static Result<TraceFile> open(const std::string& path);

  // Each call reads the trace from its start.
  Result<trace::Reader> read() const;
  uint64_t size() const { return size_; }

 private:
  os::UniqueFd file_;
  std::string path_;
  uint64_t size_ = 0;
};

struct ReplayedRequest {
  uint64_t number = 0;  // among the trace's requests, from 1
  const trace::Entry& entry;
  trace::Verdict verdict;
  trace::Replayer& replayer;

  const policy::Policy* policy() const;  // null if it names no granted device
  std::string_view device() const;
  std::string_view request() const;  // as the audit log names it
  review::Attempt attempt() const;

  // Whether the request is refused, and a policy could change that.
  bool is_refused_by_policy() const;
};

// A progress bar runs if `size` is not zero. `visit` returns false to stop.
using VisitRequest = std::function<Result<bool>(ReplayedRequest&)>;
Result<> replay_trace(trace::Reader& reader, const policy::Catalog& catalog, uint64_t size,
                      const VisitRequest& visit);

// Warns on standard error if the trace begins late or is cut short.
void warn_if_partial(const trace::Reader& reader);

}  // namespace devgate::cli
