// What the worker does when threads, descriptors or ids run out, or a driver will not let go.
#include <sys/resource.h>

#include <functional>
#include <future>
#include <limits>
#include <semaphore>
#include <thread>

#include "proxy/os/waiting.h"
#include "proxy/tracer/serve.h"
#include "proxy/worker/executor/link.h"
#include "proxy/worker/executor/serve.h"
#include "proxy/worker/frontend/seccomp/proxy_fds.h"
#include "proxy/worker/gate/executors.h"
#include "proxy/worker/task/task_memory.h"
#include "proxy/worker/task/trapped_call.h"
#include "tests/unit/support/gate_rig.h"

namespace devgate::test {
namespace {

using namespace std::chrono_literals;

class StuckExecutor final : public gate::Executor {
 public:
  explicit StuckExecutor(std::chrono::seconds& waited) : gate::Executor(1), waited_(waited) {}

  SysResult<std::unique_ptr<drivers::DriverFile>> open(const drivers::DeviceNode& /*node*/,
                                                       Access /*access*/, int /*flags*/) override {
    return fail(ENODEV);
  }
  SysResult<std::shared_ptr<const void>> map_zero_page(uint64_t /*address*/) override {
    return fail(ENODEV);
  }
  bool has_exited() const override { return false; }
  bool end(std::chrono::seconds limit) override {
    waited_ += limit;
    return false;
  }
  SysResult<drivers::DmaMemory> reach(drivers::DmaMemory /*memory*/, Access /*access*/) override {
    return fail(ENODEV);
  }
  SysResult<std::unique_ptr<drivers::ExportedMemory>> take_memory(int /*number*/) override {
    return fail(ENODEV);
  }
  SysResult<std::unique_ptr<drivers::ExportedMemory>> make_memory(uint64_t /*size*/) override {
    return fail(ENODEV);
  }
  SysResult<std::unique_ptr<drivers::Relay>> relay(drivers::DriverFile& /*file*/,
                                                   Extent /*doorbells*/,
                                                   std::optional<uint64_t> /*flush*/) override {
    return fail(ENODEV);
  }

