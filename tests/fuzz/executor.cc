// Both sides of an executor's protocol: any questions for a real executor, and any answers for the
// worker's end.
#include <thread>

#include "proxy/os/socket.h"
#include "proxy/worker/executor/link.h"
#include "proxy/worker/executor/remote_executor.h"
#include "proxy/worker/executor/serve.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/support/fakes.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

void send_any_request(Input& input) {
  FakeDriver driver;
  os::SocketPair control = os::make_channel().value();
  const std::jthread far_end(&executor::serve, std::move(control.far),
                             std::make_unique<FakeBackend>(driver));
  executor::Link link(std::move(control.near));
  const os::UniqueFd memory = os::make_memfd("given", executor::kLaneBytes).value();
  while (!input.empty()) {
    executor::RequestMessage request{static_cast<executor::Op>(input.below(18)),
                                     {input.flag(), input.flag()},
                                     {},
                                     input.below(6)};
    for (uint64_t& argument : request.args)
      argument = input.near(input.one_of(std::array{0UL, kPageSize, executor::kLaneBytes}));
    // It would close any descriptor of the fuzzer's.
    if (request.op == executor::Op::kTake)
      request.args[0] = as_register(os::duplicate(memory.get()).value().release());
    // A length that is large, but not too large, would take the addresses that the fuzzer needs.
    if (request.op == executor::Op::kReserve && request.args[0] < (1UL << 47))
      request.args[0] %= 1UL << 32;
    std::ignore = link.ask(request, input.flag() ? memory.get() : -1);
    REQUIRE(link.ask({.op = executor::Op::kRelease}).has_value());
  }
  REQUIRE(link.end(std::chrono::seconds(100)));
  REQUIRE(driver.open_files == 0);
}

// It serves one lane at a time, which is all that a single thread of the worker uses.
void answer_anything(int control, Input input) {
  const os::UniqueFd memory = os::make_memfd("given", kPageSize).value();
  executor::Control order;
  for (auto lane = os::receive_message(control, order); lane;
       lane = os::receive_message(control, order)) {
    std::optional<os::Mapping> shared;
    for (executor::RequestMessage asked;;) {
      const auto received = os::receive_message(lane->descriptor.get(), asked);
      if (!received) break;
      if (asked.op == executor::Op::kSetUp)
        shared = os::Mapping::shared(received->descriptor.get(), 0, kPageSize, kReadWrite).value();
      if (shared && input.flag())
        std::ranges::copy(text_bytes(input.text(input.take())), shared->bytes().begin());
      const executor::ReplyMessage answer{as_signed(input.near(0)), input.near(1), input.near(1)};
      std::ignore =
          os::send_message(lane->descriptor.get(), answer, input.flag() ? -1 : memory.get());
    }
  }
}

void use_file(gate::Executor& remote, drivers::DriverFile& file, Input& input) {
  std::vector<std::byte> data(input.below(64));
  switch (input.below(6)) {
    case 0:
      REQUIRE(file.pread(0, data).value_or(0) <= data.size());
      break;
    case 1:
      REQUIRE(file.pwrite(0, data).value_or(0) <= data.size());
      break;
    case 2:
      for (const drivers::Pages& part :
           file.pages({0, 1 << 20}, kRead).value_or(std::vector<drivers::Pages>())) {
        REQUIRE((part.descriptor >= 0 && !part.offsets.empty() && part.offsets.end <= 1 << 20));
      }
      break;
    case 3: {
      uint64_t argument = 0;
      const auto result = file.ioctl(2, address_of(&argument));
      REQUIRE((result || (result.error().value > 0 && result.error().value < 4096)));
      break;
    }
    case 4:
      if (const auto relay = remote.relay(file, {0, kPageSize}, 0))
        std::ignore = (*relay)->watch(0, {});
      break;
    default:
      if (const auto memory = remote.take_memory(1)) REQUIRE((*memory)->descriptor() >= 0);
  }
}

void hear_anything(const policy::Profile& profile, Input& input) {
  os::SocketPair control = os::make_channel().value();
  Input steps(input.text(input.below(32)));
  const std::jthread far_end(&answer_anything, control.far.get(), Input(input.rest()));
  const gate::MakeExecutor make = executor::remote_executors(
      [&]() -> SysResult<os::UniqueFd> { return std::move(control.near); });
  const std::shared_ptr<gate::Executor> remote = make(profile, {}).value();
  const auto file = remote->open({.path = "/dev/toy0"}, kReadWrite, 0);
  while (file && !steps.empty()) use_file(*remote, **file, steps);
}

TEST_CASE("executor") {
  const auto catalog =
      policy::Catalog::load({.profiles = {{"toy", std::string(kToyProfile)}}}).value();
  fuzz([&](Input& input) {
    if (input.flag()) {
      send_any_request(input);
    } else {
      hear_anything(catalog->find("toy")->profile, input);
    }
  });
}

}  // namespace
}  // namespace devgate::test
