// The log of one request's queries to its caller and its driver. The same wrappers serve recording
// and replay: a recording log finds no replies, and a replaying log records none.
#pragma once

#include "proxy/worker/trace/entry.h"

namespace devgate::trace {

// A ReplyLog is its thread's current log for as long as it lives.
class ReplyLog : public drivers::Interface {
 public:
  ReplyLog() { in_use = this; }
  ReplyLog(const ReplyLog&) = delete;
  ReplyLog& operator=(const ReplyLog&) = delete;
  ~ReplyLog() override { in_use = nullptr; }

  static ReplyLog* current() { return in_use; }

  // Returns null if the query must go to the real caller or driver.
  virtual const Reply* recall(const Query& /*query*/) { return nullptr; }

  // Whether the reply to this query is recorded, and so is worth copying.
  virtual bool keeps(const Query& /*query*/) const { return false; }
  // NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps it
  virtual void note(const Query& /*query*/, Reply /*reply*/) {}

 private:
  static inline thread_local ReplyLog* in_use = nullptr;
};

}  // namespace devgate::trace
