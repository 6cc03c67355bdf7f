// Agent information, and what a policy's rules and quotas make of a GPU.
#include "drivers/amd/common/share.h"

#include <fmt/format.h>

#include "drivers/amd/common/agent.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

using drivers::amd::Properties;

// From captures of real hosts' topologies.
Properties captured(uint64_t version, uint64_t simds, uint64_t simd_per_cu, uint64_t arrays,
                    uint64_t arrays_per_engine, uint64_t waves, uint64_t wave_size,
                    uint64_t num_xcc, uint64_t location) {
  return {{"gfx_target_version", version},
          {"simd_count", simds},
          {"simd_per_cu", simd_per_cu},
          {"array_count", arrays},
          {"simd_arrays_per_engine", arrays_per_engine},
          {"max_waves_per_simd", waves},
          {"wave_front_size", wave_size},
          {"num_xcc", num_xcc},
          {"location_id", location},
          {"domain", 0},
          {"gpu_id", 7},
          {"vram_bytes", uint64_t{24} << 30}};
}

Properties mi210() { return captured(90010, 416, 4, 8, 1, 8, 64, 1, 25344); }
Properties mi300x() { return captured(90402, 1216, 4, 32, 1, 8, 64, 8, 18176); }
Properties rx7900xtx() { return captured(110000, 192, 2, 12, 2, 16, 32, 1, 34304); }

std::string described(const Properties& gpu) {
  const auto agent = drivers::amd::agent_of(gpu);
  if (!agent) return agent.error().message;
  const std::array numbers{agent->max_wave_size,
                           agent->max_queue_size,
                           agent->cu_num,
                           agent->simds_per_cu,
                           agent->se_num,
                           agent->shader_arrays_per_se,
                           agent->waves_per_cu,
                           agent->compute_units_per_sh,
                           agent->wave_slots_per_simd};
  return fmt::format("{} {} {} {} {}:{:x}", agent->type, agent->name, agent->gfxip,
                     fmt::join(numbers, " "), agent->pci_domain, agent->pci_location_id);
}

// On a profile of its own, so that no default rule takes part. `text` starts on line 3.
Loaded policy_with(const std::string& text) {
  policy::Sources sources = toy_sources({text});
  sources.profiles[0].text.insert(
      0, "executor = true\nguard = 'kfd'\nquotas = ['vram_bytes', 'gtt_bytes', 'queues']\n");
  return Loaded(sources);
}

std::string rule(std::string_view id, std::string_view keys) {
  return fmt::format("guard.{} = {{ reason = 'Because.', {} }}\n", id, keys);
}

// The bits of its mask, or the error.
std::string units(const std::string& text, const Properties& gpu, uint32_t seat = 0) {
  const auto share =
      drivers::amd::share_of(policy_with(text).policy(), {.seat = seat, .properties = gpu});
  if (!share) return share.error().message;
  const auto& bits = share->compute_units;
  return bits ? fmt::format("{}-{}", bits->start, bits->end) : "all";
}

TEST_CASE("AMD agents: three GPUs are described as their runtime describes them", "[amd]") {
  CHECK(described(mi210()) == "GPU gfx90a gfx9 64 131072 104 4 8 1 32 13 8 0:6300");
  CHECK(described(mi300x()) == "GPU gfx942 gfx9 64 131072 304 4 32 1 32 9 8 0:4700");
  CHECK(described(rx7900xtx()) == "GPU gfx1100 gfx11 32 131072 96 2 6 2 32 8 16 0:8600");
}

TEST_CASE("AMD agents: nothing is derived from senseless properties", "[amd]") {
  const auto with = [](const std::string& key, uint64_t value) {
    Properties gpu = rx7900xtx();
    gpu[key] = value;
    return described(gpu);
  };
  CHECK(described({}) == "gfx_target_version is missing");
  CHECK(with("simd_per_cu", 0) == "simd_per_cu is 0; expected 1 to 65535");
  CHECK(with("simd_arrays_per_engine", 0) == "simd_arrays_per_engine is 0; expected 1 to 65535");
  CHECK(with("array_count", 1) == "array_count is 1; expected 2 to 65535");
  CHECK(with("simd_count", 1ULL << 32) == "simd_count is 4294967296; expected 2 to 65535");
}

