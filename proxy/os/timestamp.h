// Times as logs and traces state them.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace devgate::os {

using Time = std::chrono::sys_time<std::chrono::microseconds>;

Time time_now();

// Formats in UTC, as 2026-12-25T13:18:31.161041Z. Such texts sort as their times do.
std::string format_time(Time time);

// Takes RFC 3339, or a date alone. Seconds are optional. A time without a zone is local.
std::optional<Time> parse_time(std::string_view text);

}  // namespace devgate::os
