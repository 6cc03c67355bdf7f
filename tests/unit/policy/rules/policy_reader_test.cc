#include "tests/unit/support/policies.h"

namespace devgate::test {
namespace {

struct FaultyPolicy {
  std::string text;
  std::string_view fault;
};

std::string require(std::string_view body) {
  return fmt::format("[toy.require.r]\nreason = 'r'\nioctls = ['SET']\n{}", body);  // from line 6
}

std::string window(std::string_view body) {
  return fmt::format("[toy.window.w]\nreason = 'r'\nregion = 'regs'\n{}", body);  // from line 6
}

std::string ranges(std::string_view mode, std::string_view rows) {
  return window(fmt::format("mode = '{}'\naccess = 'read-write'\nranges = {}", mode, rows));
}

TEST_CASE("Policy: a faulty rule is refused with its line and cause", "[policy]") {
  const std::vector<FaultyPolicy> rows{
      {"alow = {}",
       "3: unknown key 'alow' (known: remove, allow, deny, require, rate, window, guard, quota, "
       "lease, "
       "environment, retired)"},
      {"rate.r = { reason = 'r', ioctls = ['PING'], count = 0, seconds = 1 }",
       "3: count: to allow none, use a deny rule"},
      {"rate.r = { reason = 'r', ioctls = ['PING'], count = 1, seconds = 0 }",
       "3: seconds: expected at least 1"},
      {"lease.pci_ids = []", "3: pci_ids: the list is empty"},
      {"lease.accept_split_links = 'yes'", "3: accept_split_links: expected true or false"},
      {"lease.wait_seconds = 86401", "3: wait_seconds: 86401 is above the limit of 86400"},
      {"environment.0.A = 'a'", "3: 0: expected 'any', or a number of devices up to 64"},
      {"environment.04.A = 'a'", "3: 04: expected 'any', or a number of devices up to 64"},
      {"environment.any.'A=B' = 'a'",
       "3: A=B: a variable's name is made of capitals, digits and underscores"},
      {R"(environment.any.A = "a\u0000")", "3: A: holds a NUL"},
      {"[other]", "3: unknown profile 'other' (known: toy)"},
      {"remove = ['x']", "3: unknown rule 'x' (known: none)"},
      {"allow = 1", "3: allow: expected a table"},
      {"allow.a = { ioctls = ['PING'] }", "3: a: 'reason' is missing"},
      {"allow.a = { reason = '', ioctls = ['PING'] }", "3: reason: expected some text in quotes"},
      {"allow.a = { reason = 'r', ioctls = [] }", "3: ioctls: the list is empty"},
      {"allow.a = { reason = 'r', ioctls = 'PING' }", "3: ioctls: expected a list"},
      {"allow.a = { reason = 'r', ioctls = [\n'PING',\n'PONG'] }",
       "5: unknown ioctl 'PONG' (known: GET, PING, SET)"},
      {"allow.a = { reason = 'r', ioctls = ['PING'], errno = 'EIO' }",
       "3: unknown key 'errno' (known: reason, ioctls)"},
      {"allow.'gate.owner' = { reason = 'r', ioctls = ['PING'] }",
       "3: gate.owner: a rule's id is made of lower-case letters, digits and dashes"},
      {"deny.d = { reason = 'r', ioctls = ['PING'], errno = 'EAGAIN' }",
       "3: errno: programs retry EAGAIN for ever; choose another errno"},
      {"deny.d = { reason = 'r', ioctls = ['PING'], errno = 'EINTR' }",
       "3: errno: programs retry EINTR for ever; choose another errno"},
      {"deny.d = { reason = 'r', ioctls = ['PING'], errno = 'ENOPE' }",
       "3: errno: 'ENOPE' is not the name of an errno"},
      {"quota.mappings = -1", "3: mappings: expected a whole number, zero or above"},
      {"quota.mappings = 1.5", "3: mappings: expected a whole number, zero or above"},
      {"quota.mappings = {}", "3: mappings: 'per_device' is missing"},
      {"quota.mappings.each = 1", "3: unknown key 'each' (known: per_device)"},
      {"quota.mappings.per_device = 1048577",
       "3: per_device: 1048577 is above the limit of 1048576"},
      {"quota.mappings = 1048577", "3: mappings: 1048577 is above the limit of 1048576"},
      {"quota.pinned_bytes = '4 GB'",
       "3: pinned_bytes: '4 GB' is not a 64-bit number; sizes take the units KiB, MiB, GiB and "
       "TiB"},
      {"quota.pinned_bytes = '16777216 TiB'",
       "3: pinned_bytes: '16777216 TiB' is not a 64-bit number; sizes take the units KiB, MiB, GiB "
       "and TiB"},
      {require("mask = 1"), "3: r: give either 'field' or 'fields'"},
      {require("fields = []\ntuples = []"), "3: r: give 1 to 4 fields"},
      {require("field = 'z'\nmask = 1"),
       "6: unknown SET field 'z' (known: a, b, c, start, length)"},
      {require("field = 'a'"),
       "3: r: give exactly one of range, mask, align, within, values and tuples"},
      {require("field = 'a'\nmask = 1\nalign = 2"),
       "3: r: give exactly one of range, mask, align, within, values and tuples"},
      {require("field = 'a'\nmask = 256"), "7: mask: 256 is above the limit of 255"},
      {require("field = 'b'\nvalues = [65536]"), "7: values: 65536 is above the limit of 65535"},
      {require("field = 'a'\nrange = [2, 1]"), "7: range: the first number is above the second"},
      {require("field = 'a'\nrange = [1]"), "7: range: expected two numbers"},
      {require("field = 'a'\nalign = 0"), "7: align: must not be zero"},
      {require("field = 'a'\nwithin = [0, 1]"), "7: within: needs fields = [OFFSET, LENGTH]"},
      {require("fields = ['a', 'b']\nmask = 1"), "7: mask: applies to one 'field'"},
      {require("fields = ['a', 'b']\ntuples = [[1, 2],\n[3]]"),
       "8: tuples: expected 2 numbers, one for each field"},
      {"require.r = { reason = 'r', ioctls = ['GET'], field = 'x', mask = 1 }",
       "3: r: GET has no input to check"},
      {window("mode = 'open'"), "6: unknown value 'open' (known: direct, checked, deny)"},
      {window("mode = 'checked'"), "3: w: 'access' is missing"},
      {window("mode = 'deny'\naccess = 'read'"),
       "7: unknown key 'access' (known: reason, region, mode, ranges, errno)"},
      {window("mode = 'direct'\naccess = 'read'"),
       "3: w: mprotect would make a direct read-only window writable; use mode = \"checked\""},
      {"window.w = { reason = 'r', region = 'rom', mode = 'checked', access = 'read-write' }",
       "3: w: region 'rom' is read-only"},
      {ranges("direct", "[[0, 4095]]"),
       "3: w: a direct window covers whole pages; use mode = \"checked\""},
      {ranges("checked", "[[0, 0]]"), "8: ranges: the range is empty"},
      {ranges("checked", "[[0, 4, 2]]"),
       "8: ranges: expected [START, LENGTH] or [START, LENGTH, COUNT, STRIDE]"},
      {ranges("checked", "[[0xffff, 2]]"),
       "8: ranges: reaches past the 0x10000 bytes of region 'regs'"},
      {ranges("checked", "[[8, 4, 2, '0xfffffffffffffffc']]"),
       "8: ranges: reaches past the 0x10000 bytes of region 'regs'"},
      {ranges("checked", "[[0, 1, 262145, 0]]"), "8: ranges: more than 262144 windows"},
      {ranges("checked", "[[0, 8, 2, 7]]"), "3: w: overlaps window 'w'"},
      {ranges("checked", "[[8, 8]]") +
           "\n[toy.window.x]\nreason = 'r'\nregion = 'regs'\nmode = 'checked'\naccess = 'read'",
       "9: x: overlaps window 'w'"},
  };
  for (const auto& [text, fault] : rows) {
    CAPTURE(text);
    CHECK(fault_of(toy_sources({text})) == fmt::format("layer1.toml:{}", fault));
  }
}

TEST_CASE("Policy: a file must be TOML of version 1 and of a sane size", "[policy]") {
  const auto fault = [](std::string text) {
    policy::Sources sources = toy_sources({});
    sources.policies.push_back({"p.toml", std::move(text)});
    return fault_of(sources);
  };
  CHECK(fault("version = 1") == "accepted");
  CHECK(fault("[toy]") == "p.toml:1: the file must start with `version = 1`");
  CHECK(fault("\nversion = 2") == "p.toml:2: version: this release reads version 1 only");
  CHECK(fault("version = 1\n\n[toy").substr(0, 10) == "p.toml:3: ");
  CHECK(fault(std::string(4194305, ' ')) == "p.toml: larger than 4194304 bytes");
}

TEST_CASE("Policy: what no rule names is denied", "[policy]") {
  const Loaded toy(toy_sources({"allow.a = { reason = 'Harmless.', ioctls = ['PING'] }"}));
  CHECK(toy.decide("PING").value().id == "a");
  CHECK(toy.decide("PING").value().reason == "Harmless.");
  CHECK(verdict(toy.decide("SET")) == "gate.not-allowed EPERM");
  CHECK(detail_of(toy.decide("SET")) == "request=0x3");
  CHECK(toy.windows().all().empty());
  CHECK(toy.policy().quota.descriptors == 0);
}

TEST_CASE("Policy: a denial beats an allow from any layer", "[policy]") {
  const std::string allow = "allow.m = { reason = 'r', ioctls = ['PING', 'SET'] }\n";
  for (const std::string id : {"a", "z"}) {
    const std::string deny =
        "deny." + id + " = { reason = 'r', ioctls = ['SET'], errno = 'EIO' }\n";
    for (const auto& layers : std::vector<std::vector<std::string>>{
             {allow, deny}, {deny, allow}, {allow + deny}, {deny + allow}}) {
      const Loaded toy(toy_sources(layers));
      CHECK(verdict(toy.decide("SET")) == id + " EIO");
      CHECK(verdict(toy.decide("PING")) == "ok");
    }
  }
}

TEST_CASE("Policy: a later layer replaces or removes a rule by its id", "[policy]") {
  const std::string base =
      "allow.a = { reason = 'r', ioctls = ['PING', 'GET'] }\n"
      "deny.d = { reason = 'r', ioctls = ['GET'] }";
  const Loaded replaced(toy_sources({base, "allow.a = { reason = 'r', ioctls = ['SET'] }"}));
  CHECK(verdict(replaced.decide("PING")) == "gate.not-allowed EPERM");
  CHECK(verdict(replaced.decide("SET")) == "ok");
  CHECK(verdict(replaced.decide("GET")) == "d EPERM");
  CHECK(verdict(Loaded(toy_sources({base, "remove = ['d']"})).decide("GET")) == "ok");
  CHECK(verdict(Loaded(toy_sources({base, "retired = ['d', 'x']", "remove = ['d', 'x']"}))
                    .decide("GET")) == "ok");

  const std::string usurper = "allow.d = { reason = 'r', ioctls = ['GET'] }\n";
  CHECK(fault_of(toy_sources({base, usurper})) ==
        "layer2.toml:3: d: this id belongs to the deny rule at layer1.toml:4:10");
  CHECK(verdict(Loaded(toy_sources({base, usurper + "remove = ['d']"})).decide("GET")) == "ok");
}

TEST_CASE("Policy: a later layer changes only the quotas that it states", "[policy]") {
  const Loaded toy(toy_sources({"quota = { pinned_bytes = '3 GiB', mappings = 5, descriptors = 7 }",
                                "quota.mappings = '0x10'"}));
  CHECK(toy.policy().quota.pinned_bytes == 3221225472);
  CHECK(toy.policy().quota.mappings == 16);
  CHECK(toy.policy().quota.descriptors == 7);
}

TEST_CASE("Policy: a family's section applies to its chips and a chip's to itself", "[policy]") {
  const auto catalog =
      load(shipped("tpu-v4.quota.mappings = 2\ngasket.quota = { mappings = 1, descriptors = 3 }"));
  CHECK(catalog->find("tpu-v4")->quota.mappings == 2);
  CHECK(catalog->find("tpu-v4")->quota.descriptors == 3);
  CHECK(catalog->find("tpu-v4lite")->quota.mappings == 1);
  CHECK(catalog->find("vfio-pci")->quota.mappings == 16384);
  CHECK(catalog->find("tpu-v9") == nullptr);
}

TEST_CASE("Policy: the order of rules in a file changes no decision", "[policy]") {
  std::vector<std::string> rules{
      "deny.d1 = { reason = 'r', ioctls = ['PING'], errno = 'EIO' }\n",
      "deny.d2 = { reason = 'r', ioctls = ['PING'], errno = 'EBUSY' }\n",
      "require.r1 = { reason = 'r', ioctls = ['SET'], field = 'c', values = [1] }\n",
      "require.r2 = { reason = 'r', ioctls = ['SET'], field = 'a', values = [1] }\n"};
  const std::vector<std::byte> zeros(24);
  for (bool more = true; more; more = std::ranges::next_permutation(rules).found) {
    const Loaded toy(toy_sources({rules[0] + rules[1] + rules[2] + rules[3]}));
    CHECK(verdict(toy.decide("PING")) == "d2 EBUSY");
    CHECK(verdict(toy.policy().decide_argument(toy.ioctl("SET"), zeros)) == "r2 EPERM");
  }
}

TEST_CASE("Policy: each default quota that a sandbox's devices share grows with them", "[policy]") {
  const std::set<std::string_view> counted_apart{"vram_bytes", "queues", "windows", "dma_buffers",
                                                 "dma_buffer_bytes"};
  const auto catalog = policy::Catalog::load(shipped()).value();
  for (const policy::Policy& policy : catalog->policies()) {
    for (const std::string_view key : policy::quota_keys(policy.profile)) {
      CAPTURE(policy.profile.name, key);
      const uint64_t one = policy.quota.for_devices(1).amount(key);
      CHECK(one == policy.quota.amount(key));
      CHECK(policy.quota.for_devices(8).amount(key) == (counted_apart.contains(key) ? 1 : 8) * one);
    }
  }
}

TEST_CASE("Policy: a plain quota is a total, and a guard's own count is not multiplied",
          "[policy]") {
  const auto catalog = load(shipped("amdgpu.quota = { pinned_bytes = 5, gtt_bytes = 7 }"));
  const policy::Quota quota = catalog->find("amdgpu")->quota.for_devices(8);
  CHECK((quota.pinned_bytes == 5 && quota.amount("gtt_bytes") == 7));
  CHECK(fault_of(shipped("amdgpu.quota.gtt_bytes.per_device = 1")) == "accepted");
  CHECK_THAT(fault_of(shipped("wormhole.quota.windows.per_device = 1")),
             Catch::Contains("is counted on each device already"));
}

}  // namespace
}  // namespace devgate::test
