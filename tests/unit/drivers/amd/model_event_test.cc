// The AMD model's events.
#include <pthread.h>

#include <csignal>

#include "tests/unit/drivers/amd/model_rig.h"

namespace devgate::drivers::amd::model::test {
namespace {

int set(const Rig& rig, uint32_t id) {
  return rig.ioctl(AMDKFD_IOC_SET_EVENT, kfd_ioctl_set_event_args{id});
}

int create_with_page(const Rig& rig, uint64_t handle) {
  return rig.ioctl(AMDKFD_IOC_CREATE_EVENT, kfd_ioctl_create_event_args{handle});
}

// A thread that is asleep in WAIT_EVENTS once this is made.
struct Sleeper {
  Sleeper(const Rig& rig, const std::vector<uint32_t>& ids, bool all = false,
          uint32_t timeout = 60'000) {
    for (const uint32_t id : ids) events.push_back({.event_id = id});
    args = {address_of(events.data()), static_cast<uint32_t>(ids.size()), all ? 1U : 0U, timeout};
    const size_t before = rig.journal().waiters;
    thread = std::jthread([&] { error = rig.ioctl(AMDKFD_IOC_WAIT_EVENTS, args); });
    REQUIRE(eventually([&] { return rig.journal().waiters > before; }));
  }

  std::pair<int, uint32_t> outcome() {
    thread.join();
    return {error, args.wait_result};
  }

