#include "proxy/launch/start.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cstdlib>

#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/launch/init.h"
#include "proxy/launch/library_opens.h"
#include "proxy/os/privileges.h"
#include "proxy/os/waiting.h"

namespace devgate::launch {
namespace {

// `setup` carries the request for id maps, and then why the start failed, if it does.
struct ChildDescriptors {
  int setup = -1;
  int channel = -1;
  int program = -1;
  int filter = -1;
};

SysResult<> bring_up_loopback() {
  const os::UniqueFd socket = TRY(os::sys_fd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)));
  ifreq request{};
  std::ranges::copy(std::string_view("lo"), std::begin(request.ifr_name));
  request.ifr_flags = IFF_UP;
  TRY(sys(::ioctl(socket.get(), SIOCSIFFLAGS, &request)));
  return {};
}

// Init is static, and is run by descriptor with no environment, so that none of the tenant's code
// runs before the filter is in place. Returns only on failure.
Result<> become_init(Prepared& prepared, const ChildDescriptors& own) {
  const LaunchOptions& options = prepared.options;
  if (!options.network) TRY(explain(bring_up_loopback(), "bringing up the loopback interface"));
  TRY(prepared.root.enter(options));
  std::string variables;
  for (const auto& [name, value] : prepared.root.environment(options))
    variables.append(name).append("=").append(value).append(1, '\0');
  const os::UniqueFd environment = TRY(explain(os::memfd_holding(variables), "memfd"));
  std::string rules = TRY(explain(os::read_all(own.filter), "reading the filter"));
  if (options.preload) rules = passing_library_opens(rules);
  const os::UniqueFd filter = TRY(explain(os::memfd_holding(rules), "memfd"));
  TRY(explain(os::pass_on_only({own.channel, filter.get(), environment.get()}), "close_range"));
  std::vector<std::string> words{"devgate-init", std::to_string(own.channel),
                                 std::to_string(filter.get()), std::to_string(environment.get())};
  const auto command = words.insert(words.end(), options.command.begin(), options.command.end());
  // A relative path would otherwise mean another program.
  if (std::error_code ignored; std::filesystem::current_path(ignored) != options.working_dir &&
                               command->find('/') != std::string::npos) {
    *command = (std::filesystem::path(options.working_dir) / *command).lexically_normal();
  }
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  // A new session is out of the terminal's reach. The launcher passes the terminal's signals on.
  TRY(explain(sys(::setsid()), "setsid"));
  ::execveat(own.program, "", arguments.data(), &arguments.back(), AT_EMPTY_PATH);
  return fail("devgate-init: " + describe(Errno{errno}));
}

// Returns only on failure, in either process.
Result<> be_parent_of_init(const Launcher& launcher, const ChildDescriptors& own) {
  std::set kept{own.setup, own.channel, own.program, own.filter};
  kept.insert(launcher.descriptors.begin(), launcher.descriptors.end());
  TRY(explain(os::close_all_but(kept), "close_range"));
  TRY(explain(sys(::setsid()), "setsid"));
  Prepared prepared = TRY(launcher.prepare(
      [&](const std::optional<User>& user) { return enter_user_namespace(user, own.setup); }));
  TRY(prepared.root.clone_the_rest(prepared.options));
  TRY(explain(sys(::unshare(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP |
                            (prepared.options.network ? 0 : CLONE_NEWNET))),
              "making the sandbox's namespaces"));
  const pid_t init = TRY(explain(sys(::fork()), "fork"));
  if (init == 0) return become_init(prepared, own);
  std::ignore = os::close_all_but({own.channel});
  std::ignore = os::drop_capabilities();
  std::ignore = os::send_message(own.channel, os::wait_for_exit(init).value_or(kOwnFailure));
  std::_Exit(EXIT_SUCCESS);
}

// Serves the child's requests until init starts, which closes the last copy of the channel.
Result<> serve_setup(int setup, pid_t child, const Launcher& launcher) {
  for (bool mapped = false;; mapped = true) {
    if (!os::wait_readable(setup, launcher.timeout))
      return fail("the sandbox took too long to set up");
    std::string said(kPageSize, '\0');
    said.resize(static_cast<size_t>(
        TRY(explain(sys(::read(setup, said.data(), said.size())), "setting the sandbox up"))));
    if (said.empty()) return {};
    if (mapped || said.size() > 1) return fail(said);
    TRY(map_ids(child, launcher.user, launcher.more_groups));
    TRY(explain(os::send_message(setup, std::byte{}), "setting the sandbox up"));
  }
}

// This is the only message that we read from the sandbox, and none of its code has run yet.
Result<> await_listener(Started& started, std::chrono::milliseconds timeout) {
  SignalMessage hello;
  SysResult<os::Received> received = fail(ETIMEDOUT);
  if (os::wait_readable(started.channel.get(), timeout))
    received = os::receive_message(started.channel.get(), hello);
  if (!received) return fail("the sandbox could not be set up");
  started.init = received->sender;
  started.listener = std::move(received->descriptor);
  return {};
}

}  // namespace

Result<Started> start_init(const ipc::SandboxDir& dir, const Launcher& launcher) {
  const std::string path = TRY(os::find_program("devgate-init"));
  const os::UniqueFd program = TRY(explain(os::open_file(path, O_PATH), path));
  const os::UniqueFd filter = TRY(explain(os::open_file(dir.filter(), O_RDONLY), "the filter"));
  os::SocketPair setup = TRY(explain(os::make_channel(), "socketpair"));
  os::SocketPair channel = TRY(explain(os::make_channel(), "socketpair"));
  TRY(explain(os::want_senders(channel.near.get()), "SO_PASSCRED"));
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = TRY(explain(sys(::fork()), "fork"));
  if (child == 0) {
    const Result<> failed = be_parent_of_init(
        launcher, {setup.far.get(), channel.far.get(), program.get(), filter.get()});
    std::_Exit(os::report_failure(setup.far.get(), failed.error()));
  }
  setup.far = {};
  channel.far = {};
  Started started{.parent = child, .channel = std::move(channel.near)};
  const Result<> ready = serve_setup(setup.near.get(), child, launcher).and_then([&] {
    return await_listener(started, launcher.timeout);
  });
  if (!ready) ::kill(child, SIGKILL);
  TRY(ready);
  return started;
}

Result<> attach_and_run(Started& started, int supervisor) {
  const supervisor::Control attach{supervisor::Control::Kind::kAttach, {}, started.init};
  TRY(explain(os::send_message(supervisor, attach, std::exchange(started.listener, {}).get()),
              "connecting to the sandbox's supervisor"));
  TRY(explain(ipc::receive_reply(supervisor), "the supervisor cannot attach to the sandbox"));
  return explain(os::send_message(started.channel.get(), SignalMessage{}), "starting the command");
}

}  // namespace devgate::launch
