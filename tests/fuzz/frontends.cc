// What a client can put in a gRPC message, or in its ring.
#include <thread>

#include "proto/ring_sync.h"
#include "proxy/worker/frontend/grpc/session.h"
#include "proxy/worker/frontend/ring/server.h"
#include "tests/fuzz/tpu_sandbox.h"

namespace devgate::test {
namespace {

// Any bytes are merged into a message that makes sense, and the answer must be one that gRPC sends.
template <class Response, class Asked>
void ask(frontend::Session& session, Asked asked, Input& input) {
  if (input.flag() && !asked.MergeFromString(std::string(input.text(input.take())))) return;
  Response response;
  session.answer(asked, response);
  REQUIRE(Response().ParseFromString(response.SerializeAsString()));
}

template <class Asked>
Asked about(uint64_t handle) {
  Asked asked;
  asked.set_handle(low_int(handle));
  return asked;
}

void ask_anything(TpuSandbox& box, frontend::Session& session, Input& input) {
  const uint64_t handle =
      input.near(as_register(input.flag() ? box.buffer : input.one_of(box.files)));
  const uint64_t offset = input.flag() ? any_offset(box.policy, input) : input.near(0);
  const auto at_offset = [&](auto asked) {
    asked.set_offset(offset);
    return asked;
  };
  switch (input.below(10)) {
    case 0: {
      v1::OpenRequest asked;
      asked.set_path(input.one_of(box.device.nodes).path);
      ask<v1::OpenResponse>(session, asked, input);
      return;
    }
    case 1:
      ask<v1::CloseResponse>(session, about<v1::CloseRequest>(handle), input);
      return;
    case 2:
      ask<v1::ReadResponse>(session, at_offset(about<v1::ReadRequest>(handle)), input);
      return;
    case 3:
      ask<v1::WriteResponse>(session, at_offset(about<v1::WriteRequest>(handle)), input);
      return;
    case 4:
      ask<v1::MapResponse>(session, at_offset(about<v1::MapRequest>(handle)), input);
      return;
    case 5:
      ask<v1::UnmapResponse>(session, about<v1::UnmapRequest>(handle), input);
      return;
    case 6:
      ask<v1::AllocateBufferResponse>(session, about<v1::AllocateBufferRequest>(handle), input);
      return;
    case 7:
      ask<v1::CreateEventResponse>(session, about<v1::CreateEventRequest>(handle), input);
      return;
    default: {
      const policy::Ioctl& ioctl = any_ioctl(box.policy, input);
      const Arguments::Bytes bytes = box.arguments.make(box.policy, ioctl, input);
      auto asked = about<v1::IoctlRequest>(handle);
      asked.set_request(ioctl.request);
      asked.set_data(bytes.data(), std::min(input.near(ioctl.size), bytes.size()));
      ask<v1::IoctlResponse>(session, asked, input);
      return;
    }
  }
}

TEST_CASE("grpc") {
  const google::protobuf::LogSilencer quiet;
  fuzz([](Input& input) {
    TpuSandbox box(input.flag());
    frontend::Session session(box.gate, *box.connection, [] { return false; });
    while (!input.empty()) ask_anything(box, session, input);
    REQUIRE(box.harm() == 0);
  });
}

void fill(ring::Slot& slot, TpuSandbox& box, Input& input) {
  const policy::Ioctl& ioctl = any_ioctl(box.policy, input);
  const Arguments::Bytes bytes = box.arguments.make(box.policy, ioctl, input);
  std::ranges::copy(bytes, slot.data.begin());
  std::ranges::copy(text_bytes(input.text(input.flag() ? 0 : input.take())), slot.data.begin());
  const auto small = [&](uint64_t usual) { return static_cast<uint8_t>(input.near(usual)); };
  slot.header = {static_cast<ring::Op>(small(input.below(6))),
                 small(0),
                 small(1),
                 small(0),
                 low_word(input.near(ioctl.request)),
                 low_word(input.near(ioctl.size)),
                 low_int(input.near(0)),
                 input.near(as_register(input.one_of(box.files))),
                 any_offset(box.policy, input)};
}

TEST_CASE("ring") {
  fuzz([](Input& input) {
    TpuSandbox box(input.flag());
    const frontend::FindProxyFd by_inode = [&](uint64_t inode) { return box.file(low_int(inode)); };
    os::Mapping memory = os::Mapping::anonymous(sizeof(ring::Ring), kReadWrite).value();
    auto& slots = pointer_to<ring::Ring>(memory.address())->slots;
    uint32_t& asleep = pointer_to<ring::Ring>(memory.address())->worker_asleep;
    const auto server = std::make_shared<frontend::RingServer>(box.gate, by_inode, box.connection,
                                                               std::move(memory), Charge());
    REQUIRE(server->start().has_value());
    while (!input.empty()) {
      ring::Slot& slot = slots.at(input.below(ring::kSlots));
      fill(slot, box, input);
      ring::shared(slot.state).store(ring::kAskedAndAsleep);
      ring::shared(asleep).store(0);
      ring::futex_wake(asleep);
      while (ring::shared(slot.state).load() != ring::kAnswered)
        ring::futex_wait(slot.state, ring::kAskedAndAsleep);
      REQUIRE((slot.result >= 0 || std::ranges::count(slot.error, '\0') >= 3));
    }
    server->stop();
    while (server.use_count() > 1) std::this_thread::yield();  // its threads use the gate
    REQUIRE(box.harm() == 0);
  });
}

}  // namespace
}  // namespace devgate::test
