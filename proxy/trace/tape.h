// One request's questions to its caller and its driver. The same wrappers record them and play them
// back: a tape that records recalls nothing, and one that plays notes nothing.
#pragma once

#include "proxy/trace/entry.h"

namespace devgate::trace {

// While it lasts, it is its thread's current one.
class Tape : public Interface {
 public:
  Tape() { in_use = this; }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() override { in_use = nullptr; }

  static Tape* current() { return in_use; }

  // Null if the question is to be passed on.
  virtual const Answer* recall(const Question& /*question*/) { return nullptr; }

  // Whether an answer is worth the copying that it takes to note it.
  virtual bool keeps(const Question& /*question*/) const { return false; }
  // NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps it
  virtual void note(const Question& /*question*/, Answer /*answer*/) {}

 private:
  static inline thread_local Tape* in_use = nullptr;
};

}  // namespace devgate::trace
