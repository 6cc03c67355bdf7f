#include "policy/rules/narrowing.h"

#include <array>
#include <random>
#include <set>

#include "drivers/review.h"
#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

std::string verdict_on(const policy::Sources& wide, const policy::Sources& narrow) {
  const Result<> narrows = policy::Catalog::load_lazily(narrow).and_then([&](const auto& catalog) {
    return policy::check_narrowing(*policy::Catalog::load_lazily(wide).value(), *catalog,
                                   &drivers::only_restricts);
  });
  return narrows ? "ok" : narrows.error().message;
}

constexpr std::string_view kTenant = R"(
allow.some = { reason = 'r', ioctls = ['SET', 'GET'] }
deny.no-get = { reason = 'r', ioctls = ['GET'] }
require.small = { reason = 'r', ioctls = ['SET'], field = 'a', values = [1, 2] }
rate.slow = { reason = 'r', ioctls = ['SET'], count = 5, seconds = 1 }
window.pages = { reason = 'r', region = 'regs', mode = 'direct', access = 'read-write', ranges = [[0, 0x3000]] }
window.hole = { reason = 'r', region = 'regs', mode = 'deny', ranges = [[0x2000, 8]] }
window.status = { reason = 'r', region = 'regs', mode = 'checked', access = 'read', ranges = [[0x4000, 8]] }
quota.mappings = 4
quota.descriptors.per_device = 2
lease.accept_split_links = true
environment.any.MODE = 'a'
)";

std::string window(std::string_view id, std::string_view mode, std::string_view access,
                   uint64_t start, uint64_t length) {
  return fmt::format(
      "window.{} = {{ reason = 'r', region = 'regs', mode = '{}', ranges = [[{}, {}]]{} }}\n", id,
      mode, start, length, mode == "deny" ? "" : fmt::format(", access = '{}'", access));
}

TEST_CASE("Narrowing: each way to widen is named", "[narrowing]") {
  const std::vector<std::pair<std::string, std::string>> rows{
      {"", "ok"},
      {"remove = ['some', 'pages']", "ok"},
      {"allow.again = { reason = 'r', ioctls = ['SET', 'GET'] }", "ok"},
      {"deny.more = { reason = 'r', ioctls = ['SET'] }", "ok"},
      {"rate.slow = { seconds = 1, count = '5', ioctls = ['SET'], reason = 'r' }", "ok"},
      {window("pages", "checked", "read", 8, 8), "ok"},
      {"quota.mappings = 3\nlease.accept_split_links = false\nlease.wait_seconds = 1", "ok"},
      {"allow.ping = { reason = 'r', ioctls = ['PING'] }", "toy.allow.ping: it also allows PING"},
      {"remove = ['no-get']", "toy.deny.no-get: the rule is removed"},
      {"remove = ['small']\nallow.small = { reason = 'r', ioctls = ['SET'] }",
       "toy.require.small: the rule is removed"},
      {"require.small = { reason = 'r', ioctls = ['SET'], field = 'a', values = [1, 3] }",
       "toy.require.small: the rule is changed"},
      {"rate.slow = { reason = 'r', ioctls = ['SET'], count = 6, seconds = 1 }",
       "toy.rate.slow: the rule is changed"},
      {"remove = ['hole']", "toy.window.pages: it opens more"},
      {window("status", "checked", "read", 0x4000, 9), "toy.window.status: it opens more"},
      {window("status", "checked", "read-write", 0x4000, 8), "toy.window.status: it adds writing"},
      {"quota.mappings = 5", "toy.quota.mappings: 5 is above 4"},
      {"quota.mappings.per_device = 1", "toy.quota.mappings: 1 per device is above 4, with enough"},
      {"quota.mappings.per_device = 0", "ok"},
      {"quota.descriptors = 2", "ok"},
      {"quota.descriptors.per_device = 2", "ok"},
      {"quota.descriptors = 3", "toy.quota.descriptors: 3 is above 2 per device; to allow more"},
      {"quota.descriptors.per_device = 3", "toy.quota.descriptors: 3 per device is above 2 per"},
      {"quota.pinned_bytes = 1", "toy.quota.pinned_bytes: 1 is above 0"},
      {"lease.accept_uncleared_memory = true", "toy.lease.accept_uncleared_memory: "},
      {"lease.accept_driver_versions = ['9']", "toy.lease.accept_driver_versions: "},
      {"lease.pci_ids = ['1234:5678']", "toy.lease.pci_ids: "},
      {"lease.linked_groups = []", "toy.lease.linked_groups: "},
      {"lease.hand_over_seconds = 1", "toy.lease.hand_over_seconds: "},
      {"lease.wait_seconds = 181", "toy.lease.wait_seconds: "},
      {"environment.any.MODE = 'b'", "toy.environment.any.MODE: it sets a variable"},
      {"environment.2.OTHER = 'a'", "toy.environment.2.OTHER: it sets a variable"},
  };
  const std::string tenant(kTenant);
  for (const auto& [text, expected] : rows) {
    INFO(text);
    CHECK(
        verdict_on(toy_sources({tenant}), toy_sources({tenant, text})).substr(0, expected.size()) ==
        expected);
  }
  const std::string checked = window("w", "checked", "read-write", 0, 0x1000);
  CHECK(verdict_on(toy_sources({checked}),
                   toy_sources({checked, window("w", "direct", "read-write", 0, 0x1000)}))
            .starts_with("toy.window.w: it maps directly"));
  policy::Sources other = toy_sources({});
  other.profiles[0].text += "[ioctl.NEW]\non = 'main'\nrequest = 9\nargument = 'none'\n";
  CHECK(verdict_on(toy_sources({}), other) == "toy.profile: the profile is new or changed");
}

