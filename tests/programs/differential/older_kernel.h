// The ways in which Linux 6.1 differs from 6.12, and so from the model.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tests/programs/differential/call.h"

namespace devgate::differential {

struct Difference {
  std::string_view name;
  std::optional<Call> reconcile;  // puts both sides in the same state again, if they are not
};

class OlderKernel {
 public:
  // The one difference that accounts for all that sets these outcomes apart, if there is one.
  std::optional<Difference> explain(const Call& call, const Outcome& kernel,
                                    const Outcome& model) const;

  // To be called after every call, and after `explain`.
  void observe(const Call& call, const Outcome& kernel, bool device_is_open);

 private:
  bool exceeds_vectors(const Call& call) const;

  uint32_t vectors_ = 0;  // as many as the call that enabled MSI-X asked for
};

}  // namespace devgate::differential
