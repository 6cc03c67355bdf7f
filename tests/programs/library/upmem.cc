// The library on the UPMEM models, through the gate's own guard.
#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "drivers/upmem/model/programs.h"
#include "tests/programs/library/upmem_rig.h"

using namespace upmem_rig;
using namespace devgate::drivers::upmem::model;

namespace {

using Bytes = std::vector<uint8_t>;

constexpr int kMram = DEVGATE_UPMEM_MRAM;
constexpr int kWram = DEVGATE_UPMEM_WRAM;
constexpr int kIram = DEVGATE_UPMEM_IRAM;

Bytes Noise(size_t size, uint64_t seed, int memory = kMram) {
  std::mt19937_64 random(seed);
  Bytes bytes(size);
  for (size_t at = 0; at < size; ++at) {
    if (memory != kIram || at % 8 < 6) bytes[at] = static_cast<uint8_t>(random());
  }
  return bytes;
}

void ExpectFailure(devgate_status* given, int code, const std::string& rule) {
  const Owned<devgate_status> status(given, devgate_status_destroy);
  if (devgate_status_code(given) == code && devgate_status_rule(given) == rule) return;
  throw std::runtime_error("wanted '" + rule + "', got '" + devgate_status_message(given) + "'");
}

size_t Count(const Set& set) { return devgate_upmem_set_dpu_count(set.get()); }

Set Part(decltype(devgate_upmem_set_dpu) take, const Set& set, size_t index) {
  devgate_upmem_set* made = nullptr;
  Must(take(set.get(), index, &made));
  return {made, devgate_upmem_set_destroy};
}
Set Dpu(const Set& set, size_t index) { return Part(devgate_upmem_set_dpu, set, index); }

// Here each DPU has an equal share of the bytes.
void Write(const Set& set, int memory, uint64_t offset, Bytes bytes) {
  const size_t size = bytes.size() / Count(set);
  Must(devgate_upmem_set_write(set.get(), memory, offset,
                               Spread(bytes.data(), size, Count(set)).data(), size));
}
Bytes Read(const Set& set, int memory, uint64_t offset, size_t size) {
  Bytes bytes(size * Count(set), 0xEE);
  Must(devgate_upmem_set_read(set.get(), memory, offset,
                              Spread(bytes.data(), size, Count(set)).data(), size));
  return bytes;
}

Bytes Share(const Bytes& all, size_t dpu, size_t size) {
  const auto share = std::span(all).subspan(dpu * size, size);
  return {share.begin(), share.end()};
}

void Boot(const Set& set, uint64_t program, uint32_t thread) {
  Must(devgate_upmem_set_broadcast(set.get(), kIram, 0, &program, sizeof program));
  Must(devgate_upmem_set_boot(set.get(), thread));
}

// DPUs that are not listed must be idle.
void ExpectStates(const Set& set, std::map<size_t, devgate_upmem_state> wanted) {
  std::vector<devgate_upmem_state> states(Count(set), {-1, 0});
  Must(devgate_upmem_set_poll(set.get(), states.data()));
  for (size_t dpu = 0; dpu < states.size(); ++dpu) {
    Expect(states[dpu].kind == wanted[dpu].kind, "a DPU is in another state");
    Expect(states[dpu].thread == wanted[dpu].thread, "another thread is blamed");
  }
}

// At the end of each memory. The MRAM transfer takes several ioctls.
void Memories() {
  const Set set = OpenAll();
  const devgate_upmem_chip& chip = *devgate_upmem_set_chip(set.get());
  const Set last = Dpu(set, Count(set) - 3);
  for (const auto& [memory, end, size] : {std::tuple{kMram, chip.mram_size, 40'008U},
                                          {kWram, chip.wram_size, 12},
                                          {kIram, chip.iram_size, 16}}) {
    const Bytes each = Noise(size * Count(set), 1, memory);
    Write(set, memory, end - size, each);
    Expect(Read(set, memory, end - size, size) == each, "other bytes came back");
    Expect(Read(last, memory, end - size, size) == Share(each, Count(set) - 3, size),
           "one DPU has another's bytes");

    const Bytes same = Noise(size, 2, memory);
    Must(devgate_upmem_set_broadcast(set.get(), memory, end - size, same.data(), size));
    Write(last, memory, end - size, Share(each, 0, size));
    const Bytes found = Read(set, memory, end - size, size);
    for (size_t dpu = 0; dpu < Count(set); ++dpu) {
      Expect(Share(found, dpu, size) == (dpu == Count(set) - 3 ? Share(each, 0, size) : same),
             "a broadcast gave other bytes");
    }
  }
}

void EveryAddress() {
  const Set dpu = Dpu(OpenAll(), 21);
  const devgate_upmem_chip& chip = *devgate_upmem_set_chip(dpu.get());
  for (const auto& [memory, size] : {std::pair{kWram, chip.wram_size}, {kIram, chip.iram_size}}) {
    Write(dpu, memory, 0, Noise(size, 1, memory));
    Expect(Read(dpu, memory, 0, size) == Noise(size, 1, memory), "other bytes came back");
  }
}

// Uneven, unaligned blocks for some DPUs. The others, which share their rows, keep their bytes.
void Blocks() {
  constexpr size_t kSize = 64;
  const Set set = OpenAll();
  Bytes wanted = Noise(kSize * Count(set), 1);
  Write(set, kMram, 8, wanted);
  std::mt19937_64 random(2);
  for (int round = 0; round < 3; ++round) {
    Bytes host = Noise(wanted.size(), random());
    std::vector<devgate_upmem_block> blocks;
    for (size_t dpu = 0; dpu < Count(set); ++dpu) {
      const size_t total = random() % 3 * 24;
      if (total == 0) continue;
      const size_t head = random() % total;
      const size_t start = dpu * kSize;
      blocks.push_back({dpu, &host[start + kSize - 1 - head], head});
      blocks.push_back({dpu, &host[start + 1], total - head});
      std::memcpy(&wanted[start], &host[start + kSize - 1 - head], head);
      std::memcpy(&wanted[start + head], &host[start + 1], total - head);
    }
    Must(devgate_upmem_set_write_blocks(set.get(), 8, blocks.data(), blocks.size()));
    Expect(Read(set, kMram, 8, kSize) == wanted, "MRAM holds other bytes");

    const Bytes sent = host;
    for (const devgate_upmem_block& block : blocks) std::memset(block.data, 0, block.size);
    Must(devgate_upmem_set_read_blocks(set.get(), 8, blocks.data(), blocks.size()));
    Expect(host == sent, "the blocks got other bytes");
  }
}

// The test counts its two transfers: through the staging area, each would take five.
void DmaBuffers() {
  constexpr size_t kSize = 64 << 10;
  const Set set = OpenAll();
  const auto buffer = Allocate(set, kSize * kDpus);
  void* data = devgate_memory_data(buffer.get());
  const Bytes bytes = Noise(kSize * kDpus, 1);
  std::memcpy(data, bytes.data(), bytes.size());
  Must(devgate_upmem_set_write(set.get(), kMram, 0, Spread(data, kSize).data(), kSize));

  Bytes own(kSize);
  std::vector<void*> to = Spread(data, kSize);
  to[0] = own.data();
  std::memset(data, 0, bytes.size());
  Must(devgate_upmem_set_read(set.get(), kMram, 0, to.data(), kSize));
  std::memcpy(data, own.data(), kSize);
  Expect(std::memcmp(data, bytes.data(), bytes.size()) == 0, "other bytes came back");
}

void Programs() {
  const Set set = OpenAll();
  const uint32_t last_thread = devgate_upmem_set_chip(set.get())->threads - 1;
  Write(set, kMram, 0, Noise(8 * Count(set), 1));
  Boot(set, 1, 0);
  ExpectStates(set, {});

  Boot(Dpu(set, 2), kEndlessProgram, 0);
  Boot(Dpu(set, 20), kBreakpointProgram, 3);
  Boot(Dpu(set, 28), kDmaFaultProgram, last_thread);
  Boot(Dpu(set, Count(set) - 1), kMemoryFaultProgram, 9);
  ExpectStates(Dpu(set, 28), {{0, {DEVGATE_UPMEM_DMA_FAULT, last_thread}}});
  for (int polls = 0; polls < 2; ++polls) {
    ExpectStates(set, {{2, {DEVGATE_UPMEM_RUNNING, 0}},
                       {20, {DEVGATE_UPMEM_BREAKPOINT_FAULT, 3}},
                       {28, {DEVGATE_UPMEM_DMA_FAULT, last_thread}},
                       {Count(set) - 1, {DEVGATE_UPMEM_MEMORY_FAULT, 9}}});
  }
  const uint64_t word = 0;
  ExpectFailure(devgate_upmem_set_broadcast(Dpu(set, 10).get(), kMram, 0, &word, 8), EBUSY,
                "client.dpu-busy");
  ExpectFailure(devgate_upmem_set_boot(Dpu(set, 20).get(), 0), EBUSY, "client.dpu-busy");
  Write(Dpu(set, 3), kMram, 8, Noise(8, 2));  // in the running DPU's row

  Must(devgate_upmem_set_stop(set.get()));
  ExpectStates(set, {});
  Expect(Read(set, kMram, 0, 8) == Noise(8 * Count(set), 1), "MRAM has changed");
}

devgate_upmem_command ToAll(uint64_t word) {
  devgate_upmem_command command{};
  std::ranges::fill(command.words, word);
  return command;
}

void RawCommands() {
  const Set rank = Part(devgate_upmem_set_rank, OpenAll(), 0);
  // Member 5 of each interface gets DEADBEEF in WRAM word 0x1234, and is asked for it.
  const std::array commands{ToAll(0x1100'0000'0000'0002), ToAll(0x3300'0000'02FF'050A),
                            ToAll(0x1100'9945'1004'03FF), ToAll(0x33E0'7E00'DEAD'BEEF),
                            ToAll(0x1100'0000'0002'003F), ToAll(0x3399'4410'0463'700D)};
  std::array<devgate_upmem_command, commands.size()> results{};
  Must(devgate_upmem_set_send(rank.get(), commands.data(), commands.size(), results.data()));
  Expect(static_cast<uint32_t>(results.back().words[7]) == 0xDEAD'BEEF, "another result came");
  Expect(Read(Dpu(rank, 41), kWram, size_t{0x1234} * 4, 4) == Bytes{0xEF, 0xBE, 0xAD, 0xDE},
         "WRAM holds other bytes");

  const devgate_upmem_command cooler = ToAll(0x01FF'0000'00FF'0003);
  const Owned<devgate_status> refusal(devgate_upmem_set_send(rank.get(), &cooler, 1, nullptr),
                                      devgate_status_destroy);
  Expect(std::string_view(devgate_status_rule(refusal.get())) == "thermal", "not refused");
  Write(rank, kMram, 0, Noise(8 * kDpus, 1));
  Expect(Read(rank, kMram, 0, 8) == Noise(8 * kDpus, 1), "other bytes came back");
}

void BadArguments() {
  const Set set = OpenAll();
  const devgate_upmem_chip& chip = *devgate_upmem_set_chip(set.get());
  const auto bad = [](devgate_status* status) {
    ExpectFailure(status, EINVAL, "client.bad-argument");
  };
  const auto outside = [](devgate_status* status) {
    ExpectFailure(status, ERANGE, "client.out-of-range");
  };
  uint64_t ones = UINT64_MAX;
  const auto broadcast = [&](int memory, uint64_t offset, size_t size) {
    return devgate_upmem_set_broadcast(set.get(), memory, offset, &ones, size);
  };
  outside(broadcast(kMram, chip.mram_size, 8));
  outside(broadcast(kMram, uint64_t{1} << 32, 8));
  outside(broadcast(kMram, UINT64_MAX - 7, 8));
  outside(broadcast(kWram, chip.wram_size - 4, 8));
  outside(broadcast(kIram, chip.iram_size, 8));
  bad(broadcast(kMram, 4, 8));
  bad(broadcast(kMram, 0, 4));
  bad(broadcast(kWram, 2, 4));
  bad(broadcast(kIram, 0, 8));
  bad(broadcast(-1, 0, 8));
  bad(devgate_upmem_set_read(set.get(), kMram, 0, nullptr, 8));
  const std::array<devgate_upmem_block, 2> blocks{{{0, &ones, 8}, {Count(set), &ones, 8}}};
  outside(devgate_upmem_set_write_blocks(set.get(), 0, blocks.data(), blocks.size()));
  Expect(Read(set, kMram, 0, 8) == Bytes(8 * Count(set)), "a refused transfer moved bytes");

  outside(devgate_upmem_set_boot(set.get(), chip.threads));
  bad(devgate_upmem_set_send(Dpu(set, 0).get(), nullptr, 0, nullptr));
  devgate_upmem_set* made = nullptr;
  outside(devgate_upmem_set_dpu(set.get(), Count(set), &made));
  outside(devgate_upmem_set_rank(Dpu(set, 0).get(), 0, &made));
  const char* node = "/dev/dpu_rank9";
  ExpectFailure(devgate_upmem_set_open(Connect().get(), &node, 1, &made), ENODEV,
                "client.bad-argument");
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"memories", Memories},
                      {"every-address", EveryAddress},
                      {"blocks", Blocks},
                      {"dma-buffers", DmaBuffers},
                      {"programs", Programs},
                      {"raw-commands", RawCommands},
                      {"bad-arguments", BadArguments}});
}
