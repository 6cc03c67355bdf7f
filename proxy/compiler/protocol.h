// How a broker starts devgate-compile, and the limits that it runs under.
#pragma once

#include <chrono>
#include <cstdint>

#include "proxy/os/process.h"

namespace devgate::compiler {

enum Inherited : uint8_t { kJobFile = os::kFirstInherited, kAnswerSocket };

// A job starts with one of these. client.cc writes the rest, and serve.cc reads it.
enum Job : uint8_t { kCheck, kSummarizeStart, kSummarizeReload };

// An answer starts with one of these, and a refusal goes on with its cause.
inline constexpr char kAccepted = '+';
inline constexpr char kRefused = '-';

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kIsSanitized = true;
#else
inline constexpr bool kIsSanitized = false;
#endif

inline constexpr std::chrono::seconds kProcessorTime{kIsSanitized ? 20 : 2};
// This also ends a compiler that only sleeps.
inline constexpr std::chrono::seconds kDeadline{kIsSanitized ? 60 : 10};
inline constexpr uint64_t kMemoryBytes = uint64_t{256} << 20;

}  // namespace devgate::compiler
