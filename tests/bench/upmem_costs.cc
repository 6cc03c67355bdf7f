// Calls on the UPMEM model behind the gate, in turns with the same on a model in this process.
#include <sys/ioctl.h>

#include <cstring>

#include "client/devices/upmem/words.h"
#include "drivers/upmem/common/abi.h"
#include "drivers/upmem/model/model.h"
#include "tests/bench/timing.h"
#include "tests/programs/library/upmem_rig.h"

namespace {

using namespace bench;
using namespace devgate;
using namespace devgate::drivers::upmem;
using namespace upmem_rig;
using library::upmem::Operation;
namespace word = library::upmem::word;

class OwnMemory final : public drivers::ModelHost {
 public:
  SysResult<std::unique_ptr<drivers::DeviceMemory>> allocate(uint64_t /*size*/,
                                                             Access /*mappable*/) override {
    return fail(ENOMEM);
  }
  SysResult<std::unique_ptr<drivers::InterruptLine>> eventfd_ctx_fdget(
      int /*descriptor*/) override {
    return fail(EBADF);
  }
  SysResult<> copy_from_user(std::span<std::byte> to, uint64_t address) override {
    std::memcpy(to.data(), std::bit_cast<const void*>(address), to.size());
    return {};
  }
  SysResult<> copy_to_user(uint64_t address, std::span<const std::byte> from) override {
    std::memcpy(std::bit_cast<void*>(address), from.data(), from.size());
    return {};
  }
};

// A rank by raw ioctls, with every mux on the host's side.
class RawRank {
 public:
  using Call = std::function<void(uint32_t request, void* argument)>;

