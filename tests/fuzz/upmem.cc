// Sequences of command words and transfers to a UPMEM rank.
#include "tests/fuzz/arguments.h"
#include "tests/unit/drivers/upmem/rig.h"

namespace devgate::drivers::upmem::test {
namespace {

Words any_words(Input& input) {
  const uint64_t small = input.take();
  const uint64_t index = input.take<uint16_t>();
  const auto value = input.take<uint32_t>();
  const std::array choices{
      Words{kReset, kOrder},
      select_all(),
      select_dpu(small),
      select_group(small),
      join_group(small),
      boot(small),
      switch_mux(small),
      Words{kDmaControl, dma_frame(small, index & 0xFF), kFlush},
      write_wram(index, value),
      read_wram(index),
      write_iram(index, value),
      read_iram(index, small),
      Words{kPlain, 0x3300'0000'0000'0000U | value},
      Words{kInjecting, 0x3300'0000'0000'0000U | value | index << 32 | small << 48},
      Words{value | index << 32 | small << 56}};
  Words words = input.one_of(choices);
  for (uint64_t& word : words) word = input.near(word);
  return words;
}

void step_rank(RankTenant& tenant, const policy::Policy& policy, Input& input) {
  std::array<uint64_t, 64> memory{};
  switch (input.below(8)) {
    case 0: {
      const uint32_t request =
          input.flag() ? DPU_RANK_IOCTL_WRITE_TO_RANK : DPU_RANK_IOCTL_READ_FROM_RANK;
      const uint64_t slots = input.near(input.flag() ? ~uint64_t{0} : 1);
      const uint64_t offset = input.near(input.flag() ? 0 : (64 << 20) - 64);
      std::ignore =
          tenant.transfer(request, slots, offset, std::span(memory).first(input.below(64)));
      return;
    }
    case 1: {
      Arguments arguments;
      arguments.remember(address_of(memory.data()));
      const policy::Ioctl& ioctl = any_ioctl(policy, input);
      std::ignore = tenant.call(ioctl.request, arguments.make(policy, ioctl, input), memory);
      return;
    }
    case 2:
      if (input.below(4) == 0) tenant.reopen();
      return;
    default: {
      const Words words = any_words(input);
      std::ignore = tenant.send(words, input.near(0xFF));
    }
  }
}

void send_to_driver(ModelRank& rank, Input& input) {
  const auto file = rank.backend->open("/dev/dpu_rank0", kReadWrite).value();
  while (!input.empty()) {
    for (const uint64_t word : any_words(input)) {
      Commands commands{word};
      std::ignore = file->ioctl(DPU_RANK_IOCTL_COMMIT_COMMANDS, address_of(&commands));
    }
  }
}

TEST_CASE("upmem") {
  const Loaded any_chip(upmem_sources(""), "upmem-v1a");
  fuzz([&](Input& input) {
    ModelRank rank{input.flag()};
    if (is_ungated()) {
      send_to_driver(rank, input);
    } else {
      RankTenant tenant(rank);
      if (input.flag()) tenant.start();
      while (!input.empty()) step_rank(tenant, any_chip.policy(), input);
    }
    REQUIRE(rank.journal().last_harm == model::Harm::kNone);
  });
}

}  // namespace
}  // namespace devgate::drivers::upmem::test
