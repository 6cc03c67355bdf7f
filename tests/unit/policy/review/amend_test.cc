#include "drivers/review.h"
#include "tests/unit/support/random_policy.h"

namespace devgate::test {
namespace {

using review::Attempt;

TEST_CASE("Explain: its change allows the request and takes nothing away", "[review]") {
  const std::vector<Attempt> attempts = every_attempt(Loaded(toy_sources({})));
  const auto first_access = static_cast<uint64_t>(
      std::ranges::find(attempts, Attempt::Kind::kTransfer, &Attempt::kind) - attempts.begin());
  int amended = 0;
  check_property(300, [&] {
    const policy::Sources base = toy_sources(with_random_rules({}, 8));
    const Attempt& wanted = attempts[pick(pick(0, 2) * first_access, attempts.size())];
    const Loaded first(base);
    auto current = std::make_unique<Loaded>(base);
    review::Draft draft;
    for (int step = 0; !decide(current->policy(), wanted); ++step) {
      RC_ASSERT(step < 12);
      const Refusal refusal = decide(current->policy(), wanted).error();
      // No bounds can hold a span that wraps.
      if (!review::amend(current->policy(), wanted, refusal, draft)) {
        RC_ASSERT(refusal.detail.find("ffffffffffffffff") != std::string::npos);
        return;
      }
      policy::Sources changed = base;
      changed.policies.push_back(draft.source());
      current = std::make_unique<Loaded>(changed);
      amended += step == 0 ? 1 : 0;
    }
    for (const Attempt& other : attempts) {
      if (decide(first.policy(), other)) RC_ASSERT(decide(current->policy(), other).has_value());
    }
  });
  CHECK(amended > 150);
}

std::string change_for(const std::string& profile, const std::string& rule,
                       const std::string& detail) {
  const Loaded loaded(shipped(), profile);
  review::Draft draft;
  if (!review::amend(loaded.policy(), {}, {{rule}, detail}, draft)) return "none";
  policy::Sources sources = shipped();
  sources.policies.push_back(draft.source());
  const Loaded changed(sources, profile);
  REQUIRE(drivers::make_guard(changed.policy()).has_value());
  std::string opened;
  for (const review::Widening& widening :
       review::widenings_between(loaded.policy(), changed.policy()))
    opened += widening.what + ": " + widening.example;
  return opened;
}

TEST_CASE("Explain: a change to a guard rule or quota opens just what was refused", "[review]") {
  CHECK(change_for("wormhole", "messages", "message=0xaa52") ==
        "more messages to the firmware: the message 0x52");
  CHECK(change_for("wormhole", "guard.no-target",
                   "tile=(2,1) kind=tensix address=0xffb12000 length=0x4 write") ==
        "more NoC writes of tensix tiles: write tile=(2,1) kind=tensix address=0xffb12000 "
        "length=0x4");
  CHECK(change_for("wormhole", "no-device-code", "").starts_with("running code on the card"));
  CHECK(change_for("wormhole", "quota.dma-buffers", "wanted=1 used=64 limit=64 buffers")
            .starts_with("dma_buffers above 64, up to 65"));
  CHECK(change_for("wormhole", "quota.dma-buffers", "wanted=1073741824 used=0 limit=1 bytes")
            .starts_with("dma_buffer_bytes above 512 MiB, up to 1 GiB"));
  CHECK(change_for("upmem-v1a", "thermal", "value=0x6") ==
        "more values of thermal_threshold: a command with the operand 0x6");
  CHECK(change_for("upmem-v1a", "dram-timing", "value=0x7 register=C1") ==
        "more values of DMA register C1: a command with the operand 0x7");
  CHECK(change_for("upmem-v1a", "carousel", "value=0x9") == "none");
  CHECK(change_for("wormhole", "guard.window", "id=3") == "none");
}

}  // namespace
}  // namespace devgate::test