  explicit RawRank(Call call) : call_(std::move(call)) {
    Send(word::kResetToWorkingClock);
    Send(0x0100'E4E4'E4E4'0000);  // the bit order
    Run(word::kSelectAll);
    for (const uint64_t address : {0x80U, 0x82U, 0x84U}) Run(word::dma_control(address, 0));
    Run(word::kFlush);
  }

  // To the first DPU. It gives the number of calls.
  double WriteWram(uint32_t seed) {
    calls_ = 0;
    Run(word::select_member(0), 1);
    for (uint32_t index = 0; index < 16384; ++index) Run(word::write_wram(index, seed + index), 1);
    const double calls = calls_;
    Expect(Run(word::read_wram(100), 1) == seed + 100, "WRAM holds another word");
    return calls;
  }

  void Move(uint32_t request, const std::vector<void*>& pointers, size_t size, size_t offset = 0) {
    dpu_transfer_mram matrix{{}, static_cast<uint32_t>(offset), static_cast<uint32_t>(size)};
    std::ranges::transform(pointers, matrix.ptr.begin(), std::bit_cast<uint64_t, void*>);
    call_(request, &matrix);
  }

 private:
  // With two reads of the result, as the SDK has.
  uint32_t Send(uint64_t value, size_t cis = kCis) {
    Commands words{};
    std::fill_n(words.begin(), cis, value);
    call_(DPU_RANK_IOCTL_COMMIT_COMMANDS, &words);
    call_(DPU_RANK_IOCTL_UPDATE_COMMANDS, &words);
    call_(DPU_RANK_IOCTL_UPDATE_COMMANDS, &words);
    calls_ += 3;
    return static_cast<uint32_t>(words[0]);
  }
  uint32_t Run(Operation operation, size_t cis = kCis) {
    if (std::exchange(structure_, operation.structure) != operation.structure)
      Send(operation.structure);
    return Send(operation.frame, cis);
  }

  Call call_;
  uint64_t structure_ = 0;
  double calls_ = 0;
};

struct Direct {
  OwnMemory host;
  std::unique_ptr<drivers::Backend> model = make_model(Chip::kV1A, host, {});
  std::unique_ptr<drivers::DriverFile> file = model->open("", kReadWrite).value();
  RawRank rank{[this](uint32_t request, void* argument) {
    Expect(file->ioctl(request, std::bit_cast<uint64_t>(argument)).has_value(), "the model failed");
  }};
};

struct Gated {
  Fd file = Open("/dev/dpu_rank0");
  RawRank rank{[this](uint32_t request, void* argument) {
    Check(ioctl(file.get(), request, argument), "ioctl");
  }};
};

// Writes go to the first DPU.
double TimeSmallWrite(RawRank& rank) {
  constexpr size_t kWrites = 10'000;
  std::array<uint64_t, 16> data{1};
  const std::vector<void*> pointers{data.data()};
  const auto write_all = [&] {
    for (size_t n = 0; n < kWrites; ++n)
      rank.Move(DPU_RANK_IOCTL_WRITE_TO_RANK, pointers, sizeof data, n * sizeof data);
  };
  return Time(write_all) / kWrites;
}

double TimeWramCall(RawRank& rank, uint32_t seed) {
  double calls = 0;
  const double time = Time([&] { calls = rank.WriteWram(seed); });
  return time / calls;
}

void Calls(uint32_t rounds) {
  Direct direct;
  Gated gated;
  for (uint32_t round = 0; round < rounds; ++round) {
    Tell({{"direct wram", TimeWramCall(direct.rank, round)},
          {"wram", TimeWramCall(gated.rank, round)},
          {"direct small", TimeSmallWrite(direct.rank)},
          {"small", TimeSmallWrite(gated.rank)}});
  }
}

using Mover = std::function<void(bool writes, const std::vector<void*>& pointers)>;

Mover MoverOf(RawRank& rank, size_t size) {
  return [&rank, size](bool writes, const std::vector<void*>& pointers) {
    rank.Move(writes ? DPU_RANK_IOCTL_WRITE_TO_RANK : DPU_RANK_IOCTL_READ_FROM_RANK, pointers,
              size);
  };
}

// Each way of copying gets bytes of its own, which must come back.
void Bulk(const Mover& gated, void* source, void* target, size_t size, uint32_t rounds) {
  Direct direct;
  const size_t total = size * kDpus;
  int fill = 0;
  const auto round_trip = [&](const Mover& move) {
    std::memset(source, (fill++ % 255) + 1, total);
    const double write = Time([&] { move(true, Spread(source, size)); });
    const double read = Time([&] { move(false, Spread(target, size)); });
    Expect(std::memcmp(source, target, total) == 0, "other bytes came back");
    return std::pair(write, read);
  };
  for (uint32_t round = 0; round <= rounds; ++round) {
    const double copy = Time([&] { std::memcpy(target, source, total); });
    const auto [direct_write, direct_read] = round_trip(MoverOf(direct.rank, size));
    const auto [write, read] = round_trip(gated);
    if (round == 0) continue;  // it paid for every page's first touch
    Tell({{"memcpy", copy},
          {"direct write", direct_write},
          {"direct read", direct_read},
          {"write", write},
          {"read", read}});
  }
}

void BulkBy(const std::string& way, size_t size, uint32_t rounds) {
  const size_t total = size * kDpus;
  if (way == "raw") {
    Gated gated;
    Bulk(MoverOf(gated.rank, size), Map(total).data(), Map(total).data(), size, rounds);
    return;
  }
  const Set set = OpenAll();
  const Mover move = [&](bool writes, const std::vector<void*>& pointers) {
    Must(writes ? devgate_upmem_set_write(set.get(), DEVGATE_UPMEM_MRAM, 0, pointers.data(), size)
                : devgate_upmem_set_read(set.get(), DEVGATE_UPMEM_MRAM, 0, pointers.data(), size));
  };
  if (way == "library") {
    Bulk(move, Map(total).data(), Map(total).data(), size, rounds);
    return;
  }
  const auto source = Allocate(set, total);
  const auto target = Allocate(set, total);
  Bulk(move, devgate_memory_data(source.get()), devgate_memory_data(target.get()), size, rounds);
}

// The buffers overlap, to spare this program 4 GiB. They differ, so the worker copies each.
void Huge(size_t size) {
  Gated gated;
  const std::vector<void*> pointers = Spread(Map(size + (kDpus * kPage)).data(), kPage);
  const Mover move = MoverOf(gated.rank, size);
  Tell({});
  Tell({{"write", Time([&] { move(true, pointers); })},
        {"read", Time([&] { move(false, pointers); })}});
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    Expect(count == 4, "arguments: calls|huge|raw|library|buffer BYTES_PER_DPU ROUNDS");
    const std::string way = words[1];
    const size_t size = std::stoul(words[2]);
    const auto rounds = static_cast<uint32_t>(std::stoul(words[3]));
    if (way == "calls") {
      Calls(rounds);
    } else if (way == "huge") {
      Huge(size);
    } else {
      BulkBy(way, size, rounds);
    }
  });
}
