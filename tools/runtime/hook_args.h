// How a spec names this program as a hook: devgate-runtime [FLAG...] devgate-hook VERB [OPERAND...]
#pragma once

namespace devgate::runtime {

inline constexpr const char* kProgram = "devgate-runtime";
inline constexpr const char* kHookCommand = "devgate-hook";

// With no environment, a hook would inherit the runtime's, which can come from the image.
inline constexpr const char* kHookEnvironment = "PATH=/usr/sbin:/usr/bin:/sbin:/bin";

// The wrapper's verbs.
inline constexpr const char* kAttach = "attach";
inline constexpr const char* kRelease = "release";

// CDI's verbs. Each device adds a `want`, which does nothing; one `lease` then asks for them all.
inline constexpr const char* kWant = "want";
inline constexpr const char* kLease = "lease";

}  // namespace devgate::runtime
