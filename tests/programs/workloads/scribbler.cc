// A child fills its ring with seeded nonsense, while its parent uses the same device as usual.
#include <sys/stat.h>
#include <sys/syscall.h>

#include <random>

#include "proto/ring.h"
#include "proto/ring_sync.h"
#include "tests/programs/workloads/tpu_client.h"

using namespace tpu_client;
namespace ring = devgate::ring;

namespace {

void Scribble(int device, unsigned seed) {
  const Fd memfd(static_cast<int>(syscall(SYS_ioctl, -1, ring::kOpenRingRequest, ring::kVersion)),
                 "ring");
  ExpectErrno(ftruncate(memfd.get(), 0), EPERM, "shrinking the ring");
  const auto bytes = Map(sizeof(ring::Ring), PROT_READ | PROT_WRITE, MAP_SHARED, memfd.get());
  auto& shared = *static_cast<ring::Ring*>(static_cast<void*>(bytes.data()));
  struct stat status{};
  Check(fstat(device, &status), "fstat");

  std::mt19937_64 random(seed);
  // Mostly small or familiar, or nothing would get past the first check.
  const auto pick = [&](uint64_t likely) {
    return random() % 4 == 0 ? random() >> (random() % 64) : likely;
  };
  for (int answers = 0; answers < 20'000;) {
    ring::Slot& slot = shared.slots.at(random() % ring::kSlots);
    if (ring::shared(slot.state).load() == ring::kAnswered) ++answers;
    slot.header = {static_cast<ring::Op>(pick(random() % 6)),
                   static_cast<uint8_t>(pick(1)),
                   static_cast<uint8_t>(pick(1)),
                   static_cast<uint8_t>(pick(0)),
                   static_cast<uint32_t>(pick(GASKET_IOCTL_PARTITION_PAGE_TABLE + (random() % 2))),
                   static_cast<uint32_t>(pick(32)),
                   static_cast<int32_t>(random()),
                   pick(status.st_ino),
                   pick(kBar2Offset + kInterruptSource)};
    slot.data.at(random() % 64) = static_cast<std::byte>(random());
    ring::shared(slot.state).store(static_cast<uint32_t>(pick(ring::kAsked)));
    ring::shared(shared.worker_asleep).store(static_cast<uint32_t>(random() % 2));
    ring::futex_wake(shared.worker_asleep);
  }
}

void HarmsOnlyItself() {
  const Tpu tpu;
  const auto memory = Map(kPage);
  tpu.MapBuffer(memory, 0);
  const pid_t child = Fork([&] { Scribble(tpu.fd(), 1); });
  uint64_t calls = 1;
  int status = 0;
  for (; waitpid(child, &status, WNOHANG) == 0; ++calls) Check(Poke(tpu.fd()), "the parent's call");
  Expect(status == 0, "the child failed");
  tpu.DeviceFills(0, kPage, 'd');
  Expect(IsAll(memory, 'd'), "the parent's mapping is gone");
  Expect(tpu.IoctlsSeen() == calls && tpu.Journal(journal::kHarmCount) == 0,
         "nonsense got through");
}

}  // namespace

int main() { return Report(HarmsOnlyItself); }