TEST_CASE("AMD shares: quotas and the strictest priority make up a share", "[amd]") {
  const drivers::Device gpu{.properties = mi210()};
  const Loaded bare = policy_with("");
  const drivers::amd::Share none = drivers::amd::share_of(bare.policy(), gpu).value();
  CHECK(none.vram_bytes + none.gtt_bytes + none.queues == 0);
  CHECK(none.max_priority == 15);
  CHECK(!none.same_address);

  const Loaded loaded = policy_with(
      "quota = { vram_bytes = '4 GiB', gtt_bytes = '1 GiB', queues = 3 }\n" +
      rule("a", "check = 'priority', max = 9") + rule("b", "check = 'priority', max = 4") +
      rule("c", "check = 'priority', max = 7") +
      rule("own", "check = 'same-address', errno = 'EFAULT'"));
  const drivers::amd::Share share = drivers::amd::share_of(loaded.policy(), gpu).value();
  CHECK(share.vram_bytes == uint64_t{4} << 30);
  CHECK(share.gtt_bytes == uint64_t{1} << 30);
  CHECK(share.queues == 3);
  CHECK(share.max_priority == 4);
  CHECK(share.same_address.value_or(Rule{}).id == "own");
  CHECK(share.same_address.value_or(Rule{}).error == EFAULT);

  const Loaded lavish = policy_with("quota.vram_bytes = '1 TiB'");
  CHECK(drivers::amd::share_of(lavish.policy(), gpu).value().vram_bytes == uint64_t{24} << 30);
}

TEST_CASE("AMD shares: a GPU must be selected by every rule that selects", "[amd]") {
  const std::string either = rule("site", "check = 'gpus', names = ['gfx90a'], gfxips = ['gfx11']");
  CHECK(units(either, mi210()) == "all");
  CHECK(units(either, rx7900xtx()) == "all");
  CHECK(units(either, mi300x()) == "rule 'site' does not select a gfx942: Because.");
  const std::string both = either + rule("job", "check = 'gpus', gfxips = ['gfx9']");
  CHECK(units(both, mi210()) == "all");
  CHECK(units(both, rx7900xtx()) == "rule 'job' does not select a gfx1100: Because.");
}

TEST_CASE("AMD shares: each seat has compute units of its own", "[amd]") {
  const auto divided = [](int seats, std::string_view keys) {
    return fmt::format("lease.seats = {}\n", seats) +
           rule("cus", fmt::format("check = 'compute-units', {}", keys));
  };
  CHECK(units(divided(1, "count = 104"), mi210()) == "all");
  CHECK(units(divided(1, "count = 103"), mi210()) == "0-103");
  CHECK(units(divided(3, "first = 5, count = 33"), mi210(), 0) == "5-38");
  CHECK(units(divided(3, "first = 5, count = 33"), mi210(), 2) == "71-104");
  CHECK(units(divided(3, "first = 5, count = 33"), mi210(), 3) == "its policy has no seat 3");
  CHECK(units(divided(3, "first = 6, count = 33"), mi210()) ==
        "rule 'cus' needs 105 compute units with lease.seats = 3, and it has 104");

  CHECK(units(divided(2, "count = 152"), mi300x(), 1) == "152-304");
  CHECK(units(divided(2, "first = 2, count = 6"), rx7900xtx(), 1) == "8-14");
  for (const char* keys : {"count = 17", "first = 1, count = 16"}) {
    CHECK(units(divided(1, keys), mi300x()) ==
          "rule 'cus': on a gfx942, 'first' and 'count' must be multiples of 8");
    CHECK(units(divided(1, keys), rx7900xtx()) ==
          "rule 'cus': on a gfx1100, 'first' and 'count' must be multiples of 2");
  }
}

TEST_CASE("AMD shares: a faulty rule is reported with its file and line", "[amd]") {
  const std::string first = rule("a", "check = 'compute-units', count = 8");
  REQUIRE(drivers::amd::check_rules(policy_with(first).policy()));
  for (const auto& [keys, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"check = 'gpu'", "'gpu'"},
           {"check = 'gpus'", "it selects no GPU"},
           {"check = 'gpus', name = ['gfx90a']", "'name'"},
           {"check = 'gpus', names = ['MI210']", "such as \"gfx90a\""},
           {"check = 'gpus', gfxips = 'gfx9'", "expected"},
           {"check = 'compute-units', count = 8", "rule 'a' divides the compute units"},
           {"check = 'priority'", "'max'"},
           {"check = 'priority', max = 16", "max"},
           {"check = 'same-address', max = 1", "'max'"}}) {
    const auto checked = drivers::amd::check_rules(policy_with(first + rule("b", keys)).policy());
    const std::string message = checked ? "accepted" : checked.error().message;
    INFO(keys << ": " << message);
    CHECK(message.starts_with("layer1.toml:4:"));
    CHECK(message.find(cause) != std::string::npos);
  }
  for (const char* keys : {"count = 0", "count = 1025", "count = 1, first = 1025", "first = 1"}) {
    const std::string text = rule("a", fmt::format("check = 'compute-units', {}", keys));
    CHECK(!drivers::amd::check_rules(policy_with(text).policy()));
  }
}

}  // namespace
}  // namespace devgate::test
