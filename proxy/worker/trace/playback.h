// Plays back the replies that one entry holds.
#pragma once

#include <deque>

#include "proxy/worker/trace/reply_log.h"

namespace devgate::trace {

// A guard reads some facts about its device once, for the first request that needs them. If the
// replay refuses that request earlier, its unused replies are kept here for a later request.
using Backlog = std::deque<Exchange>;

class Playback final : public ReplyLog {
 public:
  Playback(const Entry& entry, Backlog& backlog)
      : entry_(entry), backlog_(backlog), used_(entry.exchanges.size()) {}

  const Reply* recall(const Query& query) override;

  void pass_verdict() { after_verdict_ = true; }
  // Whether a guard read something from its device that the trace does not hold.
  bool lacked_a_reply() const { return lacked_a_reply_; }
  // Call this once, if the request was refused.
  void put_unused_in_backlog();

 private:
  const Reply* from_entry(const Query& query);
  const Reply* from_backlog(const Query& query);

  const Entry& entry_;
  Backlog& backlog_;
  std::vector<uint64_t> used_;  // how often each exchange has been given
  size_t first_unused_ = 0;
  Reply taken_;
  bool after_verdict_ = false;
  bool lacked_a_reply_ = false;
};

}  // namespace devgate::trace
