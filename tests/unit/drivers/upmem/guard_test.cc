#include <cstdlib>
#include <random>

#include "drivers/upmem/model/programs.h"
#include "tests/unit/drivers/upmem/rig.h"

namespace devgate::drivers::upmem::test {
namespace {

constexpr uint64_t kEverySlot = ~uint64_t{0};
constexpr uint64_t kMramEnd = 64 << 20;

std::string guard_rule(const std::string& id, const std::string& keys) {
  return fmt::format("[upmem.guard.{}]\nreason = \"A test's.\"\n{}\n", id, keys);
}

// The bits that are set in any DPU's WRAM, IRAM or running mask, or at either end of its MRAM.
uint64_t what_is_left(ModelRank& rank) {
  RankTenant tenant(rank);
  tenant.start();
  must(tenant.send(switch_mux(0)));
  uint64_t bits = 0;
  const auto look = [&](const Words& words) {
    must(tenant.send(words));
    for (const uint64_t result : tenant.results()) bits |= low_word(result);
  };
  look({kPlain, 0x3300'0000'0000'0284});
  // With all selected, a model's chip gives the bits of all its DPUs.
  for (uint64_t index = 0; index < rank.wram_words; ++index) look(read_wram(index));
  for (uint64_t index = 0; index < rank.iram_instructions; ++index) look(read_iram(index));
  for (size_t slot = 0; slot < kSlots; ++slot) {
    bits |= tenant.read(slot, 0).value() | tenant.read(slot, kMramEnd - 8).value();
  }
  return bits;
}

TEST_CASE("UPMEM guard: each bound holds at its edge", "[upmem]") {
  ModelRank rank{GENERATE(true, false)};
  RankTenant tenant(rank);
  tenant.start();
  const std::vector<std::pair<Words, Words>> edges{
      {select_dpu(7), select_dpu(8)},
      {select_all(), select_dpu(0xFF)},
      {join_group(7), join_group(8)},
      {select_group(7), select_group(8)},
      {boot(rank.run_bits - 1), boot(rank.run_bits)},
      {write_wram(rank.wram_words - 1, 1), write_wram(rank.wram_words, 1)},
      {read_wram(rank.wram_words - 1), read_wram(rank.wram_words)},
      {write_iram(rank.iram_instructions - 1, 1), write_iram(rank.iram_instructions, 1)},
      {read_iram(rank.iram_instructions - 1, 5), read_iram(rank.iram_instructions)}};
  for (const auto& [last, past] : edges) {
    CAPTURE(last, past);
    CHECK(verdict(tenant.send(last)) == "ok");
    CHECK(verdict(tenant.send(past)) == "guard.range EINVAL");
  }
  SliceInfo slices{};
  slices[7].slice_target = {3, 7};
  CHECK(verdict(tenant.call(DPU_RANK_IOCTL_SLICE_INFO, slices)) == "ok");
  for (const dpu_slice_target target : {dpu_slice_target{4, 0}, dpu_slice_target{1, 8}}) {
    slices[7].slice_target = target;
    CHECK(verdict(tenant.call(DPU_RANK_IOCTL_SLICE_INFO, slices)) == "guard.range EINVAL");
  }
  CHECK(rank.journal().harm_count == 0);
}

TEST_CASE("UPMEM guard: what it refuses would harm the model", "[upmem]") {
  const auto [words, rule] = GENERATE(table<Words, std::string>({
      {{0x01FF'0000'0000'FF04}, "clock"},
      {{0x01FF'0000'0000'FF18}, "guard.command"},
      {{0x01FF'0000'00FF'0003}, "thermal"},
      {{0x0100'1B1B'E4E4'0000}, "bit-order"},
      {{0x01FF'0000'00FF'FF01}, "carousel"},
      {{kAddressing, 0x3300'0000'02FF'0005}, "carousel"},
      {{0x1100'0002'FF00'00BF, 0x33A4'0000'0000'0005}, "pc-mode"},
      {{0x1100'0000'0000'000A, 0x3300'02FF'0091'0090}, "repair"},
      {{kDmaControl, 0x33A7'4060'6161'6160}, "repair"},
      {{kDmaControl, dma_frame(0xE0, 1)}, "dram-timing"},
      {{kDmaControl, dma_frame(0xFC, 0x3E)}, "dram-refresh"},
      {{kDmaControl, dma_frame(0x83, 0)}, "mram-mux"},
      {{kDmaControl, dma_frame(0x55, 0)}, "guard.no-value"},
      {{kAddressing, 0x3300'0000'0002'FF08}, "guard.command"},  // another structure's frame
      {{kInjecting, 0x3398'2000'00E3'7F00}, "guard.command"},   // another instruction
      {read_iram(0, 6), "guard.command"},
      {{0xFF80'0000'0000'0001}, "guard.microcontroller"},
  }));
  CAPTURE(words);
  ModelRank rank{true};
  {
    RankTenant tenant(rank);
    tenant.start();
    CHECK(verdict(tenant.send(words)) == rule + " EPERM");
    CHECK(rank.journal().harm_count == 0);
  }
  const auto unguarded = rank.backend->open("", kReadWrite).value();
  for (const uint64_t word : words) {
    const Commands commands{word};
    REQUIRE(unguarded->ioctl(DPU_RANK_IOCTL_COMMIT_COMMANDS, address_of(&commands)));
  }
  CHECK(rank.journal().harm_count > 0);
}

TEST_CASE("UPMEM guard: no word is taken on a state that is unknown", "[upmem]") {
  ModelRank rank{true};
  RankTenant tenant(rank);
  const auto missing = [&](const Words& words) {
    const std::string detail = detail_of(tenant.send(words));
    return detail.substr(
        std::min(detail.size(), std::string_view("ci=0 word=0x0123456789abcdef ").size()));
  };
  for (int opens = 0; opens < 2; ++opens) {
    CHECK(missing({kPlain}) == "no soft reset");
    CHECK(missing({kReset, kPlain}) == "no bit order");
    CHECK(missing({0x0100'0000'0000'0000, kPlain}) == "no bit order");
    CHECK(missing({kOrder, select_all()[1]}) == "no structure");
    CHECK(missing(boot(0)) == "no target");
    CHECK(missing(select_group(0)) == "a DPU has no group");
    tenant.reopen();
  }
  CHECK(missing({kReset, kOrder, kInjecting, kReset, kOrder, boot(0)[1]}) == "no structure");
  CHECK(verdict(tenant.send({kPlain, kReset, kOrder, select_all()[1]})) == "ok");
}

TEST_CASE("UPMEM guard: MRAM keeps its bounds without the policy's", "[upmem]") {
  ModelRank rank{true};
  RankTenant tenant(rank, "[upmem]\nremove = ['mram-window', 'mram-offset', 'mram-size']");
  CHECK(verdict(tenant.read(0, kMramEnd - 8)) == "ok");
  for (const uint64_t offset : {kMramEnd, uint64_t{4}}) {
    CHECK(verdict(tenant.read(0, offset)) == "guard.range EINVAL");
    CHECK(verdict(tenant.write(kEverySlot, offset, 1)) == "guard.range EINVAL");
  }
}

TEST_CASE("UPMEM guard: no policy may clock a rank faster than it reports", "[upmem]") {
  policy::Sources sources = upmem_sources("");
  sources.profiles.push_back(
      {"slow.toml",
       "version = 1\nname = 'slow'\nextends = 'upmem-v1a'\nmatch.attributes.clock_division = '3'"});
  const Loaded loaded(sources, "slow");
  const auto guard = drivers::make_guard(loaded.policy());
  REQUIRE_FALSE(guard.has_value());
  CHECK(guard.error().message ==
        "slow: rule 'clock' allows clock_division 2, but these ranks need at least 3");
}

TEST_CASE("UPMEM guard: one bad word of eight sends none", "[upmem]") {
  ModelRank rank{true};
  RankTenant tenant(rank);
  tenant.start();
  const uint64_t commits = rank.journal().commits;
  Commands words;
  words.fill(kAddressing);
  words[7] = 0x7777'7777'7777'7777;
  CHECK(verdict(tenant.call(DPU_RANK_IOCTL_COMMIT_COMMANDS, words)) == "guard.command EPERM");
  CHECK(rank.journal().commits == commits);
  CHECK(verdict(tenant.send({select_all()[1]})) == "ok");  // still under the old structure
}

TEST_CASE("UPMEM guard: a missed word may be repeated and is not believed till then", "[upmem]") {
  ModelRank rank{true};
  RankTenant tenant(rank);
  tenant.start();
  model::ignore_words(*rank.backend, 2, 1);
  const Words words = write_wram(5, 0xFEED);
  CHECK(verdict(tenant.send(words)) == "guard.unacknowledged EIO");
  CHECK(verdict(tenant.send(words)) == "ok");
  CHECK(verdict(tenant.send(read_wram(5))) == "ok");
  CHECK(low_word(tenant.results()[2]) == 0xFEED);
  CHECK(rank.journal().harm_count == 0);
}

TEST_CASE("UPMEM guard: a silent interface gives errors and fails its hand-over", "[upmem]") {
  ModelRank rank{true};
  {
    RankTenant tenant(rank);
    tenant.start();
    model::ignore_words(*rank.backend, 3, ~uint64_t{0});
    CHECK(verdict(tenant.send({kInjecting, kInjecting, kInjecting})) == "ok");
    CHECK(verdict(tenant.send({boot(0)[1]})) == "guard.unacknowledged EIO");
    CHECK(verdict(tenant.send({boot(0)[1]}, 0xF7)) == "ok");
  }
  CHECK_THAT(rank.hand_over(), Catch::Contains("control interface 3 did not acknowledge"));
}

TEST_CASE("UPMEM guard: a write cannot reach a closed DPU through its row", "[upmem]") {
  ModelRank rank{true};
  // DPU 2 of control interface 1, which is slot 17.
  RankTenant tenant(
      rank,
      guard_rule("spare",
                 "check = 'memory'\nmemory = 'mram'\nwrite = '0xFFFFFFFFFFFFFBFF'\nread = 0xFFFF"));
  const uint64_t neighbour = uint64_t{1} << 16;
  tenant.start();
  must(tenant.send(switch_mux(0)));
  CHECK(detail_of(tenant.write(uint64_t{1} << 17, 0, 1)) == "dpus=0x400");
  CHECK(detail_of(tenant.write(neighbour, 0, 1)) == "dpus=0x400");
  CHECK(verdict(tenant.write(1, 0, 1)) == "ok");  // another row
  CHECK(verdict(tenant.read(2, 0)) == "spare EPERM");

  for (const uint64_t dpu : {2U, 3U}) {
    CHECK(verdict(tenant.write(neighbour, 0, 1)) == "spare EPERM");
    must(tenant.send(select_dpu(dpu), 2));
    must(tenant.send(switch_mux(1), 2));
  }
  CHECK(verdict(tenant.write(neighbour, 0, 7)) == "ok");
  CHECK(tenant.read(16, 0).value() == 7);
  tenant.start();
  CHECK(verdict(tenant.write(neighbour, 0, 1)) == "spare EPERM");  // a reset may move the mux
  CHECK(rank.journal().harm_count == 0);
}

TEST_CASE("UPMEM guard: an unshielded null slot gets zeros and not the kernel's bytes", "[upmem]") {
  ModelRank rank{true};
  RankTenant tenant(rank);
  tenant.start();
  must(tenant.send(switch_mux(0)));
  must(tenant.write(kEverySlot, 0, 5));
  must(tenant.write(1, 0, 6));
  CHECK(tenant.read(0, 0).value() == 6);
  CHECK(tenant.read(1, 0).value() == 0);
  CHECK(tenant.read(8, 0).value() == 5);
  CHECK(rank.journal().harm_count == 0);
}

TEST_CASE("UPMEM guard: the driver gets an aligned copy of a buffer that is not", "[upmem]") {
  ModelRank rank{true};
  RankTenant tenant(rank);
  tenant.start();
  must(tenant.send(switch_mux(0)));
  std::array<uint64_t, 2> memory{0x2222'2222'1111'1111, 0x4444'4444'3333'3333};
  dpu_transfer_mram matrix{.offset_in_mram = 8, .size = 8};
  matrix.ptr.fill(address_of(memory.data()) + 4);
  CHECK(verdict(tenant.call(DPU_RANK_IOCTL_WRITE_TO_RANK, matrix, memory)) == "ok");
  CHECK(tenant.read(63, 8).value() == 0x3333'3333'2222'2222);
  CHECK(rank.journal().harm_count == 0);
}

TEST_CASE("UPMEM guard: a policy narrows threads and targets and memories", "[upmem]") {
  ModelRank rank{true};
  RankTenant tenant(rank,
                    guard_rule("few", "check = 'threads'\nthreads = 2\nnotify_bits = 1") +
                        guard_rule("singly", "check = 'targets'\ntargets = ['dpu']") +
                        guard_rule("low", "check = 'memory'\nmemory = 'wram'\nwithin = [4, 8]") +
                        guard_rule("fixed", "check = 'memory'\nmemory = 'iram'\nwrite = 0x0100"));
  must(tenant.send({kReset, kOrder}));
  CHECK(verdict(tenant.send(select_all())) == "singly EPERM");
  must(tenant.send(select_dpu(0)));
  for (const uint64_t bit : {1U, 24U}) {
    CHECK(verdict(tenant.send(boot(bit))) == "ok");
    CHECK(verdict(tenant.send(boot(bit + 1))) == "few EPERM");
  }
  for (const uint64_t index : {4U, 7U}) CHECK(verdict(tenant.send(write_wram(index, 1))) == "ok");
  for (const uint64_t index : {3U, 8U})
    CHECK(verdict(tenant.send(read_wram(index))) == "low EPERM");
  CHECK(verdict(tenant.send(write_iram(0, 1), 2)) == "ok");
  CHECK(verdict(tenant.send(write_iram(0, 1), 1)) == "fixed EPERM");
  CHECK(verdict(tenant.send(read_iram(0), 1)) == "ok");
}

TEST_CASE("UPMEM guard: a faulty rule is reported with its place", "[upmem]") {
  const auto [id, keys, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"clock", "check = 'values'\nsettings.clock_division = [5]", "expected 8, 4, 3 or 2"},
      {"pc-mode", "check = 'values'\nsettings.pc_mode = [5]", "limit of 4"},
      {"thermal", "check = 'values'\nsettings.thermal_threshold = [8]", "limit of 7"},
      {"thermal", "check = 'values'\nsettings.thermal_threshold = []", "the list is empty"},
      {"x", "check = 'values'\nsettings.clock = [2]", "unknown setting 'clock'"},
      {"x", "check = 'values'\ndma_registers.E0 = [1]", "rule 'dram-timing' has values"},
      {"x", "check = 'values'\ndma_registers.e0 = [1]", "rule 'dram-timing' has values"},
      {"x", "check = 'values'\ndma_registers.G0 = [1]", "two hexadecimal digits"},
      {"x", "check = 'memory'\nmemory = 'iram'\nwithin = [0, 4097]", "up to 4096"},
      {"x", "check = 'threads'\nthreads = 25", "limit of 24"},
  }));
  const Loaded loaded(upmem_sources(guard_rule(id, keys)), "upmem-v1a");
  const auto guard = drivers::make_guard(loaded.policy());
  REQUIRE_FALSE(guard.has_value());
  CHECK_THAT(guard.error().message, Catch::StartsWith("site.toml:") && Catch::Contains(cause));
}

TEST_CASE("UPMEM guard: debug mode stays off whatever a policy says", "[upmem]") {
  ModelRank rank{true};
  RankTenant tenant(rank,
                    "[upmem]\nremove = ['debug-mode']\n[upmem.allow.debug]\nreason = 'x'\nioctls = "
                    "['DPU_RANK_IOCTL_DEBUG_MODE']");
  CHECK(verdict(tenant.debug_mode(1)) == "guard.debug-mode EPERM");
}

// Mostly valid traffic, so that it gets deep into the guard's states, with bits flipped and words
// lost.
class Mischief {
 public:
  Mischief(ModelRank& rank, uint64_t seed) : rank_(rank), tenant_(rank), random_(seed) {}

  void step() {
    const uint64_t cis = below(3) == 0 ? below(256) : 0xFF;
    const uint64_t choice = below(100);
    if (choice == 0) reopen();
    if (choice < 4) model::ignore_words(*rank_.backend, below(kCis), 1 + below(2));
    if (choice >= 85) {
      const uint64_t offset = below(2) == 0 ? below(3) * 4 : kMramEnd - (below(3) * 8);
      note(tenant_.write(random_() & random_() & random_(), offset, random_()));
      return;
    }
    for (uint64_t word : script()) {
      while (below(12) == 0) word ^= uint64_t{1} << below(64);
      for (uint64_t repeats = below(2); repeats < 2; ++repeats) note(tenant_.send({word}, cis));
    }
  }

  // The model's driver does not wait for the words that it sends at a close, so none may be lost.
  void reopen() {
    for (size_t ci = 0; ci < kCis; ++ci) model::ignore_words(*rank_.backend, ci, 0);
    tenant_.reopen();
  }

  std::map<std::string, uint64_t> verdicts;

 private:
  uint64_t below(uint64_t limit) { return random_() % limit; }
  uint64_t near_the_end(uint64_t size) { return below(2) == 0 ? below(size) : size - 2 + below(4); }
  void note(const Checked<>& outcome) { ++verdicts[verdict(outcome)]; }

  Words script() {
    const std::vector<Words> scripts{
        {kReset, kOrder, kPlain, select_all()[1]},
        select_all(),
        select_all(),
        select_dpu(below(9)),
        select_group(below(3)),
        join_group(below(3)),
        switch_mux(0),
        switch_mux(1),
        {kDmaControl, dma_frame(0x80 + below(5), below(2))},
        {kDmaControl, dma_frame(below(256), below(8))},
        boot(below(rank_.run_bits + 2)),
        write_wram(near_the_end(rank_.wram_words), low_word(random_())),
        read_wram(near_the_end(rank_.wram_words)),
        write_iram(near_the_end(rank_.iram_instructions), random_() >> 16),
        write_iram(0, model::kEndlessProgram + below(4)),
        read_iram(near_the_end(rank_.iram_instructions), below(7)),
        {kPlain, 0x3300'0000'0002'FF00 | below(256)},
        {kPlain, 0x3300'0000'0000'0200 | below(256)},
        {0x1100'0000'0000'000A, 0x3300'02FF'FF91'FF90},
        {kDmaControl, 0x33A7'4060'6F6F'6160},
        {0x01FF'0000'00FF'0007, 0x01FF'0000'FF00'0006},
        {random_()}};
    return scripts[below(scripts.size())];
  }

  ModelRank& rank_;
  RankTenant tenant_;
  std::mt19937_64 random_;
};

TEST_CASE("UPMEM guard: nothing that it accepts does harm or is left for the next tenant",
          "[upmem]") {
  ModelRank rank{GENERATE(true, false)};
  const char* asked = std::getenv("DEVGATE_PROPERTY_ROUNDS");
  const uint64_t rounds = asked == nullptr ? 6000 : std::stoull(asked);
  {
    Mischief mischief(rank, rank.run_bits);
    for (uint64_t round = 0; round < rounds; ++round) {
      mischief.step();
      if (rank.journal().harm_count > 0)
        FAIL("round " << round << ": harm " << int(rank.journal().last_harm));
    }
    CHECK(mischief.verdicts["ok"] > rounds);
    for (const char* refusal : {"guard.command EPERM", "guard.range EINVAL", "guard.order EPERM",
                                "guard.unacknowledged EIO", "mram-window EINVAL"}) {
      CHECK(mischief.verdicts[refusal] > 0);
    }
    mischief.reopen();
  }
  REQUIRE(rank.journal().mram_chunks > 0);
  CHECK(rank.hand_over() == "ok");
  CHECK(what_is_left(rank) == 0);
  CHECK(rank.journal().mram_chunks == 0);
  CHECK(rank.journal().harm_count == 0);
}

TEST_CASE("UPMEM hand-over: it stops a program and clears the ends of each memory", "[upmem]") {
  ModelRank rank{false};
  const uint64_t program = GENERATE(model::kEndlessProgram, model::kDmaFaultProgram);
  {
    RankTenant tenant(rank);
    tenant.start();
    must(tenant.send(switch_mux(0)));
    must(tenant.write(kEverySlot, 0, 0x100));
    must(tenant.write(kEverySlot, kMramEnd - 8, 0x200));
    for (const Words& words :
         {select_dpu(5), write_wram(0, 0x400), write_wram(rank.wram_words - 1, 0x800),
          write_iram(rank.iram_instructions - 1, 0x80), write_iram(0, program), boot(15),
          switch_mux(1)}) {
      must(tenant.send(words));
    }
  }
  if (program == model::kEndlessProgram) CHECK(what_is_left(rank) == 0xFA1);
  CHECK(rank.hand_over() == "ok");
  CHECK(what_is_left(rank) == 0);
  CHECK(rank.journal().harm_count == 0);
}

TEST_CASE("UPMEM hand-over: it fails if the MRAM takes no writes", "[upmem]") {
  struct Deaf final : drivers::DriverFile {
    std::unique_ptr<drivers::DriverFile> file;
    SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
      return request == DPU_RANK_IOCTL_WRITE_TO_RANK ? 0 : file->ioctl(request, argument);
    }
    SysResult<std::vector<drivers::Pages>> pages(Extent /*offsets*/, Access /*access*/) override {
      return fail(EINVAL);
    }
  };
  struct DeafRank final : drivers::Backend {
    std::unique_ptr<drivers::Backend> rank;
    SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& node,
                                                         Access access) override {
      auto deaf = std::make_unique<Deaf>();
      deaf->file = TRY(rank->open(node, access));
      return deaf;
    }
  };
  ModelRank rank{true};
  auto deaf = std::make_unique<DeafRank>();
  deaf->rank = std::move(rank.backend);
  rank.backend = std::move(deaf);
  CHECK(rank.hand_over() == "a DPU's MRAM did not take a write at 0x0");
}

TEST_CASE("UPMEM hand-over: it needs the policy's values", "[upmem]") {
  CHECK_THAT(ModelRank{true}.hand_over("[upmem]\nremove = ['clock']"),
             Catch::Contains("no value for clock_division"));
}

}  // namespace
}  // namespace devgate::drivers::upmem::test
