#include "drivers/review.h"
#include "drivers/tenstorrent/guard/targets.h"
#include "drivers/upmem/guard/rule_checker.h"
#include "tests/unit/support/random_policy.h"

namespace devgate::test {
namespace {

std::vector<review::Widening> widenings(const std::string& profile, const std::string& before,
                                        const std::string& after) {
  const Loaded old(shipped(before), profile);
  const Loaded now(shipped(after), profile);
  REQUIRE(drivers::make_guard(old.policy()).has_value());
  REQUIRE(drivers::make_guard(now.policy()).has_value());
  std::vector<review::Widening> all = review::widenings_between(old.policy(), now.policy());
  for (review::Widening& widening : all) widening.was_refused_by = {};
  return all;
}

// A few guard rules alone, since compiling every shipped file is slow.
policy::Sources only_guard_rules(const std::string& profile, const std::string& rules) {
  return {
      {{"p", fmt::format("version = 1\nname = 'p'\nsummary = 's'\nguard = '{}'\n"
                         "node.n = {{ path = '/dev/n', descriptor = 'd' }}\ndescriptor.d = {{}}",
                         profile)}},
      {{"rules", "version = 1\n[p]\n" + rules}}};
}

TEST_CASE("Diff: removing any shipped guard rule is seen in one direction or the other",
          "[review]") {
  const auto catalog = load(shipped());
  int rules = 0;
  for (const char* name : {"wormhole", "blackhole", "upmem-v1b", "amdgpu"}) {
    const policy::Policy& whole = *catalog->find(name);
    for (size_t index = 0; index < whole.guard_rules.size(); ++index, ++rules) {
      policy::Policy without = whole;
      without.guard_rules.erase(
          std::next(without.guard_rules.begin(), static_cast<ptrdiff_t>(index)));
      const policy::GuardRule& rule = whole.guard_rules[index];
      // Such a denial only holds against what an operator may add.
      if (const Value* access = rule.table->find("access");
          access != nullptr && access->text() == "none")
        continue;
      INFO(name << " " << rule.rule.id);
      CHECK(review::widenings_between(whole, without).empty() !=
            review::widenings_between(without, whole).empty());
    }
  }
  CHECK(rules > 40);
}

TEST_CASE("Diff: it reports whatever more the NoC guard lets through", "[review]") {
  using namespace drivers::tenstorrent::guard;
  constexpr uint64_t kWords = 6;
  const auto random_targets = [](const std::string& prefix, uint64_t most) {
    std::string text;
    for (uint64_t count = pick(0, most + 1); count > 0; --count) {
      const uint64_t start = pick(0, kWords);
      text += fmt::format(
          "guard.{}{} = {{ reason = 'r', check = 'target', tiles = ['tensix'], {} access = '{}', "
          "ranges = [[{}, {}]] }}\n",
          prefix, count, one_of({"", "at = [[1, 1]],"}), one_of({"none", "read", "read-write"}),
          4 * start, 4 * pick(1, kWords + 1 - start));
    }
    return text;
  };
  int widened_count = 0;
  check_property(150, [&] {
    const std::string common = random_targets("c", 3);
    const Loaded old(only_guard_rules("wormhole", common + random_targets("o", 2)), "p");
    const Loaded now(only_guard_rules("wormhole", common + random_targets("n", 2)), "p");
    const Rules old_rules = read_rules(kWormhole, old.policy()).value();
    const Rules new_rules = read_rules(kWormhole, now.policy()).value();
    const Floorplan floorplan(kWormhole, {}, {});
    const Resources resources;
    bool widens = false;
    for (uint32_t index = 0; index < 4 * kWords * kWords; ++index) {
      const auto passes = [&](const Rules& rules) {
        return Targets{kWormhole, rules, floorplan, resources}
            .check(Tile{TileKind::kTensix, {1 + (index % 2), 1}}, 4 * (index / 4 % kWords),
                   4 * (1 + (index / 4 / kWords)), index % 4 < 2 ? kRead : kWrite)
            .has_value();
      };
      widens |= !passes(old_rules) && passes(new_rules);
    }
    const auto found = review::widenings_between(old.policy(), now.policy());
    RC_ASSERT(widens == std::ranges::any_of(found, &review::Widening::is_certain));
    widened_count += widens ? 1 : 0;
  });
  CHECK(widened_count > 20);
}

TEST_CASE("Diff: it reports whatever more of a rank's memory can be reached", "[review]") {
  using namespace drivers::upmem::guard;
  constexpr uint64_t kWords = 6;
  const auto random_rules = [] {
    std::string text;
    for (uint64_t count = pick(0, 3); count > 0; --count) {
      const uint64_t start = pick(0, 3);
      text += fmt::format(
          "guard.m{} = {{ reason = 'r', check = 'memory', memory = 'wram', within = [{}, {}], read "
          "= {}, write = {} }}\n",
          count, start, pick(start, kWords), pick(0, 4), pick(0, 4));
    }
    return text;
  };
  int widened_count = 0;
  check_property(100, [&] {
    const Loaded old(only_guard_rules("upmem-v1a", random_rules()), "p");
    const Loaded now(only_guard_rules("upmem-v1a", random_rules()), "p");
    const RuleChecker old_checker{kV1A, read_rules(kV1A, old.policy()).value()};
    const RuleChecker new_checker{kV1A, read_rules(kV1A, now.policy()).value()};
    bool widens = false;
    for (uint64_t index = 0; index < 16 * (kWords + 1); ++index) {
      const Command command{index % 2 == 0 ? Operation::kReadWram : Operation::kWriteWram,
                            index / 16};
      widens |= !old_checker.command(command, index / 2 % 8) &&
                new_checker.command(command, index / 2 % 8);
    }
    if (widens) RC_ASSERT(!review::widenings_between(old.policy(), now.policy()).empty());
    RC_ASSERT(review::widenings_between(old.policy(), old.policy()).empty());
    widened_count += widens ? 1 : 0;
  });
  CHECK(widened_count > 20);
}

TEST_CASE("Diff: each kind of guard rule widens one way only", "[review]") {
  const auto rule = [](const std::string& profile, const std::string& rest) {
    return fmt::format("{}.guard.x = {{ reason = 'r', check = {} }}", profile, rest);
  };
  for (const auto& [profile, strict, loose] : std::vector<std::array<std::string, 3>>{
           {"amdgpu", "'gpus', names = ['gfx90a']", "'gpus', names = ['gfx90a', 'gfx942']"},
           {"amdgpu", "'priority', max = 1", "'priority', max = 2"},
           {"amdgpu", "'compute-units', first = 8, count = 8", "'compute-units', count = 16"},
           {"wormhole", "'length', max_length = 64", "'length', max_length = 128"},
           {"upmem-v1a", "'threads', threads = 8", "'threads', threads = 9"},
           {"upmem-v1a", "'targets', targets = ['dpu']", "'targets', targets = ['dpu', 'all']"}}) {
    INFO(strict);
    CHECK(widenings(profile, rule(profile, strict), rule(profile, loose)).size() == 1);
    CHECK(widenings(profile, rule(profile, loose), rule(profile, strict)).empty());
  }
}

}  // namespace
}  // namespace devgate::test
