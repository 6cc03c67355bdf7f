#include "proxy/os/timestamp.h"

#include <fmt/chrono.h>

#include <ctime>

namespace devgate::os {
namespace {

using namespace std::chrono;

// Consumes a text from the front. A mismatch clears `good`.
struct Scanner {
  std::string_view rest;
  bool good = true;

  bool skip(std::string_view any_of) {
    if (rest.empty() || any_of.find(rest.front()) == std::string_view::npos) return false;
    rest.remove_prefix(1);
    return true;
  }
  void expect(std::string_view any_of) { good &= skip(any_of); }
  bool at_digit() const { return !rest.empty() && rest.front() >= '0' && rest.front() <= '9'; }

  int number(int digits, int most) {
    int value = 0;
    for (; digits > 0 && at_digit(); --digits, rest.remove_prefix(1))
      value = (10 * value) + (rest.front() - '0');
    good &= digits == 0 && value <= most;
    return value;
  }

  microseconds fraction() {
    microseconds sum{};
    for (int unit = 100'000; at_digit(); unit /= 10) sum += microseconds(unit * number(1, 9));
    return sum;
  }
};

}  // namespace

Time time_now() { return floor<microseconds>(system_clock::now()); }

std::string format_time(Time time) {
  const auto whole = floor<seconds>(time);
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(whole.time_since_epoch().count()),
                     (time - whole).count());
}

std::optional<Time> parse_time(std::string_view text) {
  Scanner scanner{text};
  std::tm parts{.tm_isdst = -1};
  parts.tm_year = scanner.number(4, 9999) - 1900;
  scanner.expect("-");
  parts.tm_mon = scanner.number(2, 12) - 1;
  scanner.expect("-");
  parts.tm_mday = scanner.number(2, 31);
  const year_month_day date{year(parts.tm_year + 1900),
                            month(static_cast<unsigned>(parts.tm_mon + 1)),
                            day(static_cast<unsigned>(parts.tm_mday))};
  microseconds fraction{};
  if (scanner.skip("Tt ")) {
    parts.tm_hour = scanner.number(2, 23);
    scanner.expect(":");
    parts.tm_min = scanner.number(2, 59);
    if (scanner.skip(":")) parts.tm_sec = scanner.number(2, 60);
    if (scanner.skip(".")) fraction = scanner.fraction();
  }
  if (!scanner.good || !date.ok()) return std::nullopt;
  if (scanner.rest.empty()) return Time(seconds(std::mktime(&parts))) + fraction;

  minutes offset{};
  if (!scanner.skip("Zz")) {
    const int sign = scanner.rest.starts_with('-') ? -1 : 1;
    scanner.expect("+-");
    offset = hours(scanner.number(2, 23));
    scanner.skip(":");
    offset = sign * (offset + minutes(scanner.number(2, 59)));
  }
  if (!scanner.good || !scanner.rest.empty()) return std::nullopt;
  return sys_days(date) + hours(parts.tm_hour) + minutes(parts.tm_min) + seconds(parts.tm_sec) +
         fraction - offset;
}

}  // namespace devgate::os
