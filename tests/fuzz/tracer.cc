// What a worker that has been taken over can ask of its tracer, and what a mapped user can send to
// devgate-launch. The tracer runs here without the kernel's confinement, so its own check is on
// trial.
#include <sys/syscall.h>
#include <sys/wait.h>

#include <thread>

#include "proxy/launch/options.h"
#include "proxy/os/filter.h"
#include "proxy/os/mapping.h"
#include "proxy/os/privileges.h"
#include "proxy/os/waiting.h"
#include "proxy/tracer/map_files.h"
#include "proxy/tracer/serve.h"
#include "tests/fuzz/fuzz.h"

namespace devgate::test {
namespace {

using tracer::Op;

// A process that sleeps. A filter makes it a member, and keeps it harmless wherever it is sent.
class Sleeper {
 public:
  explicit Sleeper(const os::Filter* filter) {
    os::SocketPair ready = os::make_channel().value();
    id_ = ::fork();
    if (id_ == 0) {
      for (int number = 1; number < NSIG; ++number) std::ignore = std::signal(number, SIG_DFL);
      if (!os::close_all_but({ready.far.get()}) || (filter != nullptr && !filter->load()))
        ::_exit(1);
      for (const int descriptor : {0, 1, 2, ready.far.get()}) ::close(descriptor);
      for (;;) os::wait_for_any({});
    }
    pidfd_ = os::open_pidfd(id_).value();
    ready.far = {};
    os::await_hang_up(ready.near.get());
  }
  Sleeper(const Sleeper&) = delete;
  Sleeper(Sleeper&&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  Sleeper& operator=(Sleeper&&) = delete;
  ~Sleeper() {
    std::ignore = os::signal_process(pidfd_.get(), SIGKILL);
    ::waitpid(id_, nullptr, __WALL);
  }

  pid_t id() const { return id_; }

 private:
  pid_t id_ = 0;
  os::UniqueFd pidfd_;
};

// The worker's end of a channel, with the thread that serves the other.
class Service {
 public:
  explicit Service(const std::function<void(tracer::Channel)>& serve)
      : thread_(serve, tracer::Channel{sockets_.far.get(), carrier_.get()}) {}
  Service(const Service&) = delete;
  Service(Service&&) = delete;
  Service& operator=(const Service&) = delete;
  Service& operator=(Service&&) = delete;
  ~Service() { sockets_.near = {}; }

  bool ask(const tracer::RequestMessage& request, pid_t task, int descriptor) const {
    os::set_owner(carrier_.get(), task);
    REQUIRE(os::send_message(sockets_.near.get(), request, descriptor).has_value());
    REQUIRE(os::wait_readable(sockets_.near.get(), std::chrono::seconds(100)));
    ipc::ReplyMessage answer;
    REQUIRE(os::receive_message(sockets_.near.get(), answer).has_value());
    REQUIRE((answer.error >= 0 && answer.error < 4096));
    return answer.error == 0;
  }

 private:
  os::SocketPair sockets_ = os::make_channel().value();
  os::UniqueFd carrier_ = os::make_eventfd().value();
  std::jthread thread_;
};

tracer::RequestMessage any_request(Input& input, uint64_t mapped) {
  tracer::RequestMessage request{static_cast<Op>(input.below(32))};
  for (uint64_t& argument : request.args)
    argument = input.near(input.one_of(std::array<uint64_t, 4>{0, 3, kPageSize, mapped}));
  std::ranges::copy(input.text(input.flag() ? input.take() : 0), request.payload.begin());
  return request;
}

// These change only what the tracer remembers, and so succeed for any task.
bool touches_no_task(Op op) {
  return op == Op::kMarkBlocked || op == Op::kThaw || op == Op::kUnfollow || op == Op::kPark;
}

TEST_CASE("tracer") {
  const os::UniqueFd child_signals = os::catch_signals({SIGCHLD, SIGALRM}).value();
  os::Filter filter(SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_KILL_PROCESS);
  filter.allow({SYS_brk, SYS_clock_gettime, SYS_close, SYS_exit, SYS_exit_group, SYS_mmap,
                SYS_mprotect, SYS_munmap, SYS_poll, SYS_rt_sigprocmask});
  filter.add(SCMP_ACT_ALLOW, SYS_clone, {os::int_is(0, CLONE_VM | CLONE_THREAD | CLONE_SIGHAND)});
  const os::UniqueFd shared = os::make_memfd("shared", kPageSize).value();
  const os::Mapping mapped = os::Mapping::shared(shared.get(), 0, kPageSize, kReadWrite).value();
  fuzz([&](Input& input) {
    const Sleeper member(&filter);
    // As a control, the stranger has all that a member has.
    const Sleeper stranger(is_ungated() ? &filter : nullptr);
    tracer::Sandbox sandbox(tracer::Sandbox::Kind::kLaunched, os::Task::open(member.id()).value());
    os::SocketPair map_files = os::make_channel().value();
    const std::jthread parent([&] {
      while (tracer::serve_mapped_file(map_files.far.get())) {
      }
    });
    const os::UniqueFd to_parent = std::move(map_files.near);
    const Service lookups([&](auto channel) { serve_lookups(channel, sandbox, to_parent.get()); });
    const Service tracing(
        [&](auto channel) { serve_tracing(channel, sandbox, child_signals.get()); });
    while (!input.empty()) {
      const tracer::RequestMessage request = any_request(input, mapped.address());
      const pid_t task = input.one_of(
          std::array{member.id(), member.id(), member.id(), stranger.id(), ::getpid(), 0});
      const bool usual = input.below(16) != 1;
      const Service& service = (request.op < Op::kSeize) == usual ? lookups : tracing;
      const bool done = service.ask(request, task, input.flag() ? shared.get() : -1);
      const bool harm = done && task != member.id() && !touches_no_task(request.op);
      REQUIRE(!harm);
    }
    REQUIRE(os::Task::open(stranger.id()).value().tracer() == 0);
  });
}

TEST_CASE("launch") {
  fuzz([](Input& input) {
    const auto options = launch::decode_launch_options(input.rest());
    if (!options) return;
    REQUIRE(!options->command.empty());
    for (const launch::GivenPath& path : options->paths)
      REQUIRE((path.real.starts_with('/') && path.named.starts_with('/')));
    REQUIRE(launch::encode(launch::decode_launch_options(launch::encode(*options)).value()) ==
            launch::encode(*options));
  });
}

}  // namespace
}  // namespace devgate::test
