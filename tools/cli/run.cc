#include "tools/cli/run.h"

#include <fmt/core.h>

#include <future>

#include "policy/text.h"
#include "proxy/broker/orders.h"
#include "tools/cli/closing_words.h"
#include "tools/cli/identity.h"
#include "tools/cli/launch_options.h"
#include "tools/cli/with_sandbox.h"
#include "tools/policy/trace_copy.h"

namespace devgate {
namespace {

Result<int> run_in(const SandboxState& sandbox, const RunOptions& options,
                   const LaunchOptions& launch_options, const std::optional<Identity>& identity,
                   const UniqueFd& trace_file) {
  std::future<Result<uint64_t>> recording;
  if (trace_file) {
    UniqueFd stream = TRY(ask_for_trace(sandbox.folder));
    recording = with_signals_blocked([&] {
      return std::async(std::launch::async, copy_trace, std::move(stream), trace_file.get(),
                        options.record, kDefaultTraceLimit, -1);
    });
  }
  Finished finished = launch(sandbox.folder, launch_options, identity);
  fmt::print(stderr, "{}", closing_words(finished.counters, sandbox.record, options));
  if (const auto copied = recording.valid() ? recording.get() : 0; !copied) {
    fmt::print(stderr, "devgate: {}\n", inert(copied.error().message));
  }
  return std::move(finished.exit_code);
}

}  // namespace

Result<int> run(const RunOptions& options) {
  const std::optional<Account> account = TRY(chosen_account(options));
  LaunchOptions launch_options = TRY(launch_options_for(options));
  SandboxRequest request = TRY(request_for(options));
  request.will_launch = true;
  if (account) request.user = account->user.uid;
  const UniqueFd trace_file =
      options.record.empty() ? UniqueFd() : TRY(create_trace_file(options.record));
  return with_sandbox(request, options.no_daemon, [&](const SandboxState& sandbox) -> Result<int> {
    std::optional<Identity> identity;
    if (::geteuid() == 0)
      identity = TRY(identity_for(account, sandbox.record.tenant, launch_options.environment));
    return run_in(sandbox, options, launch_options, identity, trace_file);
  });
}

}  // namespace devgate
