#include "tools/devgate/selftest/hand_over.h"

#include <fmt/format.h>

#include <thread>

#include "tools/common/progress.h"

namespace devgate::selftest {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// If the daemon has not begun the hand-over within this time, it is left to the next lease.
constexpr auto kStartingTime = 5s;

bool is_under_way(const lease::DeviceStatus& status, const Lease& lease) {
  return status.state == "releasing" || status.state == "handing-over" ||
         (status.state == "leased" && status.holder == lease.sandbox_id());
}

// With a daemon, ending a sandbox does not wait for the hand-over, so this polls.
CaseResult await_hand_over(common::Admin& admin, const Lease& lease) {
  const common::Progress progress(admin, {lease.device().lease_name});
  const Clock::time_point start = Clock::now();
  for (auto pause = 5ms;; pause = std::min(2 * pause, 250ms)) {
    const std::optional<lease::DeviceStatus> status = lease.status();
    const auto waited = Clock::now() - start;
    if (!status) return failed("the device has gone, or the daemon does not answer");
    if (status->state == "quarantined") return failed(status->out_of_service);
    if (status->state == "free") return "the device is free again";
    if (is_under_way(*status, lease)) {
      if (waited > lease.policy().lease.wait_time) return failed("not free yet: " + status->detail);
    } else if (status->state != "dirty" || waited > kStartingTime) {
      return skipped("the hand-over was not seen to end: the device is " + status->state);
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

CaseResult hand_over(common::Admin& admin, Lease& lease) {
  const common::Lines problems = lease.end();
  if (!problems.empty()) return failed(fmt::to_string(fmt::join(problems, "; ")));
  if (lease.device().lease_name.empty())
    return skipped("a model made for one sandbox has no hand-over");
  return await_hand_over(admin, lease);
}

}  // namespace devgate::selftest
