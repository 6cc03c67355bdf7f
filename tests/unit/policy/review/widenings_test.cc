#include "drivers/review.h"
#include "policy/review/field_search.h"
#include "tests/unit/support/random_policy.h"

namespace devgate::test {
namespace {

using review::Widening;

std::vector<std::string> examples(const std::string& before, const std::string& after) {
  const std::string base = "allow.set = { reason = 'r', ioctls = ['SET', 'PING'] }\n";
  const Loaded old(toy_sources({base, before}));
  const Loaded now(toy_sources({base, after}));
  std::vector<std::string> all;
  for (const Widening& widening : review::widenings_between(old.policy(), now.policy()))
    all.push_back(widening.is_certain ? widening.example : "maybe");
  return all;
}

std::string require(const std::string& id, const std::string& condition) {
  return fmt::format("require.{} = {{ reason = 'r', ioctls = ['SET'], {} }}\n", id, condition);
}

TEST_CASE("Diff: it reports a widening whenever a request is refused and then allowed",
          "[review]") {
  const std::vector<review::Attempt> attempts = every_attempt(Loaded(toy_sources({})));
  int widened_count = 0;
  int proofs = 0;
  check_property(400, [&] {
    const std::vector<std::string> layers = with_random_rules({}, 6);
    const Loaded old(toy_sources(layers));
    const Loaded now(
        toy_sources(with_random_rules(pick(0, 4) == 0 ? std::vector<std::string>() : layers, 3)));
    const std::vector<Widening> widenings = review::widenings_between(old.policy(), now.policy());
    const bool widens = std::ranges::any_of(attempts, [&](const review::Attempt& attempt) {
      return !decide(old.policy(), attempt) && decide(now.policy(), attempt);
    });
    if (widens) RC_ASSERT(!widenings.empty());
    widened_count += widens ? 1 : 0;
    proofs += widenings.empty() ? 1 : 0;
  });
  // Neither saying so always nor never would pass.
  CHECK(widened_count > 50);
  CHECK(proofs > 150);
}

TEST_CASE("Diff: a search for an argument misses none and invents none", "[review]") {
  const std::vector<review::Attempt> attempts = every_attempt(Loaded(toy_sources({})));
  int undecided = 0;
  check_property(400, [&] {
    std::vector<std::string> layers;
    for (uint64_t count = pick(1, 5); count > 0; --count)
      layers.push_back(require("c" + std::to_string(count), random_condition()));
    const Loaded toy(toy_sources(layers));
    const policy::Ioctl& set = toy.ioctl("SET");
    std::vector<policy::FieldCheck> passing = toy.policy().ioctls[set.index].checks;
    std::swap(passing[pick(0, passing.size())], passing.back());
    const policy::FieldCheck refusing = passing.back();
    passing.pop_back();
    const auto fits = [&](std::span<const std::byte> argument) {
      return argument.size() == set.size && !refusing.holds(argument) &&
             std::ranges::all_of(
                 passing, [&](const policy::FieldCheck& check) { return check.holds(argument); });
    };
    const review::Search search = review::find_argument(set, passing, &refusing);
    if (search.found) RC_ASSERT(fits(*search.found));
    if (std::ranges::any_of(attempts, fits, &review::Attempt::argument))
      RC_ASSERT(search.may_exist());
    undecided += search.gave_up && !search.found ? 1 : 0;
  });
  CHECK(undecided < 4);
}

TEST_CASE("Diff: it compares what rules mean", "[review]") {
  using Examples = std::vector<std::string>;
  const std::string low = require("x", "field = 'a', range = [0, 3]");
  CHECK(examples(low, require("y", "field = 'a', mask = 3")).empty());
  CHECK(examples(low, require("y", "field = 'a', values = [3, 0]")).empty());
  CHECK(examples(require("y", "field = 'a', values = [0, 1, 2, 3]"), low).empty());
  CHECK(examples(low, require("x", "field = 'a', range = [0, 4]")) == Examples{"SET a=4"});
  CHECK(examples(require("x", "field = 'start', align = 4096"),
                 require("x", "field = 'start', mask = 0xFF000"))
            .empty());
  CHECK(examples(require("x", "field = 'start', mask = 0xFF"),
                 require("x", "field = 'start', mask = '0x80000000000000FF'")) ==
        Examples{"SET start=0x8000000000000000"});
  const std::string span = "fields = ['start', 'length'], within = ";
  CHECK(examples(require("x", span + "[0, 0x1000]"), require("x", span + "[0, 0x1001]")) ==
        Examples{"SET start=0x1001 length=0"});
  CHECK(examples(require("x", span + "[0, 0x1000]"),
                 require("y", "field = 'start', range = [0, 0x800]") +
                     require("z", "field = 'length', range = [0, 0x800]"))
            .empty());
  CHECK(examples("deny.no = { reason = 'r', ioctls = ['PING'] }", "") == Examples{"PING"});
  // Nothing passes these two, so allowing it opens nothing.
  CHECK(examples("deny.no = { reason = 'r', ioctls = ['SET'] }",
                 low + require("y", "field = 'a', values = [9]"))
            .empty());
}

TEST_CASE("Diff: rates and quotas and lease terms", "[review]") {
  using Examples = std::vector<std::string>;
  const auto rate = [](const std::string& id, const std::string& ioctls, int count, int seconds) {
    return fmt::format("rate.{} = {{ reason = 'r', ioctls = [{}], count = {}, seconds = {} }}\n",
                       id, ioctls, count, seconds);
  };
  const std::string five = rate("r", "'SET'", 5, 10);
  CHECK(examples(five, rate("other", "'SET', 'PING'", 4, 8)).empty());
  CHECK(examples(five, "") == Examples{"SET, 6 times at once"});
  CHECK(examples(five, rate("r", "'SET'", 6, 100)) == Examples{"SET, 6 times at once"});
  CHECK(examples(five, rate("r", "'SET'", 5, 9)) == Examples{"SET, repeated at the new rate"});
  CHECK(examples(rate("r", "'SET', 'PING'", 5, 10), five + rate("s", "'PING'", 5, 10)) ==
        Examples{"maybe"});
  CHECK(examples("quota.mappings = 2", "quota.mappings = 1").empty());
  CHECK(examples("quota.mappings = 2", "quota.mappings = 3") ==
        Examples{"a request that brings mappings above 2"});
  CHECK(examples("", "lease.pci_ids = ['1234:0001']").empty());
  for (const auto& [before, after] : std::vector<std::pair<std::string, std::string>>{
           {"lease.pci_ids = ['1234:0001']", ""},
           {"lease.pci_ids = ['1234:0001']", "lease.pci_ids = ['1234:0002']"},
           {"lease.require_iommu = true", ""},
           {"lease.whole_groups = true", ""},
           {"", "lease.accept_uncleared_memory = true"},
           {"", "lease.accept_split_links = true"},
           {"", "lease.accept_driver_versions = ['9']"},
           {"", "lease.linked_groups = []"},
           {"lease.linked_groups = [['00:01.0', '00:02.0']]",
            "lease.linked_groups = [['00:01.0']]"}}) {
    INFO(before << " to " << after);
    CHECK(examples(before, after).size() == 1);
    CHECK(examples(after, after).empty());
  }
}

}  // namespace
}  // namespace devgate::test
