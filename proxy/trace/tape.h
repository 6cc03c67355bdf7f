// One request's questions to its caller and its driver. The same wrappers record them and play them
// back: a tape that records recalls nothing, and one that plays notes nothing.
#pragma once

#include "proxy/trace/entry.h"

namespace devgate::trace {

// While it lasts, it is its thread's current one.
class Tape : public Interface {
 public:
  Tape() { current_ = this; }
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape() override { current_ = nullptr; }

  static Tape* current() { return current_; }

  // Null if the question is to be passed on.
  virtual const Answer* recall(const Question& /*question*/) { return nullptr; }

  // Whether an answer is worth the copying that it takes to note it.
  virtual bool keeps(const Question& /*question*/) const { return false; }
  virtual void note(const Question& /*question*/, Answer /*answer*/) {}

 private:
  static inline thread_local Tape* current_ = nullptr;
};

}  // namespace devgate::trace