  std::vector<kfd_event_data> events;
  kfd_ioctl_wait_events_args args;
  std::atomic<int> error = -1;
  std::jthread thread;
};

constexpr std::pair<int, uint32_t> kComplete{0, KFD_IOC_WAIT_RESULT_COMPLETE};

TEST_CASE("AMD model: the event page is set once and never freed", "[amd]") {
  Rig rig;
  const Shared user = rig.shared(kEventPageBytes, kUserptr);
  CHECK(create_with_page(rig, user.allocation.handle) == EINVAL);
  CHECK(create_with_page(rig, user.allocation.handle + 9) == EINVAL);

  const Shared page = rig.shared(kEventPageBytes);
  kfd_ioctl_create_event_args args{page.allocation.handle};
  REQUIRE(rig.ioctl(AMDKFD_IOC_CREATE_EVENT, args) == 0);
  CHECK(args.event_page_offset == uint64_t{1} << 63);
  CHECK(std::array{args.event_id, args.event_slot_index, args.event_trigger_data} ==
        std::array{1U, 1U, 1U});
  CHECK(page[4095].load() == ~uint64_t{0});
  CHECK(create_with_page(rig, page.allocation.handle) == EINVAL);
  CHECK(rig.unmap(page.allocation.handle) == 0);
  CHECK(rig.free(page.allocation.handle) == EPERM);
  CHECK(rig.create_event(KFD_IOC_EVENT_MEMORY) == 0x4000'0000);
  CHECK(rig.journal().harm_count == 0);
}

TEST_CASE("AMD model: a small event page is overrun by both drivers", "[amd]") {
  for (const Options& options : {Options{}, kOlder}) {
    Rig rig(options);
    CHECK(create_with_page(rig, rig.allocate(kPageSize).handle) == 0);
    CHECK(rig.journal().count_of(Harm::kEventPageOverrun) == 1);
  }
}

TEST_CASE("AMD model: signal events run out and their ids are reused", "[amd]") {
  Rig rig;
  uint32_t made = 0;
  SECTION("with an event page") {
    made = rig.create_event(KFD_IOC_EVENT_SIGNAL, true, rig.allocate(kEventPageBytes).handle);
    while (create_with_page(rig, 0) == 0) ++made;
    CHECK(made == 4095);
  }
  SECTION("without one") {
    while (create_with_page(rig, 0) == 0) ++made;
    CHECK(made == 255);
  }
  CHECK(create_with_page(rig, 0) == ENOSPC);
  CHECK(rig.ioctl(AMDKFD_IOC_DESTROY_EVENT, kfd_ioctl_destroy_event_args{7}) == 0);
  CHECK(set(rig, 7) == EINVAL);
  CHECK(rig.create_event() == 7);
}

TEST_CASE("AMD model: an event resets itself or stays set", "[amd]") {
  const Rig rig;
  const uint32_t automatic = rig.create_event();
  const uint32_t manual = rig.create_event(KFD_IOC_EVENT_SIGNAL, false);
  for (const uint32_t id : {automatic, manual}) {
    CHECK_FALSE(rig.has_happened(id));
    CHECK(set(rig, id) == 0);
    CHECK(rig.has_happened(id));
    CHECK(rig.has_happened(id) == (id == manual));
  }
  CHECK(rig.ioctl(AMDKFD_IOC_RESET_EVENT, kfd_ioctl_reset_event_args{manual}) == 0);
  CHECK_FALSE(rig.has_happened(manual));
  CHECK(set(rig, rig.create_event(KFD_IOC_EVENT_MEMORY)) == EINVAL);

  kfd_event_data event{.event_id = manual};
  kfd_ioctl_wait_events_args args{address_of(&event), 1, 0, 2};
  CHECK(rig.ioctl(AMDKFD_IOC_WAIT_EVENTS, args) == 0);
  CHECK(args.wait_result == KFD_IOC_WAIT_RESULT_TIMEOUT);
  event.event_id = 0;
  CHECK(rig.ioctl(AMDKFD_IOC_WAIT_EVENTS, args) == EINVAL);
  CHECK(args.wait_result == KFD_IOC_WAIT_RESULT_FAIL);
}

TEST_CASE("AMD model: an event's age shows what another waiter took", "[amd]") {
  for (const bool newer : {true, false}) {
    const Rig rig(newer ? Options{} : kOlder);
    kfd_event_data event{.signal_event_data = {1}, .event_id = rig.create_event()};
    CHECK_FALSE(rig.has_happened(event));
    CHECK(set(rig, event.event_id) == 0);
    CHECK(rig.has_happened(event.event_id));
    CHECK(rig.has_happened(event) == newer);
    CHECK(event.signal_event_data.last_event_age == (newer ? 2 : 1));
    CHECK_FALSE(rig.has_happened(event));
  }
}

TEST_CASE("AMD model: other threads go on while one waits", "[amd]") {
  Rig rig;
  const uint32_t first = rig.create_event();
  const uint32_t second = rig.create_event();
  SECTION("every waiter wakes and the event is used up") {
    Sleeper one(rig, {first, second}, false, kWaitForever);
    Sleeper other(rig, {second});
    CHECK(set(rig, second) == 0);
    CHECK(one.outcome() == kComplete);
    CHECK(other.outcome() == kComplete);
    CHECK_FALSE(rig.has_happened(second));
  }
  SECTION("for all") {
    Sleeper sleeper(rig, {first, second}, true);
    CHECK(set(rig, first) == 0);
    CHECK(set(rig, second) == 0);
    CHECK(sleeper.outcome() == kComplete);
    CHECK_FALSE(rig.has_happened(second));
  }
  SECTION("an event is destroyed") {
    Sleeper sleeper(rig, {first, second});
    CHECK(rig.ioctl(AMDKFD_IOC_DESTROY_EVENT, kfd_ioctl_destroy_event_args{second}) == 0);
    CHECK(sleeper.outcome() == std::pair<int, uint32_t>{EIO, KFD_IOC_WAIT_RESULT_FAIL});
  }
  SECTION("the process exits") {
    Sleeper sleeper(rig, {first});
    rig.driver.exit_process(1);
    CHECK(sleeper.outcome().first == EIO);
  }
}

TEST_CASE("AMD model: a signal ends a wait and leaves it ready to be made again", "[amd]") {
  const Rig rig;
  struct sigaction action{};
  struct sigaction earlier{};
  action.sa_handler = [](int) {};
  action.sa_flags = SA_RESTART;
  REQUIRE(::sigaction(SIGUSR2, &action, &earlier) == 0);

  const uint32_t taken = rig.create_event();
  CHECK(set(rig, taken) == 0);
  Sleeper sleeper(rig, {taken, rig.create_event()}, true, 60'000);
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  eventually([&] {
    ::pthread_kill(sleeper.thread.native_handle(), SIGUSR2);
    return sleeper.error != -1;
  });
  CHECK(sleeper.outcome() == std::pair<int, uint32_t>{EINTR, KFD_IOC_WAIT_RESULT_FAIL});
  CHECK(sleeper.args.timeout < 60'000);
  CHECK(sleeper.args.timeout > 0);
  CHECK(rig.has_happened(taken));
  ::sigaction(SIGUSR2, &earlier, nullptr);
}

}  // namespace
}  // namespace devgate::drivers::amd::model::test
