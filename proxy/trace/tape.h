// The log of one request's queries to its caller and its driver. The same wrappers serve recording
// and replay: a recording log finds no replies, and a replaying log records none.
#pragma once

#include "proxy/trace/entry.h"

namespace devgate::trace {

// A ReplyLog is its thread's current log for as long as it lives.
class Tape : public Interface {
 public:
  Tape() { in_use = this; }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() override { in_use = nullptr; }

  static Tape* current() { return in_use; }

  // Returns null if the query must go to the real caller or driver.
  virtual const Answer* recall(const Question& /*question*/) { return nullptr; }

  // Whether the reply to this query is recorded, and so is worth copying.
  virtual bool keeps(const Question& /*question*/) const { return false; }
  // NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps it
  virtual void note(const Question& /*question*/, Answer /*answer*/) {}

 private:
  static inline thread_local Tape* in_use = nullptr;
};

}  // namespace devgate::trace
