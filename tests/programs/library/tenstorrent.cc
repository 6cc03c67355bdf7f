// The library on the Tenstorrent models, through its C++ layer and the gate's own guard.
#include <sys/ioctl.h>

#include <algorithm>
#include <future>
#include <random>

#include "devgate/tenstorrent_client.h"
#include "drivers/tenstorrent/common/abi.h"
#include "drivers/tenstorrent/model/journal.h"
#include "tests/programs/library/rig.h"

using namespace rig;
using namespace devgate::drivers::tenstorrent;
using tt::Place;

namespace {

using Bytes = std::vector<std::byte>;

constexpr uint64_t kMiB = 1 << 20;

Bytes Noise(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

Place operator+(Place place, uint64_t bytes) {
  place.address += bytes;
  return place;
}

struct Board {
  Place Either(Place on_wormhole, Place on_blackhole) const {
    return wormhole ? on_wormhole : on_blackhole;
  }

  // The test's policy opens it. Any harm fails the test.
  model::Journal Journal() const {
    const auto journal = Must(bar0.load<model::Journal>(model::kJournalOffset));
    Expect(journal.harm_count == 0, "the model was harmed");
    return journal;
  }

  Bytes Read(Place from, size_t size) const {
    Bytes bytes(size);
    Must(card.read(from, bytes));
    return bytes;
  }

  // Checks the bytes and their neighbours, and gives the number of NIU requests.
  uint64_t Copy(Place to, Place from, size_t size, uint32_t max_request = 0) {
    const Bytes data = Noise(size + 1, ++seed);
    Bytes wanted = Noise(size + 2, ++seed);
    const Place before_to = to + ~uint64_t{0};
    Must(card.write(from, data));
    Must(card.write(before_to, wanted));
    const uint64_t requests = Journal().niu_requests;
    Must(card.copy(to, from, size, max_request));
    std::copy_n(data.begin(), size, wanted.begin() + 1);
    Expect(Read(before_to, size + 2) == wanted, "the copy gave other bytes");
    return Journal().niu_requests - requests;
  }

  Platform platform = Must(Platform::connect(Chosen()));
  DeviceInfo info = platform.devices().at(0);
  bool wormhole = info.name == "sim:wormhole";
  Region bar0 = Must(Must(platform.open(info.nodes.at(0))).region(info.region("bar0").value()));
  tt::Card card = Must(tt::Card::open(platform, info.nodes.at(0)));
  uint32_t packet = wormhole ? 8192 : 16384;
  uint64_t seed = 0;

  Place l1 = Either({0, 18, 18, 0x1000}, {0, 1, 2, 0x1000});
  Place other_l1 = Either({0, 25, 20, 0x1000}, {0, 11, 5, 0x1000});
  Place dram = Either({0, 0, 0, 0x1000}, {0, 17, 12, 0x1000});
  Place other_dram = Either({0, 5, 2, 0x1000}, {0, 18, 15, 0x1000});
  Place fused = Either({0, 18, 27, 0x1000}, {0, 16, 2, 0x1000});
};

void ExpectRefusal(const Status& status) {
  Expect(!status.ok(), "it should have been refused");
  Expect(!status.rule().empty() && !status.rule().starts_with("client."), "the gate named no rule");
  Expect(!status.reason().empty(), "the gate gave no reason");
}

void Transfers() {
  const Board board;
  const Bytes data = Noise(4 * kMiB + 7, 1);
  const Place start = board.dram + (kMiB + 3);
  Must(board.card.write(start, data));
  Must(board.card.write(board.other_dram + (kMiB + 3), Noise(100, 2)));
  Expect(board.Read(start, data.size()) == data, "DRAM gave other bytes");
  // Reads that cross no boundary, so that a wrong split cannot cancel itself.
  for (uint64_t at = 0; at + 8 <= data.size(); at += kMiB / 2) {
    Expect(std::ranges::equal(board.Read(start + at, 8), std::span(data).subspan(at, 8)),
           "a piece went to the wrong place");
  }

  Must(board.card.write(board.l1 + 1, Noise(5, 3)));
  Place by_noc1 = board.l1 + 1;
  by_noc1.noc = 1;
  Expect(board.Read(by_noc1, 5) == Noise(5, 3), "NoC 1 gave other bytes");
  if (board.wormhole) {
    Expect(board.Read({1, 8, 10, 0x1001}, 5) == Noise(5, 3), "a raw name gave other bytes");
  }
  board.Journal();
}

void Aiming() {
  const Board board;
  const auto ioctls_of = [&](Place place) {
    const uint64_t before = board.Journal().ioctls;
    board.Read(place, 4);
    return board.Journal().ioctls - before;
  };
  Expect(ioctls_of(board.dram) == 1, "a new window was not aimed once");
  Expect(ioctls_of(board.dram + 0x8000) == 0, "the window was aimed for nothing");
  Expect(ioctls_of(board.dram + 2 * kMiB) == 1, "the window did not move on");
}

void Copies() {
  Board board;
  const size_t size = 3 * board.packet + 5;
  Expect(board.card.packet_size() == board.packet, "the wrong packet size");
  Expect(board.Copy(board.other_l1 + 16, board.l1, size) == 4, "L1 to L1");
  Expect(board.Copy(board.l1 + 0x2'0000, board.l1, size) == 4, "within one L1");
  Expect(board.Copy(board.dram + 19, board.l1 + 3, size) == 4, "L1 to DRAM");
  Expect(board.Copy(board.l1 + 65, board.dram + 1, size) == 4, "DRAM to L1");
  Expect(board.Copy(board.l1, board.dram + 0x7000'0000, board.packet) == 1, "one packet");
  Expect(board.Copy(board.dram, board.l1, 1) == 1, "one byte");
  Expect(board.Copy(board.dram, board.l1, size, UINT32_MAX) == 4, "a maximum above the packet");
  Expect(board.Copy(board.dram, board.l1, 2500, 1024) == 3, "a maximum below the packet");
  Expect(board.Copy(board.l1, board.dram + 32, 64) == (board.wormhole ? 1 : 0), "a 32-byte flit");

  Place l1 = board.l1;
  Place other_l1 = board.other_l1;
  l1.noc = other_l1.noc = 1;
  Expect(board.Copy(other_l1, l1, size) == 4, "on NoC 1");
  if (board.wormhole) {
    Expect(board.Copy(board.dram, {0, 9, 11, 0x1000}, 64) == 1, "a raw name");
    Expect(board.Copy({1, 0, 0, 0x1000}, {1, 9, 11, 0x1000}, 64) == 1, "raw names on NoC 1");
  }
}

void CopiesThroughTheHost() {
  Board board;
  Expect(board.Copy(board.other_dram, board.dram + 5, 2 * kMiB + 1) == 0, "DRAM to DRAM");
  Expect(board.Copy(board.other_l1 + 8, board.l1, 100) == 0, "L1 to L1, 8 apart");
  Expect(board.Copy(board.l1 + 16, board.dram, 100) == 0, "DRAM to L1, 16 apart");
  Place by_noc1 = board.other_l1;
  by_noc1.noc = 1;
  Expect(board.Copy(by_noc1, board.l1, 100) == 0, "between two NoCs");
}

// Under a policy whose limit is 2048.
void LoweredLimit() {
  Board board;
  for (const auto& [to, from] : {std::pair(board.dram, board.l1), {board.l1, board.dram}}) {
    const uint64_t requests = board.Journal().niu_requests;
    for (const uint32_t max_request : {0U, 2049U}) {
      const Status status = board.card.copy(to, from, 8192, max_request);
      ExpectRefusal(status);
      Expect(status.rule() == "length" && status.reason() == "Short packets only.", "another rule");
    }
    Expect(board.Journal().niu_requests == requests, "a refused request was started");
    Expect(board.Copy(to, from, 8192, 2048) == 4, "the wrong number of requests");
  }
}

void Refusals() {
  Board board;
  Bytes bytes = Noise(64, 1);
  Must(board.card.write(board.l1, bytes));
  ExpectRefusal(board.card.read(board.fused, bytes));
  ExpectRefusal(board.card.write(board.fused, bytes));
  Expect(board.Read(board.l1, 64) == Noise(64, 1), "the window was left astray");
  ExpectRefusal(board.card.copy(board.fused, board.l1, 64));
  ExpectRefusal(board.card.copy(board.l1, board.fused, 64));
  ExpectRefusal(board.card.copy(board.other_l1 + 0x18'0000, board.l1, 64));
  Bytes past_l1(2 * kMiB);
  ExpectRefusal(board.card.read(board.l1, past_l1));
  ExpectRefusal(board.card.write(board.l1, past_l1));
  Expect(board.Journal().niu_requests == 0, "a refused request was started");
  Expect(board.Copy(board.other_l1, board.l1, 64) == 1, "the NIU was left astray");
}

// Under a policy that lets code start, and does not watch for a hang.
void HungChip() {
  const Board board;
  const uint32_t release_all = 0;
  Must(board.card.write({0, board.l1.x, board.l1.y, 0}, bytes_of(model::kHangingProgram)));
  Must(board.card.write({0, board.l1.x, board.l1.y, 0xFFB1'21B0}, bytes_of(release_all)));
  Expect(board.Journal().hung == 1, "the chip does not hang");
  ExpectFailure(board.card.copy(board.dram, board.other_l1, 64), ETIMEDOUT, "client.timeout");
}

void BadSpans() {
  const Board board;
  const tt::Card& card = board.card;
  const model::Journal before = board.Journal();
  ExpectFailure(card.read(board.l1, {}), EINVAL, "client.empty-transfer");
  ExpectFailure(card.write(board.l1, {}), EINVAL, "client.empty-transfer");
  ExpectFailure(card.copy(board.l1, board.dram, 0), EINVAL, "client.empty-transfer");
  ExpectFailure(card.copy(board.other_dram, board.dram, 0), EINVAL, "client.empty-transfer");
  ExpectFailure(card.map(board.dram, 0), EINVAL, "client.empty-transfer");

  Bytes two(2);
  for (const Place cut_short : {Place{2, 1, 2, 0}, Place{0, 65, 2, 0}, Place{0, 1, 66, 0}}) {
    ExpectFailure(card.read(cut_short, two), EINVAL, "client.bad-argument");
  }
  const Place last = board.Either({0, 0, 0, (uint64_t{1} << 36) - 1}, {0, 17, 12, UINT64_MAX});
  ExpectFailure(card.write(last, two), ERANGE, "client.out-of-range");
  ExpectFailure(card.copy(board.l1, last, 2), ERANGE, "client.out-of-range");
  ExpectFailure(card.copy(board.l1 + 16, board.l1, 17), EINVAL, "client.bad-argument");
  ExpectFailure(card.map(board.dram, (board.wormhole ? 16 : 4096) * kMiB), ERANGE,
                "client.out-of-range");
  const model::Journal after = board.Journal();
  Expect(after.ioctls == before.ioctls && after.noc_reads == before.noc_reads &&
             after.noc_writes == before.noc_writes,
         "one of them reached the card");
}

void Threads() {
  const Board board;
  const auto churn = [&](Place place, uint64_t seed) {
    for (uint64_t round = 0; round < 200; ++round) {
      Must(board.card.write(place, Noise(16, seed + round)));
      Expect(board.Read(place, 16) == Noise(16, seed + round), "another thread moved the window");
    }
  };
  auto other = std::async(std::launch::async, churn, board.dram, 1000);
  churn(board.l1, 2000);
  other.get();
}

// More cards than the ring has slots, so that some find no second slot.
void ManyCards() {
  const Board board;
  const Bytes noise = Noise(kMiB, 1);
  const auto churn = [&](uint64_t index) {
    const tt::Card card = Must(tt::Card::open(board.platform, board.info.nodes.at(0)));
    const auto data = std::span(noise).subspan(index);
    Bytes back(data.size());
    for (uint64_t round = 0; round < 4; ++round) {
      Must(card.write(board.dram + (index * 2 * kMiB + round), data));
      Must(card.read(board.dram + (index * 2 * kMiB + round), back));
      Expect(std::ranges::equal(back, data), "DRAM gave other bytes");
    }
  };
  std::vector<std::future<void>> threads(20);
  for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::async(std::launch::async, churn, i);
  for (auto& thread : threads) thread.get();
}

void DirectWindows() {
  const Board board;
  // Each needs a larger window than the last, where the chip has one.
  for (const uint64_t size : {uint64_t{100}, kMiB, 3 * kMiB}) {
    const Place start = board.dram + (16 * kMiB + 5);
    Must(board.card.write(start, Noise(size, 1)));
    const tt::Window window = Must(board.card.map(start, size));
    const model::Journal before = board.Journal();
    Expect(std::ranges::equal(window.data(), Noise(size, 1)), "the mapping has other bytes");
    std::ranges::copy(Noise(size, 2), window.data().begin());
    const model::Journal after = board.Journal();
    Expect(after.noc_reads == before.noc_reads && after.noc_writes == before.noc_writes,
           "the accesses were not direct");
    Expect(board.Read(start, size) == Noise(size, 2), "the card has other bytes");
  }
  // More than either chip has, so they must be given back.
  for (int i = 0; i < 25; ++i) Must(board.card.map(board.dram, 3 * kMiB));
}

// The driver would allow both on the one window that `file` owns, and the first even while mapped.
void ExpectFixed(int file, Place elsewhere) {
  int busy = 0;
  for (uint32_t id = 0; id < TENSTORRENT_MAX_INBOUND_TLBS; ++id) {
    tenstorrent_configure_tlb aim{{.id = id}};
    aim.in.config.x_end = static_cast<uint16_t>(elsewhere.x);
    aim.in.config.y_end = static_cast<uint16_t>(elsewhere.y);
    Expect(ioctl(file, TENSTORRENT_IOCTL_CONFIGURE_TLB, &aim) != 0, "the window was aimed anew");
    if (errno != EBUSY) continue;
    ++busy;
    tenstorrent_free_tlb release{{id}};
    ExpectErrno(ioctl(file, TENSTORRENT_IOCTL_FREE_TLB, &release), EBUSY, "FREE_TLB");
  }
  Expect(busy == 1, "the file does not have one fixed window");
}

void DirectWindowInAChild() {
  const Board board;
  const Fd destroyed = NewEventFd();
  const int file = NewEventFd().get();  // the number that the next open will get
  tt::Window window = Must(board.card.map(board.dram, kPage));
  ExpectFixed(file, board.other_dram);

  const pid_t child = Fork([&] {
    eventfd_t count = 0;
    Check(eventfd_read(destroyed.get(), &count), "eventfd_read");
    ExpectFixed(file, board.other_dram);
    Expect(std::ranges::equal(window.data(), Noise(kPage, 1)), "the child sees other bytes");
    std::ranges::copy(Noise(kPage, 2), window.data().begin());
    ExpectFailure(board.card.map(board.dram, kPage), EOWNERDEAD, "client.forked");
  });
  window = tt::Window();
  ExpectErrno(fcntl(file, F_GETFD), EBADF, "the window's file");
  const tt::Window next = Must(board.card.map(board.other_dram, kPage));
  Must(board.card.write(board.dram, Noise(kPage, 1)));
  Check(eventfd_write(destroyed.get(), 1), "eventfd_write");
  Expect(Reap(child) == 0, "the child failed");

  Expect(board.Read(board.dram, kPage) == Noise(kPage, 2), "the child's bytes did not arrive");
  Expect(std::ranges::equal(next.data(), Bytes(kPage)), "the child wrote to the next window");
  board.Journal();
}

void DirectWindowOnL1() {
  const Board board;
  const Status status = board.card.map(board.l1, kPage).status();
  Expect(status.rule() == "client.direct-window" && status.detail() == "mmap", "not refused");
  board.Journal();
}

void OutsideTheSandbox() {
  const Board board;
  ExpectFailure(board.card.map(board.dram, kPage), ENOTSUP, "client.no-sandbox");
  Must(board.card.write(board.dram, Noise(8, 1)));
  Expect(board.Read(board.dram, 8) == Noise(8, 1), "DRAM gave other bytes");
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"transfers", Transfers},
                      {"aiming", Aiming},
                      {"copies", Copies},
                      {"copies-through-the-host", CopiesThroughTheHost},
                      {"lowered-limit", LoweredLimit},
                      {"refusals", Refusals},
                      {"hung-chip", HungChip},
                      {"bad-spans", BadSpans},
                      {"threads", Threads},
                      {"many-cards", ManyCards},
                      {"direct-windows", DirectWindows},
                      {"direct-window-in-a-child", DirectWindowInAChild},
                      {"direct-window-on-l1", DirectWindowOnL1},
                      {"outside-the-sandbox", OutsideTheSandbox}});
}
