#include "tools/devgate/run.h"

#include <fmt/core.h>

#include <future>

#include "policy/base/text.h"
#include "proxy/broker/worker_control.h"
#include "tools/common/with_sandbox.h"
#include "tools/devgate/exit_summary.h"
#include "tools/devgate/identity.h"
#include "tools/devgate/launch_options.h"
#include "tools/devgate/policy/trace_copy.h"

namespace devgate::cli {
namespace {

Result<int> run_in(const broker::SandboxState& sandbox, const common::RunOptions& options,
                   const launch::LaunchOptions& launch_options,
                   const std::optional<launch::Identity>& identity,
                   const os::UniqueFd& trace_file) {
  std::future<Result<uint64_t>> recording;
  if (trace_file) {
    os::UniqueFd stream = TRY(broker::ask_for_trace(sandbox.dir));
    recording = os::with_signals_blocked([&] {
      return std::async(std::launch::async, copy_trace, std::move(stream), trace_file.get(),
                        options.record, kDefaultTraceLimit, -1);
    });
  }
  launch::Finished finished = launch::launch(sandbox.dir, launch_options, identity);
  fmt::print(stderr, "{}", exit_summary(finished.counters, sandbox.record, options));
  if (const auto copied = recording.valid() ? recording.get() : 0; !copied) {
    fmt::print(stderr, "devgate: {}\n", printable(copied.error().message));
  }
  return std::move(finished.exit_code);
}

}  // namespace

Result<int> run(const common::RunOptions& options) {
  const std::optional<Account> account = TRY(chosen_account(options));
  launch::LaunchOptions launch_options = TRY(launch_options_for(options));
  broker::SandboxRequest request = TRY(common::request_for(options));
  request.will_launch = true;
  if (account) request.user = account->user.uid;
  const os::UniqueFd trace_file =
      options.record.empty() ? os::UniqueFd() : TRY(create_trace_file(options.record));
  return common::with_sandbox(
      request, options.no_daemon, [&](const broker::SandboxState& sandbox) -> Result<int> {
        std::optional<launch::Identity> identity;
        if (::geteuid() == 0)
          identity = TRY(identity_for(account, sandbox.record.tenant, launch_options.environment));
        return run_in(sandbox, options, launch_options, identity, trace_file);
      });
}

}  // namespace devgate::cli
