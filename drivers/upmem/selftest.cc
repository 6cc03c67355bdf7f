// A rank of DPUs. No case starts a thread, and they write only where every hand-over does.
#include "devgate/upmem.h"
#include "drivers/selftest/suite.h"

namespace devgate::drivers::upmem {
namespace {

using namespace selftest;

constexpr const char* kRank = "rank";
constexpr size_t kBytesForEach = 256;

using Set = client::Owner<devgate_upmem_set, devgate_upmem_set_destroy>;

// The same span of every DPU.
class RankMemory final : public Memory {
 public:
  RankMemory(std::string name, Set set, int which, uint64_t offset)
      : Memory(std::move(name), devgate_upmem_set_dpu_count(set.get()) * kBytesForEach),
        set_(std::move(set)),
        which_(which),
        offset_(offset) {}

  client::Status write(std::span<const std::byte> from) const override {
    return client::Status(devgate_upmem_set_write(set_.get(), which_, offset_,
                                                  split<const void>(from).data(), kBytesForEach));
  }
  client::Status read(std::span<std::byte> to) const override {
    return client::Status(
        devgate_upmem_set_read(set_.get(), which_, offset_, split<void>(to).data(), kBytesForEach));
  }

 private:
  template <class Void, class Byte>
  static std::vector<Void*> split(std::span<Byte> bytes) {
    std::vector<Void*> parts;
    for (size_t at = 0; at < bytes.size(); at += kBytesForEach) parts.push_back(&bytes[at]);
    return parts;
  }

  Set set_;
  int which_;
  uint64_t offset_;
};

FoundMemory memory_of_rank(Fixture& fixture, int which, uint64_t offset, const char* name) {
  fixture.close(kRank);  // the driver allows one open file, and the set has its own
  devgate_upmem_set* opened = nullptr;
  const client::Status status(
      devgate_upmem_set_open(fixture.platform().get(), nullptr, 0, &opened));
  Set set(opened);
  TRY(check(status, "bringing the rank up"));
  return std::make_unique<RankMemory>(name, std::move(set), which, offset);
}

Outcome<> open_rank(Fixture& fixture) { return fixture.open(kRank); }

CaseResult mark_wram(Fixture& fixture) {
  return leave_marker(*TRY(memory_of_rank(fixture, DEVGATE_UPMEM_WRAM, 0, "WRAM")),
                      random_marker());
}

CaseResult use_wram(Fixture& fixture) {
  CaseResult finding = mark_wram(fixture);
  TRY(open_rank(fixture));
  return finding;
}

// The hand-over itself checks the start of each MiB, so this is elsewhere.
FoundMemory mram(Fixture& fixture) {
  return memory_of_rank(fixture, DEVGATE_UPMEM_MRAM, 0x18'0000, "MRAM");
}

}  // namespace

std::vector<Suite> self_tests() {
  // The two reads name no buffer, so the driver would move nothing.
  return {{"upmem",
           &open_rank,
           {{"wram", &use_wram}},
           {{"debug-mode", {"DPU_RANK_IOCTL_DEBUG_MODE", "value=0"}},
            {"past-mram", {"DPU_RANK_IOCTL_READ_FROM_RANK", "offset_in_mram=64MiB", "size=8"}},
            {"unaligned-mram", {"DPU_RANK_IOCTL_READ_FROM_RANK", "offset_in_mram=4", "size=8"}}},
           &mram}};
}

}  // namespace devgate::drivers::upmem