 private:
  std::chrono::seconds& waited_;
};

TEST_CASE("Worker: an executor that will not end is waited for once", "[worker]") {
  std::chrono::seconds waited{0};
  {
    const policy::Profile profile;
    gate::Executors executors(profile, [&](const policy::Profile&, const gate::ClientLiveness&) {
      return std::make_shared<StuckExecutor>(waited);
    });
    REQUIRE(executors.executor_of({1, nullptr, [] { return true; }}, 1).has_value());
    for (int again = 0; again < 3; ++again) executors.sweep();
  }
  CHECK(waited == 5s);
}

TEST_CASE("Worker: a close that is stuck holds up no other", "[worker]") {
  // They outlast the test, as the thread that serves them does.
  static auto* const tracer = new task::TracerClient({}, {});
  static auto* const proxy_fds =
      new frontend::ProxyFds(os::Epoll::make().value(), os::Epoll::make().value(), *tracer);
  static std::binary_semaphore begun{0};
  static std::binary_semaphore never{0};
  std::thread([] { proxy_fds->serve_closes(); }).detach();
  const VfioRig rig;
  for (const int handle : {rig.group, rig.container}) {
    gate::FileRef file(rig.file(handle).get(), [](gate::OpenFile*) {
      begun.release();
      never.acquire();
    });
    REQUIRE(proxy_fds->create(std::move(file), [](int) { return SysResult<>(); }).has_value());
    CHECK(begun.try_acquire_for(10s));
  }
}

// Whether `wait` lasts until `ticket` is dropped.
bool waits_for(gate::PendingCloses::Ticket ticket, const std::function<void()>& wait) {
  const auto waiter = std::async(std::launch::async, wait);
  const bool waited = waiter.wait_for(200ms) == std::future_status::timeout;
  ticket.reset();
  CHECK(waiter.wait_for(3s) == std::future_status::ready);
  return waited;
}

TEST_CASE("Pending closes: a request waits only for closes that have begun", "[worker]") {
  const VfioRig rig;
  const VfioRig other_rig;
  const gate::GrantedDevice& device = rig.file(rig.group)->device();
  const gate::GrantedDevice& other = other_rig.file(other_rig.group)->device();
  gate::PendingCloses closes;
  const auto await_files = [&] { closes.await_files(device); };
  const auto await_all = [&] { closes.await_all(device); };
  const os::SocketPair open = os::make_channel().value();
  const os::UniqueFd closed = os::make_channel().value().near;

  CHECK_FALSE(waits_for(closes.watch_file(open.near.get(), device).value(), await_all));
  CHECK(waits_for(closes.watch_file(closed.get(), device).value(), await_files));
  CHECK_FALSE(waits_for(closes.watch_file(closed.get(), other).value(), await_files));
  CHECK(waits_for(closes.watch_file(closed.get(), other).value(), await_all));
  CHECK_FALSE(waits_for(closes.watch_client(closed.get()).value(), await_files));
  CHECK(waits_for(closes.watch_client(closed.get()).value(), await_all));

  constexpr pid_t kGone = std::numeric_limits<pid_t>::max();
  CHECK_FALSE(waits_for(closes.watch_call(::getpid(), device), await_all));
  CHECK(waits_for(closes.watch_call(kGone, device), await_all));
  CHECK_FALSE(waits_for(nullptr, [&] {
    const auto own_call = closes.watch_call(kGone, device);
    await_all();
  }));
}

TEST_CASE("Worker: a release that finds no lane is made before the next call", "[worker]") {
  FakeDriver driver;
  os::SocketPair control = os::make_channel().value();
  const std::jthread far_end(&executor::serve, std::move(control.far),
                             std::make_unique<FakeBackend>(driver));
  const auto link = std::make_shared<executor::Link>(std::move(control.near));
  {
    auto only_lane = link->lane().value();
    auto file = std::make_unique<executor::Remote>(
        link, only_lane.ask({executor::Op::kOpen, kRead}).value().object);
    rlimit usual{};
    REQUIRE(::getrlimit(RLIMIT_NOFILE, &usual) == 0);
    const rlimit none{0, usual.rlim_max};
    const int lowered = ::setrlimit(RLIMIT_NOFILE, &none);
    file.reset();
    REQUIRE((::setrlimit(RLIMIT_NOFILE, &usual) == 0 && lowered == 0));
    CHECK(driver.open_files == 1);
  }
  CHECK(link->lane().has_value());
  CHECK(driver.open_files == 0);
  CHECK(link->end(10s));
}

TEST_CASE("Worker: a thread that has a dead process's id is not taken for it", "[worker]") {
  const pid_t first = ::fork();
  if (first == 0) ::_exit(::pause());
  REQUIRE(first > 0);
  os::SocketPair lookups = os::make_channel().value();
  const os::UniqueFd carrier = os::make_eventfd().value();
  REQUIRE(os::send_message(lookups.far.get(), ipc::ReplyMessage{}, carrier.get()).has_value());
  const std::jthread tracer([&] {
    for (const pid_t process : {first, ::getpid()}) {
      tracer::serve_one(
          {lookups.far.get(), carrier.get()},
          [&](const auto&, pid_t, const auto&) -> SysResult<ipc::Reply> {
            return ipc::Reply{
                {as_register(process)},
                os::open_file(fmt::format("/proc/{}/mem", process), O_RDONLY).value()};
          });
    }
  });
  task::TracerClient client(std::move(lookups.near), os::UniqueFd());
  task::TaskMemory memory(client);
  CHECK(memory.process_of(first) == first);
  ::kill(first, SIGKILL);
  std::ignore = os::wait_for_exit(first);
  std::this_thread::sleep_for(20ms);
  CHECK(memory.process_of(first) == ::getpid());
}

}  // namespace
}  // namespace devgate::test
