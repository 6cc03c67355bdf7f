#include "tools/cli/run.h"

#include <fmt/core.h>
#include <pwd.h>

#include <future>

#include "policy/number.h"
#include "policy/text.h"
#include "proxy/broker/orders.h"
#include "proxy/launch/launch.h"
#include "proxy/os/privileges.h"
#include "tools/cli/closing_words.h"
#include "tools/cli/with_sandbox.h"
#include "tools/policy/trace_copy.h"

namespace devgate {
namespace {

namespace fs = std::filesystem;

constexpr User kNobody{65534, 65534};

Result<User> look_up_user(const std::string& name) {
  const auto uid = whole_number<uid_t>(name);
  const passwd* entry = uid ? ::getpwuid(*uid) : ::getpwnam(name.c_str());
  if (entry != nullptr) return User{entry->pw_uid, entry->pw_gid};
  if (uid) return User{*uid, *uid};
  return fail(fmt::format("--user {}: no such user", name));
}

Result<std::optional<User>> choose_user(const std::string& name) {
  const bool root = ::geteuid() == 0;
  if (name.empty()) return root ? std::optional(kNobody) : std::nullopt;
  const User user = TRY(look_up_user(name));
  if (!root && user.uid == ::geteuid()) return std::nullopt;
  if (!root) return fail("--user: only root can run as another user");
  if (user.uid == 0 || user.gid == 0) return fail("--user: root could open the devices itself");
  if (user.uid >= kFirstPrivateUid) {
    return fail(fmt::format("--user: ids from {} up are kept for workers", kFirstPrivateUid));
  }
  return user;
}

Result<std::vector<std::string>> real_paths(const std::vector<std::string>& paths) {
  std::vector<std::string> real;
  for (const std::string& path : paths) {
    std::error_code error;
    real.push_back(fs::canonical(path, error));
    if (error) return fail(path + ": " + error.message());
  }
  return real;
}

Result<int> run_in(const SandboxState& sandbox, const RunOptions& options,
                   const LaunchOptions& launch_options, const UniqueFd& trace_file) {
  std::future<Result<uint64_t>> recording;
  if (trace_file) {
    UniqueFd stream = TRY(ask_for_trace(sandbox.folder));
    recording = with_signals_blocked([&] {
      return std::async(std::launch::async, copy_trace, std::move(stream), trace_file.get(),
                        options.record, kDefaultTraceLimit, -1);
    });
  }
  Finished finished = launch(sandbox.folder, launch_options);
  fmt::print(stderr, "{}", closing_words(finished.counters, sandbox.record, options));
  if (const auto copied = recording.valid() ? recording.get() : 0; !copied) {
    fmt::print(stderr, "devgate: {}\n", inert(copied.error().message));
  }
  return std::move(finished.exit_code);
}

}  // namespace

Result<int> run(const RunOptions& options) {
  LaunchOptions launch_options;
  launch_options.command = options.command;
  launch_options.user = TRY(choose_user(options.user));
  launch_options.readable = TRY(real_paths(options.readable));
  launch_options.writable = TRY(real_paths(options.writable));
  launch_options.network = options.network;
  launch_options.quiet = options.quiet;
  launch_options.preload = !options.no_preload;
  SandboxRequest request = TRY(request_for(options));
  if (const auto& user = launch_options.user;
      request.tenant.empty() && user && user->uid != kNobody.uid) {
    request.tenant = fmt::format("uid-{}", user->uid);
  }
  const UniqueFd trace_file =
      options.record.empty() ? UniqueFd() : TRY(create_trace_file(options.record));
  return with_sandbox(request, [&](const SandboxState& sandbox) {
    return run_in(sandbox, options, launch_options, trace_file);
  });
}

}  // namespace devgate