TEST_CASE("Narrowing: a guard rule is added only if it can only restrict", "[narrowing]") {
  const std::vector<std::pair<std::string, std::string>> rows{
      {R"(tenstorrent.guard.a = { reason = 'r', check = 'target', tiles = ['dram'], access = 'none' }
          upmem.guard.a = { reason = 'r', check = 'threads', threads = 1 }
          amdgpu.guard.a = { reason = 'r', check = 'priority', max = 1 })",
       "ok"},
      {"wormhole.guard.a = { reason = 'r', check = 'target', tiles = ['arc'], access = 'read' }",
       "wormhole.guard.a: a rule of this kind could allow more"},
      {"upmem-v1a.guard.a = { reason = 'r', check = 'values', dma_registers.EE = [1] }",
       "upmem-v1a.guard.a: a rule of this kind could allow more"},
      {"wormhole.remove = ['no-device-code']",
       "wormhole.guard.no-device-code: the rule is removed"},
      {"amdgpu.quota.queues = 100000", "amdgpu.quota.queues: 100000 is above"},
      {"amdgpu.lease.seats = 2", "amdgpu.lease.seats: "},
  };
  for (const auto& [text, expected] : rows) {
    INFO(text);
    CHECK(verdict_on(shipped(), shipped(text)).substr(0, expected.size()) == expected);
  }
}

// Few ids and few values, so that a later layer often replaces or removes what an earlier has.
class Dice {
 public:
  std::string layer(uint64_t parts, bool may_remove) {
    std::map<std::string, std::string> lines;
    while (lines.size() < parts) lines.insert(part());
    if (!may_remove) lines.erase("remove");
    std::string text;
    for (const auto& [key, line] : lines) text += line + "\n";
    return text;
  }

 private:
  uint64_t below(uint64_t end) { return random_() % end; }
  std::string_view one_of(std::initializer_list<std::string_view> all) {
    return std::data(all)[below(all.size())];
  }

  std::pair<std::string, std::string> part() {
    const std::string_view kind =
        one_of({"allow", "deny", "require", "rate", "window", "window", "quota", "remove"});
    const std::string id = fmt::format("{}{}", kind, below(2));
    const std::string_view ioctl = one_of({"PING", "GET", "SET"});
    const uint64_t number = 1 + below(3);
    const auto rule = [&](std::string_view name, const std::string& more) {
      return std::pair(
          id, fmt::format("{}.{} = {{ reason = 'r', ioctls = ['{}']{} }}", kind, id, name, more));
    };
    if (kind == "quota")
      return {"quota", fmt::format("quota.mappings{} = {}", one_of({"", ".per_device"}), number)};
    if (kind == "remove") {
      const std::string_view victim = one_of({"allow", "deny", "require", "rate", "window"});
      return {"remove", fmt::format("remove = ['{}{}']", victim, below(2))};
    }
    if (kind == "require") {
      const std::string_view condition = one_of({"mask", "align"});
      return rule("SET", fmt::format(", field = 'a', {} = {}", condition, number));
    }
    if (kind == "rate") return rule(ioctl, fmt::format(", count = {}, seconds = 1", number));
    if (kind != "window") return rule(ioctl, "");
    const std::string_view mode = one_of({"direct", "checked", "deny"});
    const bool direct = mode == "direct";
    const std::string_view access = direct ? "read-write" : one_of({"read", "read-write"});
    const uint64_t unit = direct ? kPageSize : kPageSize / 2;
    return {id, window(id, mode, access, below(3) * unit, number * unit)};
  }

