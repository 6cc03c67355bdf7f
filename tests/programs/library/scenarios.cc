// The library on the TPU model, through its C++ layer.
#include <poll.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <future>
#include <sstream>

#include "tests/programs/library/rig.h"

using namespace rig;
using namespace std::chrono_literals;

namespace {

static_assert(!std::is_copy_constructible_v<Device> && std::is_nothrow_move_assignable_v<Device>);

std::vector<std::byte> Pattern(size_t size) {
  std::vector<std::byte> bytes(size);
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(i % 251);
  return bytes;
}

void Listing() {
  const Tpu tpu;
  Expect(tpu.platform.transport() == Chosen(), "the wrong transport");
  Expect(tpu.platform.devices().size() == 1, "the wrong number of devices");
  Expect(tpu.info.name == "sim:tpu-v4" && tpu.info.profile == "tpu-v4", "the wrong names");
  Expect(tpu.info.is_model && tpu.info.pci_id == "1ae0:005e", "the wrong identity");
  Expect(!tpu.info.topology.pci_address.empty(), "no PCI address");
  Expect(tpu.info.region("bar2")->offset == kBar2Offset, "the wrong offset");
  Expect(!tpu.info.region("bar9"), "a region too many");
}

void Choice() {
  const std::string socket = "/run/devgate/gate.sock";
  const std::string link = "/tmp/" + std::to_string(getpid()) + ".sock";
  if (Chosen() == Transport::kRing) {
    Expect(Must(Platform::connect()).transport() == Transport::kRing, "the ring was passed over");
    std::ostringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    Expect(maps.str().find("grpc") == std::string::npos, "gRPC was loaded for nothing");
  } else {
    Check(symlink(socket.c_str(), link.c_str()), "symlink");  // with no ring beside it
    Expect(Must(Platform::connect(Transport::kAuto, link.c_str())).transport() == Transport::kGrpc,
           "no fallback");
  }
  ExpectFailure(Platform::connect(Chosen(), "/tmp/none/gate.sock"), ENOENT, "client.connect");
}

void Errors() {
  const Tpu tpu;
  const Status refused = tpu.device.ioctl(GASKET_IOCTL_RESET, 3).status();
  ExpectFailure(refused, EINVAL, "reset-type");
  Expect(refused.reason() == "The chip has one kind of reset, type 1.", "the wrong reason");
  Expect(refused.detail() == "value=0x3", "the wrong detail");

  const Buffer buffer = tpu.MappedBuffer(kPage);
  gasket_page_table_ioctl again{0, kPage, buffer.dma_address(), 0};
  ExpectFailure(tpu.device.ioctl(GASKET_IOCTL_MAP_BUFFER, bytes_of(again)), EBUSY, "");
  ExpectFailure(tpu.bar2.load<uint64_t>(kSource), EPERM, "gate.no-window");
  ExpectFailure(buffer.load<uint64_t>(kPage - 4), ERANGE, "client.out-of-range");
  ExpectFailure(buffer.load<uint64_t>(UINT64_MAX), ERANGE, "client.out-of-range");
  auto huge = Pattern((1 << 20) + 1);
  ExpectFailure(tpu.device.ioctl(GASKET_IOCTL_MAP_BUFFER, huge), E2BIG, "client.bad-argument");
  ExpectFailure(Device().ioctl(0), EINVAL, "client.bad-argument");
  ExpectFailure(tpu.device.open_by_ioctl(GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS), EBADF,
                "client.bad-argument");
  Expect(!tpu.platform.open("/dev/accel9").ok(), "a missing node opened");
  Expect(!tpu.device.allocate(1).ok(), "part of a page was allocated");
}

void DmaBuffers() {
  const Tpu tpu;
  const Buffer buffer = tpu.MappedBuffer(kPage);
  Must(buffer.store<uint64_t>(8, 42));
  tpu.Dma(dma::kToChip, kPage);
  Expect(Must(tpu.chip.load<uint64_t>(8)) == 42, "the device did not see the buffer");
  Must(tpu.chip.store<uint8_t>(0, 7));
  tpu.Dma(dma::kFromChip, kPage);
  Expect(Must(buffer.load<uint8_t>(0)) == 7, "the buffer did not see the device");
  Expect(Chosen() == Transport::kGrpc ? buffer.data().empty() : buffer.data()[0] == std::byte{7},
         "the wrong pages");
}

void Events() {
  const Tpu tpu;
  const Event event = tpu.RegisteredEvent();
  ExpectFailure(event.wait(0s), ETIMEDOUT, "client.timeout");
  uint64_t seen = 0;
  for (uint64_t fired = 3; fired <= 30; fired += 3) {
    for (int i = 0; i < 3; ++i) tpu.Dma(dma::kToChip, 0);
    while (seen < fired) seen += Must(event.wait(kDeviceTimeout));
  }
  Expect(seen == 30, "too many interrupts");
  ExpectFailure(event.wait(5ms), ETIMEDOUT, "client.timeout");
  tpu.Dma(dma::kToChip, 0);
  pollfd watch{event.fd(), POLLIN, 0};
  Expect(poll(&watch, 1, 20'000) == 1 && Must(event.wait(0s)) == 1, "poll missed an interrupt");
}

// Over gRPC, each of these is one stream.
void LongCopies() {
  constexpr size_t kSize = 3 << 20;
  const Tpu tpu;
  const Buffer buffer = Must(tpu.device.allocate(kSize));
  const auto sent = Pattern(kSize - 12);
  std::vector<std::byte> back(sent.size());
  Must(buffer.write(5, sent));
  Must(buffer.read(5, back));
  Expect(back == sent, "the bytes differ");
  Expect(Must(buffer.load<uint32_t>(1)) == 0 && Must(buffer.load<uint32_t>(kSize - 7)) == 0,
         "it wrote outside the span");
  const Region forbidden = Must(tpu.device.region(kBar2Offset + kSource, kSize));
  ExpectFailure(forbidden.write(0, sent), EPERM, "gate.no-window");
  ExpectFailure(forbidden.read(0, back), EPERM, "gate.no-window");
  Must(tpu.Poke());
}

void Transfers() {
  constexpr size_t kSize = (2 << 20) + kPage;  // more than two messages
  const Tpu tpu;
  const Buffer first = Must(tpu.device.allocate(kSize));
  const Buffer second = Must(tpu.device.allocate(kSize));
  const auto sent = Pattern(kSize);
  std::vector<std::byte> swapped(kSize);
  const Transfer transfer = Must(tpu.platform.create_transfer());
  Must(transfer.add_write(first, 0, sent));
  Must(transfer.add_copy(tpu.chip, 0, first, 0, kSize));
  Must(transfer.add_copy(tpu.chip, kSize, tpu.chip, 0, kSize));
  Must(transfer.add_copy(second, 0, tpu.chip, kSize, kSize));
  Must(transfer.add_read(second, 100, std::span(swapped).first(kSize - 100)));
  Must(transfer.add_read(second, 0, std::span(swapped).last(100)));
  ExpectFailure(transfer.add_copy(first, 1, second, 0, kSize), ERANGE, "client.out-of-range");
  Must(transfer.run());
  std::ranges::rotate(swapped, swapped.end() - 100);
  Expect(swapped == sent, "the bytes changed on the way");
}

void StreamOrder() {
  const Tpu tpu;
  const Event event = tpu.RegisteredEvent();
  const Buffer buffer = Must(tpu.device.allocate(kPage));
  gasket_page_table_ioctl map{0, kPage, buffer.dma_address(), 0};
  uint64_t seen = 0;
  uint64_t count = 0;
  const Timer timer = Must(tpu.platform.create_timer());
  const Transfer fetch = Must(tpu.platform.create_transfer());
  const Stream producer = Must(tpu.platform.create_stream());
  const Stream consumer = Must(tpu.platform.create_stream());
  Must(fetch.add_read(buffer, 0, bytes_of(seen)));
  Must(tpu.chip.store<uint64_t>(0, 99));
  ExpectFailure(timer.elapsed(), EAGAIN, "client.not-ready");

  Must(producer.start(timer));
  Must(producer.ioctl(tpu.device, GASKET_IOCTL_MAP_BUFFER, bytes_of(map)));
  Must(producer.callback([] { std::this_thread::sleep_for(20ms); }));
  Must(producer.callback([&] { tpu.Dma(dma::kFromChip, kPage); }));
  Must(producer.wait(event, kDeviceTimeout, &count));
  Must(producer.stop(timer));
  Must(consumer.wait(producer));
  Must(producer.wait(consumer));
  Must(consumer.wait(consumer));
  Must(consumer.transfer(fetch));
  Must(consumer.synchronize());
  Must(producer.synchronize());
  Expect(seen == 99 && count == 1, "the steps ran out of order");
  Expect(Must(timer.elapsed()) >= 20ms, "the timer ran short");
}

void StreamFailure() {
  const Tpu tpu;
  const Stream stream = Must(tpu.platform.create_stream());
  const uint64_t before = tpu.Journal(journal::kIoctlCount);
  Must(stream.ioctl(tpu.device, GASKET_IOCTL_RESET, 3));
  Must(stream.ioctl(tpu.device, GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS));
  Must(stream.callback([] { std::abort(); }));
  for (int i = 0; i < 2; ++i) ExpectFailure(stream.synchronize(), EINVAL, "reset-type");
  Expect(tpu.Journal(journal::kIoctlCount) == before, "a step ran after the failure");

  const Stream follower = Must(tpu.platform.create_stream());
  Must(follower.wait(stream));
  ExpectFailure(follower.synchronize(), EINVAL, "reset-type");
  const Stream stuck = Must(tpu.platform.create_stream());
  Must(stuck.callback([&] { return stuck.synchronize().code(); }));
  ExpectFailure(stuck.synchronize(), EDEADLK, "client.callback");
  const Stream thrower = Must(tpu.platform.create_stream());
  Must(thrower.callback([] { throw std::runtime_error("thrown"); }));
  ExpectFailure(thrower.synchronize(), ECANCELED, "client.callback");
}

void StreamDestruction() {
  const Tpu tpu;
  const auto token = std::make_shared<int>();
  Stream blocked = Must(tpu.platform.create_stream());
  Stream impatient = Must(tpu.platform.create_stream());
  const Stream follower = Must(tpu.platform.create_stream());
  Must(blocked.wait(tpu.RegisteredEvent()));
  Must(blocked.callback([token] { std::abort(); }));
  Must(impatient.wait(blocked));
  Must(follower.wait(blocked));
  std::this_thread::sleep_for(20ms);  // so that the waits have likely begun
  impatient = Stream();
  blocked = Stream();
  Expect(token.use_count() == 1, "a callback was not freed");
  ExpectFailure(follower.synchronize(), ECANCELED, "client.cancelled");

  Stream own = Must(tpu.platform.create_stream());
  std::atomic<bool> added = false;
  Must(own.callback([&, token] {
    WaitUntil([&] { return added.load(); }, "the caller");
    own = Stream();
    added = false;
  }));
  added = true;
  WaitUntil([&] { return !added && token.use_count() == 1; }, "a stream to destroy itself");
}

void Lifetimes() {
  const Region chip = Tpu().chip;
  Must(chip.store<uint64_t>(0, 5));
  Expect(Must(chip.load<uint64_t>(0)) == 5, "the region did not outlive its device");
}

void Closing() {
  const Tpu tpu;
  for (int i = 0; i < 100; ++i) {  // more than the quota of descriptors
    Must(tpu.platform.open(tpu.info.nodes.at(0), Access::kRead));
    Must(tpu.device.allocate(kPage));
  }
}

void Threads() {
  constexpr uint64_t kThreads = 24;  // more than the ring has slots
  constexpr uint64_t kRounds = 15;
  const Tpu tpu;
  const Stream stream = Must(tpu.platform.create_stream());
  const uint64_t before = tpu.Journal(journal::kIoctlCount);
  const auto work = [&](uint64_t id) {
    const Buffer buffer = Must(tpu.device.allocate(kPage));
    for (uint64_t value = id * kRounds; value < (id + 1) * kRounds; ++value) {
      Must(tpu.Poke());
      Must(stream.ioctl(tpu.device, GASKET_IOCTL_CLEAR_INTERRUPT_COUNTS));
      Must(tpu.chip.store<uint64_t>(id * 8, value));
      Expect(Must(tpu.chip.load<uint64_t>(id * 8)) == value, "another thread's answer");
    }
    Must(stream.synchronize());
  };
  std::array<std::future<void>, kThreads> threads;
  for (uint64_t id = 0; id < kThreads; ++id) threads[id] = std::async(std::launch::async, work, id);
  for (auto& thread : threads) thread.get();
  Expect(tpu.Journal(journal::kIoctlCount) - before == 2 * kThreads * kRounds, "calls were lost");
}

void Forking() {
  auto tpu = std::make_unique<Tpu>();
  Buffer buffer = tpu->MappedBuffer(kPage);
  Event event = tpu->RegisteredEvent();
  Stream stream = Must(tpu->platform.create_stream());
  Must(stream.wait(event, kDeviceTimeout));
  InChild([&] {
    const auto fails = [](const auto& outcome) {
      ExpectFailure(outcome, EOWNERDEAD, "client.forked");
    };
    fails(tpu->Poke());
    fails(tpu->platform.open("/dev/accel0"));
    fails(tpu->chip.load<uint64_t>(0));
    fails(buffer.store<uint64_t>(0, 1));
    fails(event.wait());
    fails(stream.synchronize());
    stream = Stream();
    event = Event();
    buffer = Buffer();
    tpu.reset();
    if (Chosen() == Transport::kGrpc) {
      fails(Platform::connect(Transport::kGrpc));
    } else {
      Must(Must(Platform::connect()).open("/dev/accel0", Access::kRead));
    }
  });
  tpu->Dma(dma::kToChip, kPage);
  Must(stream.synchronize());
  Must(tpu->Poke());
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"listing", Listing},
                      {"choice", Choice},
                      {"errors", Errors},
                      {"dma-buffers", DmaBuffers},
                      {"events", Events},
                      {"long-copies", LongCopies},
                      {"transfers", Transfers},
                      {"stream-order", StreamOrder},
                      {"stream-failure", StreamFailure},
                      {"stream-destruction", StreamDestruction},
                      {"lifetimes", Lifetimes},
                      {"closing", Closing},
                      {"threads", Threads},
                      {"fork", Forking}});
}
