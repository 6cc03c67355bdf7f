// From a store to a doorbell until the queue's read index moves, on an HSA queue or on bare memory.

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <sys/prctl.h>

#include <array>
#include <bit>
#include <new>
#include <random>

#include "tests/bench/timing.h"
#include "tests/programs/workloads/hsa_client.h"

namespace {

using namespace bench;

constexpr std::chrono::milliseconds kBurst{200};
constexpr std::chrono::milliseconds kIdleness{250};

// The words that a producer touches. The runtime's own calls would add their cost to one side only.
struct Lane {
  std::span<hsa_barrier_and_packet_t> ring;
  volatile uint64_t* write_index = nullptr;
  volatile uint64_t* read_index = nullptr;
  volatile uint64_t* doorbell = nullptr;
};

// The packet is an empty barrier with no signal, and is in place before the clock starts.
double TimeRing(const Lane& lane) {
  const uint64_t index = *lane.write_index;
  Publish(hsa_barrier_and_packet_t{}, HSA_PACKET_TYPE_BARRIER_AND,
          &lane.ring[index % lane.ring.size()]);
  *lane.write_index = index + 1;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return Time([&] {
    *lane.doorbell = index;
    while (*lane.read_index != index + 1) __builtin_ia32_pause();
  });
}

void Busy(const Lane& lane) {
  std::vector<double> samples;
  for (int burst = 0; burst < 2; ++burst) {  // the first warms up
    samples.clear();
    for (const auto end = Clock::now() + kBurst; Clock::now() < end;) {
      samples.push_back(TimeRing(lane));
    }
  }
  const double clock = ClockCost();
  Tell({{"p50", Percentile(samples, 50) - clock}, {"p99", Percentile(samples, 99) - clock}});
}

// The pauses vary, so as not to keep step with the relay's sleeps.
void Waking(const Lane& lane, unsigned count) {
  std::minstd_rand random(count);
  std::vector<double> samples(count);
  TimeRing(lane);
  for (double& sample : samples) {
    std::this_thread::sleep_for(kIdleness + std::chrono::microseconds(random() % 20'000));
    sample = TimeRing(lane);
  }
  Tell({{"p50", Percentile(samples, 50)}, {"longest", std::ranges::max(samples)}});
}

// Another process spins on the doorbell and moves the read index. It never looks at the packet.
void Floor() {
  struct Shared {
    alignas(kPage) std::array<hsa_barrier_and_packet_t, Queue::kPackets> ring{};
    alignas(kPage) amd_queue_t queue{};
    alignas(kPage) volatile uint64_t doorbell = UINT64_MAX;
  };
  Shared& shared =
      *new (Map(sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS).data()) Shared;
  const pid_t server = Fork([&] {
    Check(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
    for (uint64_t index = 0;; ++index) {
      while (shared.doorbell != index) __builtin_ia32_pause();
      shared.queue.read_dispatch_id = index + 1;
    }
  });
  Busy({shared.ring, &shared.queue.write_dispatch_id, &shared.queue.read_dispatch_id,
        &shared.doorbell});
  kill(server, SIGKILL);
  Reap(server);
}

Lane LaneOf(const Queue& queue) {
  auto* whole = std::bit_cast<amd_queue_t*>(queue.get());
  const auto* doorbell = std::bit_cast<amd_signal_t*>(queue.get()->doorbell_signal.handle);
  return {{static_cast<hsa_barrier_and_packet_t*>(queue.get()->base_address), queue.get()->size},
          &whole->write_dispatch_id,
          &whole->read_dispatch_id,
          doorbell->hardware_doorbell_ptr};
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    Expect(count == 3, "usage: amd_doorbell floor|busy|waking COUNT");
    const std::string way = words[1];
    if (way == "floor") {
      Floor();
      return;
    }
    Must(hsa_init(), "hsa_init");
    const Queue queue;
    if (way == "busy") {
      Busy(LaneOf(queue));
    } else {
      Waking(LaneOf(queue), static_cast<unsigned>(std::stoul(words[2])));
    }
  });
}
