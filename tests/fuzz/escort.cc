// What a worker that has been taken over can ask of its tracer, and what a mapped user can send to
// devgate-launch. The tracer runs here without the kernel's confinement, so its own check is on
// trial.
#include <sys/syscall.h>
#include <sys/wait.h>

#include <thread>

#include "proxy/escort/map_files.h"
#include "proxy/escort/serve.h"
#include "proxy/launch/options.h"
#include "proxy/os/filter.h"
#include "proxy/os/mapping.h"
#include "proxy/os/privileges.h"
#include "proxy/os/waiting.h"
#include "tests/fuzz/fuzz.h"

namespace devgate::test {
namespace {

using escort::Op;

// A process that sleeps. A filter makes it a member, and keeps it harmless wherever it is sent.
class Sleeper {
 public:
  explicit Sleeper(const Filter* filter) {
    SocketPair ready = make_channel().value();
    id_ = ::fork();
    if (id_ == 0) {
      for (int number = 1; number < NSIG; ++number) std::ignore = std::signal(number, SIG_DFL);
      if (!close_all_but({ready.far.get()}) || (filter != nullptr && !filter->load())) ::_exit(1);
      for (const int descriptor : {0, 1, 2, ready.far.get()}) ::close(descriptor);
      for (;;) wait_for_any({});
    }
    pidfd_ = open_pidfd(id_).value();
    ready.far = {};
    await_hang_up(ready.near.get());
  }
  Sleeper(const Sleeper&) = delete;
  Sleeper(Sleeper&&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  Sleeper& operator=(Sleeper&&) = delete;
  ~Sleeper() {
    std::ignore = signal_process(pidfd_.get(), SIGKILL);
    ::waitpid(id_, nullptr, __WALL);
  }

  pid_t id() const { return id_; }

 private:
  pid_t id_ = 0;
  UniqueFd pidfd_;
};

// The worker's end of a channel, with the thread that serves the other.
class Service {
 public:
  explicit Service(const std::function<void(escort::Channel)>& serve)
      : thread_(serve, escort::Channel{sockets_.far.get(), carrier_.get()}) {}
  Service(const Service&) = delete;
  Service(Service&&) = delete;
  Service& operator=(const Service&) = delete;
  Service& operator=(Service&&) = delete;
  ~Service() { sockets_.near = {}; }

  bool ask(const escort::Question& question, pid_t task, int descriptor) const {
    set_owner(carrier_.get(), task);
    REQUIRE(send_message(sockets_.near.get(), question, descriptor).has_value());
    REQUIRE(wait_readable(sockets_.near.get(), std::chrono::seconds(100)));
    escort::Answer answer;
    REQUIRE(receive_message(sockets_.near.get(), answer).has_value());
    REQUIRE((answer.error >= 0 && answer.error < 4096));
    return answer.error == 0;
  }

 private:
  SocketPair sockets_ = make_channel().value();
  UniqueFd carrier_ = make_eventfd().value();
  std::jthread thread_;
};

escort::Question any_question(Input& input, uint64_t mapped) {
  escort::Question question{static_cast<Op>(input.below(32))};
  for (uint64_t& argument : question.args)
    argument = input.near(input.one_of(std::array<uint64_t, 4>{0, 3, kPageSize, mapped}));
  std::ranges::copy(input.text(input.flag() ? input.take() : 0), question.payload.begin());
  return question;
}

// These change only what the tracer remembers, and so succeed for any task.
bool touches_no_task(Op op) {
  return op == Op::kExcuse || op == Op::kThaw || op == Op::kUnfollow || op == Op::kPark;
}

TEST_CASE("escort") {
  const UniqueFd child_signals = catch_signals({SIGCHLD, SIGALRM}).value();
  Filter filter(SCMP_ACT_ERRNO(ENOSYS), SCMP_ACT_KILL_PROCESS);
  filter.allow({SYS_brk, SYS_clock_gettime, SYS_close, SYS_exit, SYS_exit_group, SYS_mmap,
                SYS_mprotect, SYS_munmap, SYS_poll, SYS_rt_sigprocmask});
  filter.add(SCMP_ACT_ALLOW, SYS_clone, {int_is(0, CLONE_VM | CLONE_THREAD | CLONE_SIGHAND)});
  const UniqueFd shared = make_memfd("shared", kPageSize).value();
  const Mapping mapped = Mapping::shared(shared.get(), 0, kPageSize, kReadWrite).value();
  fuzz([&](Input& input) {
    const Sleeper member(&filter);
    // As a control, the stranger has all that a member has.
    const Sleeper stranger(is_ungated() ? &filter : nullptr);
    escort::Sandbox sandbox(escort::Sandbox::Kind::kLaunched,
                            escort::Task::open(member.id()).value());
    SocketPair map_files = make_channel().value();
    const std::jthread parent([&] {
      while (escort::serve_mapped_file(map_files.far.get())) {
      }
    });
    const UniqueFd to_parent = std::move(map_files.near);
    const Service lookups([&](auto channel) { serve_lookups(channel, sandbox, to_parent.get()); });
    const Service tracing(
        [&](auto channel) { serve_tracing(channel, sandbox, child_signals.get()); });
    while (!input.empty()) {
      const escort::Question question = any_question(input, mapped.address());
      const pid_t task = input.one_of(
          std::array{member.id(), member.id(), member.id(), stranger.id(), ::getpid(), 0});
      const bool usual = input.below(16) != 1;
      const Service& service = (question.op < Op::kSeize) == usual ? lookups : tracing;
      const bool done = service.ask(question, task, input.flag() ? shared.get() : -1);
      const bool harm = done && task != member.id() && !touches_no_task(question.op);
      REQUIRE(!harm);
    }
    REQUIRE(escort::Task::open(stranger.id()).value().tracer() == 0);
  });
}

TEST_CASE("launch") {
  fuzz([](Input& input) {
    const auto options = decode_launch_options(input.rest());
    if (!options) return;
    REQUIRE(!options->command.empty());
    for (const GivenPath& path : options->paths)
      REQUIRE((path.real.starts_with('/') && path.named.starts_with('/')));
    REQUIRE(encode(decode_launch_options(encode(*options)).value()) == encode(*options));
  });
}

}  // namespace
}  // namespace devgate::test
