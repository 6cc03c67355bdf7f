#include "proxy/hand_over/supervise.h"

#include <fmt/core.h>
#include <sys/prctl.h>

#include <array>
#include <cstdlib>

#include "drivers/discovery/discovery.h"
#include "drivers/hand_over.h"
#include "drivers/sysfs/sysfs.h"
#include "proxy/broker/lease/ledger.h"
#include "proxy/hand_over/steps.h"
#include "proxy/hand_over/survivors.h"
#include "proxy/jail/jail.h"
#include "proxy/os/backoff.h"
#include "proxy/os/files.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/backend/backends.h"

namespace devgate::hand_over {
namespace {

using Clock = std::chrono::steady_clock;

// The child sends these to its parent.
struct Report {
  enum class Kind : uint8_t { kStep, kFailed, kDone };
  Kind kind = Kind::kStep;
  std::array<char, 511> text{};
};

void send_report(int channel, Report::Kind kind, std::string_view text) {
  Report report{kind};
  text.copy(report.text.data(), report.text.size());
  std::ignore = os::send_message(channel, report);
}

// A tenant's backing file stays for its next sandbox. One that the host attached is left alone.
bool keeps_its_file(const ipc::HandOverSpec& spec, const lease::DeviceRecord& record,
                    const policy::Profile& profile) {
  if (!drivers::has_backing_file(profile)) return false;
  const std::string attachment = drivers::attachment_of(spec.device);
  return !spec.new_tenant || (!attachment.empty() && attachment != record.attachment);
}

// O_EXCL fails on a block device that a mount, swap, RAID or the device mapper has claimed.
Result<> check_not_mounted(const drivers::Device& device) {
  for (const drivers::DeviceNode& node : device.nodes) {
    if (!node.block) continue;
    const auto claimed = os::open_file(node.path, O_RDONLY | O_EXCL);
    if (!claimed && claimed.error() == Errno{EBUSY})
      return fail("the host has it mounted, or in other exclusive use");
  }
  return {};
}

Result<> hand_over(const ipc::HandOverSpec& spec, const lease::DeviceRecord& record,
                   const policy::Policy& policy, pid_t parent, const ReportStep& report) {
  const drivers::Device& device = spec.device;
  if (keeps_its_file(spec, record, policy.profile)) return {};
  if (device.model.empty()) {
    report("looking for what the last sandbox left");
    const os::Backoff backoff;
    Result<> gone = check_no_survivors(device, policy.profile);
    while (!gone && backoff.pause(kFileReleaseTime))
      gone = check_no_survivors(device, policy.profile);
    TRY(gone);
    if (drivers::has_gone(device)) return fail("it was removed or unbound during its hand-over");
  }
  // The search above takes time, in which the host may have attached a file.
  if (keeps_its_file(spec, record, policy.profile)) return {};
  TRY(backend::load_models({&device, 1}));
  if (::geteuid() == 0) TRY(jail::enter_jail({.devices = {device}}, 0, {}));
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // nobody else would end it if it hung
  if (::getppid() != parent) return fail("its supervisor has gone");
  TRY(check_not_mounted(device));
  TRY(explain(jail::hand_over_filter(policy.profile).load(),
              "loading the hand-over's seccomp filter"));
  const auto model_host = backend::make_model_host();
  const auto backend = TRY(backend::make_backend(device, *model_host));
  return run_steps(device, policy, *backend, report);
}

// The child holds the device's lock too, so a driver call that hangs keeps the device out of use.
[[noreturn]] void be_child(const ipc::HandOverSpec& spec, const lease::DeviceRecord& record,
                           const policy::Policy& policy, pid_t parent, int channel) {
  const Result<> done = hand_over(spec, record, policy, parent, [&](const std::string& step) {
    send_report(channel, Report::Kind::kStep, step);
  });
  send_report(channel, done ? Report::Kind::kDone : Report::Kind::kFailed,
              done ? "" : done.error().message);
  std::_Exit(EXIT_SUCCESS);
}

// Reads the child's reports until it is done. An error is a reason for quarantine.
Result<> follow(int channel, std::chrono::seconds limit, const ReportStep& show) {
  const Clock::time_point deadline = Clock::now() + limit;
  std::string step = "starting";
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0 || !os::wait_readable(channel, left)) {
      return fail(fmt::format("its hand-over took more than {} s, at {}", limit.count(), step));
    }
    Report report;
    if (!os::receive_message(channel, report)) return fail("its hand-over crashed, at " + step);
    const std::string text(report.text.begin(), std::ranges::find(report.text, '\0'));
    if (report.kind == Report::Kind::kDone) return {};
    if (report.kind != Report::Kind::kStep) return fail(text);
    show(step = text);
  }
}

}  // namespace

Result<> run() {
  const ipc::HandOverSpec spec = TRY(ipc::decode_hand_over_spec(
      TRY(explain(os::read_all(os::UniqueFd(kSpecFile).get()), "reading the spec"))));
  lease::DeviceRecord record = TRY(lease::decode_device_record(spec.record));
  const auto catalog = TRY(policy::Catalog::load(spec.sources, std::array{spec.device.profile}));
  const drivers::Device& device = spec.device;
  const policy::Policy* policy = catalog->find(device.profile);
  if (policy == nullptr) return fail("no profile " + device.profile);

  std::ignore = std::signal(SIGCHLD, SIG_DFL);  // so that the child's pid stays its own
  os::SocketPair channel = TRY(explain(os::make_channel(), "socketpair"));
  const pid_t self = ::getpid();
  const pid_t child = TRY(explain(sys(::fork()), "fork"));
  if (child == 0) be_child(spec, record, *policy, self, channel.far.get());
  channel.far = {};

  const lease::Ledger ledger(spec.state_dir, spec.audit_dir);
  const Result<> done =
      follow(channel.near.get(), policy->lease.hand_over_time,
             [&](const std::string& step) { std::ignore = ledger.note_step(device, step); });
  ::kill(child, SIGKILL);
  ledger.note_event(
      {.kind = "hand-over", .failed = !done, .detail = done ? "" : done.error().message}, device,
      record.tenant);
  if (done) {
    // Some resets take the device off the bus and put it back.
    record = {
        .condition = lease::DeviceRecord::Condition::kClean,
        .instance = device.anchors.empty() ? "" : drivers::Sysfs("/sys").identity(device.anchors),
        .tenant = spec.new_tenant ? "" : record.tenant,
        .profile = device.profile,
        .uncleared = !spec.new_tenant && record.uncleared,
        .attachment = spec.new_tenant ? "" : record.attachment};
  } else {
    record.condition = lease::DeviceRecord::Condition::kQuarantined;
    record.reason = done.error().message;
  }
  TRY(ledger.write(device, record));
  std::ignore = os::wait_for_exit(child);
  return {};
}

}  // namespace devgate::hand_over
