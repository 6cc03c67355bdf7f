#include "client/ring/ring_client.h"

#include <chrono>
#include <memory>
#include <thread>

#include "tests/unit/support/catch.h"

namespace devgate::ring::test {
namespace {

TEST_CASE("Ring: a call wakes a worker that an interrupted call has left asleep", "[ring]") {
  const auto memory = std::make_unique<Ring>();
  Slot& slot = memory->slots[0];
  memory->worker_asleep = 1;
  const std::jthread worker([&] {
    while (shared(slot.state).load() == kAnswered) futex_wait(memory->worker_asleep, 1);
    slot.result = 7;
    shared(slot.state).store(kAnswered);
    futex_wake(slot.state);
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  // The interrupted call has cleared the flag, and has not yet woken the worker.
  shared(memory->worker_asleep).store(0);

  Client client{};
  client.attach(memory.get());
  int waits = 0;
  CHECK(client.call(slot, {}, [&] { return ++waits < 5; }) == 7);
  futex_wake(memory->worker_asleep);
}

}  // namespace
}  // namespace devgate::ring::test