  std::mt19937_64 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): so that a failure repeats
};

uint64_t calls_a_second(const policy::Policy& policy, const policy::Ioctl& ioctl) {
  uint64_t calls = 100;
  for (const size_t rate : policy.ioctls[ioctl.index].rates) {
    calls = std::min(calls, policy.rates[rate].count);
  }
  return calls;
}

std::set<std::string> mappings_allowed_by(const policy::Policy& policy) {
  std::set<std::string> allowed;
  for (const size_t devices : {1U, 2U, 8U}) {
    for (uint64_t n = 1; n <= policy.quota.for_devices(devices).mappings; ++n)
      allowed.insert(fmt::format("DMA {} on {} devices", n, devices));
  }
  return allowed;
}

// Every request of a small world that the gate would let through.
std::set<std::string> all_allowed_by(const policy::Policy& policy) {
  std::set<std::string> allowed;
  for (const policy::Ioctl& ioctl : policy.profile.ioctls) {
    for (uint8_t value = 0; value < 8 && policy.decide_request(ioctl); ++value) {
      if (!policy.decide_argument(ioctl, std::array<std::byte, 24>{std::byte{value}})) continue;
      for (const uint64_t calls : {1U, 2U, 3U, 4U}) {
        if (calls > calls_a_second(policy, ioctl)) break;
        allowed.insert(fmt::format("{}({}) {} times", ioctl.name, value, calls));
      }
    }
  }
  for (uint64_t start = 0; start < 6 * kPageSize; start += kPageSize / 4) {
    const Extent bytes{start, start + (kPageSize / 4) + (start % 3)};
    for (const Access access : {kRead, kWrite}) {
      const std::string what = fmt::format("{} write={}", describe(bytes), access.write);
      if (policy.windows[0].decide_access(bytes, access)) allowed.insert("access " + what);
      const auto parts = policy.windows[0].decide_mapping(bytes, access);
      if (parts && parts->front().mode == policy::Mode::kDirect &&
          parts->front().offsets.start == start) {
        allowed.insert("map " + what);
      }
    }
  }
  allowed.merge(mappings_allowed_by(policy));
  return allowed;
}

TEST_CASE("Narrowing: what it accepts allows no request that was refused", "[narrowing]") {
  Dice dice;
  int stricter = 0;
  int wider = 0;
  for (int round = 0; round < 2000; ++round) {
    const std::string tenant = dice.layer(7, false);
    const std::string request = dice.layer(round % 2 == 0 ? 1 : 2, true);
    const policy::Sources wide = toy_sources({tenant});
    const policy::Sources narrow = toy_sources({tenant, request});
    const auto after = policy::Catalog::load(narrow);
    const auto before = policy::Catalog::load(wide);
    if (!before || !after) continue;
    const auto was = all_allowed_by((*before)->policies()[0]);
    const auto is = all_allowed_by((*after)->policies()[0]);
    const bool within = std::ranges::includes(was, is);
    const bool accepted = verdict_on(wide, narrow) == "ok";
    INFO(tenant << "and then\n" << request);
    REQUIRE((within || !accepted));
    stricter += accepted && is != was ? 1 : 0;
    wider += within ? 0 : 1;
  }
  CHECK(stricter > 100);
  CHECK(wider > 100);
}

// The daemon decides by check_narrowing, and `devgate policy diff` reports by widenings_between.
TEST_CASE("Narrowing: a policy that narrows another shows no gain over it", "[narrowing]") {
  Dice dice;
  int stricter = 0;
  int with_widenings = 0;
  for (int round = 0; round < 1000; ++round) {
    const std::string tenant = dice.layer(7, false);
    const std::string request = dice.layer(round % 2 == 0 ? 1 : 2, true);
    const auto wide = policy::Catalog::load(toy_sources({tenant}));
    const auto narrow = policy::Catalog::load(toy_sources({tenant, request}));
    if (!wide || !narrow) continue;
    const policy::Policy& first = (*wide)->policies()[0];
    const policy::Policy& second = (*narrow)->policies()[0];
    const std::vector<review::Widening> widenings = review::widenings_between(first, second);
    with_widenings += widenings.empty() ? 0 : 1;
    if (!policy::check_narrowing(**wide, **narrow, &drivers::only_restricts)) continue;
    INFO(tenant << "and then\n"
                << request << (widenings.empty() ? "" : "gains " + widenings[0].what));
    REQUIRE(widenings.empty());
    stricter += review::widenings_between(second, first).empty() ? 0 : 1;
  }
  CHECK(stricter > 50);
  CHECK(with_widenings > 50);
}

}  // namespace
}  // namespace devgate::test
