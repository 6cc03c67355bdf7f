#include "tools/devgate/maintain.h"

#include <fmt/format.h>

#include <thread>

#include "policy/base/json.h"
#include "proxy/os/print_error.h"
#include "tools/common/format_line.h"

namespace devgate::cli {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

// Says what is waited for whenever that changes, and now and then if it does not.
class Waiting {
 public:
  seconds elapsed() const { return std::chrono::floor<seconds>(Clock::now() - start_); }

  void pause(const common::Lines& waiting) {
    constexpr seconds kBetweenRepeats{30};
    if (waiting != said_ || elapsed() >= said_at_ + kBetweenRepeats) {
      said_ = waiting;
      said_at_ = elapsed();
      for (const std::string& line : waiting)
        os::print_error(fmt::format("devgate: waiting ({} s): {}", said_at_.count(), line));
    }
    using std::chrono::milliseconds;
    std::this_thread::sleep_for(elapsed() < seconds(2) ? milliseconds(50) : milliseconds(500));
  }

 private:
  Clock::time_point start_ = Clock::now();
  common::Lines said_;
  seconds said_at_{};
};

// Errors are ignored: the sandbox may have just ended, and the drain waits for the rest anyway.
void revoke_all(common::Admin& admin, const common::Lines& sandboxes, common::Lines& revoked) {
  for (const std::string& sandbox : sandboxes) {
    if (std::ranges::count(revoked, sandbox) > 0 || !admin.revoke(sandbox)) continue;
    os::print_error("devgate: ended sandbox " + sandbox);
    revoked.push_back(sandbox);
  }
}

}  // namespace

Result<std::string> drain_devices(common::Admin& admin, const std::string& spec,
                                  const DrainOptions& options, bool json) {
  const std::string resolved = TRY(common::resolve_spec(spec));
  common::Lines revoked;
  Waiting waiting;
  lease::DrainProgress progress = TRY(admin.drain(resolved, false));
  for (; !progress.waiting.empty(); progress = TRY(admin.drain(resolved, true))) {
    const bool late = waiting.elapsed() >= seconds(options.seconds.value_or(0));
    if (late && options.revoke) {
      revoke_all(admin, progress.holders, revoked);
    } else if (late && options.seconds) {
      return fail(
          fmt::format("gave up after {} s; new leases stay stopped until `devgate resume`. Still "
                      "waiting for: {}",
                      *options.seconds, fmt::join(progress.waiting, "; ")));
    }
    waiting.pause(progress.waiting);
  }
  if (json) {
    return json_document(
        "drain",
        {{"devices", progress.devices}, {"revoked", revoked}, {"remarks", progress.remarks}});
  }
  std::string text = spec.empty()
                         ? "Drained this host. devgate has no device open.\n"
                         : common::format_line("Drained {}, which devgate no longer has open.",
                                               fmt::join(progress.devices, ", "));
  for (const std::string& remark : progress.remarks) text += common::format_line("{}", remark);
  return text;
}

Result<std::string> resume_devices(common::Admin& admin, const std::string& spec, bool json) {
  const std::string resolved = TRY(common::resolve_spec(spec));
  const bool was_drained = TRY(admin.resume(resolved));
  if (json) return json_document("resume", {{"was_drained", was_drained}});
  std::string text =
      was_drained ? common::format_line("Resumed {}.",
                                        spec.empty() ? "everything that was drained" : resolved)
                  : "Nothing was drained.\n";
  for (const lease::DeviceStatus& device :
       admin.devices().value_or(std::vector<lease::DeviceStatus>())) {
    if (device.state == "quarantined")
      text += common::format_line("{} stays quarantined until `devgate reset`.", device.name);
  }
  return text;
}

Result<std::string> quarantine_devices(common::Admin& admin, const std::string& spec,
                                       const std::string& reason, bool json) {
  const std::string resolved = TRY(common::resolve_spec(spec));
  const common::Lines names = TRY(admin.quarantine(resolved, reason));
  if (json) return json_document("quarantined", names);
  std::string text =
      common::format_line("Quarantined {}; `devgate reset` undoes that.", fmt::join(names, ", "));
  for (const lease::DeviceStatus& device :
       admin.devices().value_or(std::vector<lease::DeviceStatus>())) {
    if (device.state != "leased" || std::ranges::count(names, device.name) == 0) continue;
    text += common::format_line("Sandbox {} keeps {} until it ends, or is revoked.", device.holder,
                                device.name);
  }
  return text;
}

}  // namespace devgate::cli
