// What the wrapper does before the real runtime takes over.
#pragma once

#include "tools/runtime/real_runtime.h"

namespace devgate::runtime {

// Each of these gives the arguments for the real runtime.
Result<Words> prepare_start(Invocation call, const Settings& settings,
                            const RealRuntime& real);                    // create, run and restore
Result<Words> prepare_change(Invocation call, const RealRuntime& real);  // exec, update, checkpoint

// Reads the container's state from standard input.
Result<> run_hook(const Invocation& call);

// An option that we misread could hide another from us.
inline Result<> check_all_known(const Options& options) {
  for (const Option& option : options.all) {
    if (!option.known) return fail("the option " + option.words[0] + " is unknown to devgate");
  }
  return {};
}

inline Error refusal(const std::string& container, const Error& reason) {
  return {"refused container " + container + ": " + reason.message};
}

}  // namespace devgate::runtime
