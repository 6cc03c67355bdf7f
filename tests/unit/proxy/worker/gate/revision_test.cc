// A policy that changes under a running gate.
#include "drivers/tpu/common/gasket_abi.h"
#include "policy/rules/canonical_policy.h"
#include "tests/unit/support/gate_rig.h"

namespace devgate::test {
namespace {

struct RevisedRig : Rig {
  explicit RevisedRig(const std::string& overrides = "") : Rig(shipped(overrides), "tpu-v4") {
    grant("tpu0", {{"/dev/accel0", 0}});
    accel = open("/dev/accel0");
  }

  // The catalog is gone by the time that the next request comes.
  void revise(const std::string& overrides, bool within_first = false) {
    const auto catalog =
        policy::Catalog::load(shipped(overrides), std::array<std::string, 1>{"tpu-v4"});
    REQUIRE(gate.revise(*catalog.value(), "next", within_first).has_value());
  }
  std::string map(uint64_t at) {
    return verdict(call(accel, drivers::tpu::GASKET_IOCTL_MAP_BUFFER,
                        drivers::tpu::gasket_page_table_ioctl{0, kPageSize, kRam, at}));
  }
  std::string reset() { return verdict(ioctl(accel, drivers::tpu::GASKET_IOCTL_RESET, 1)); }

  int accel = -1;
};

constexpr const char* kLowAddresses = R"(
[gasket.require.low]
reason = "A test."
ioctls = ["GASKET_IOCTL_MAP_BUFFER"]
field = "device_address"
range = [0, 0x2000]
)";

TEST_CASE("Revision: a request is judged by one policy from start to end", "[reload]") {
  // Each refuses the request, but the first one's rules with the second one's quota would not.
  RevisedRig rig("gasket.quota.pinned_bytes = 0");
  rig.caller.after_read = [&] { rig.revise(kLowAddresses); };
  CHECK(rig.map(0x8000) == "quota.pinned-bytes ENOMEM");
  rig.caller.after_read = nullptr;
  CHECK(rig.map(0x8000) == "low EPERM");
  CHECK(rig.map(0x1000) == "ok");
}

TEST_CASE("Revision: a quota below what is in use refuses more and takes nothing back",
          "[reload]") {
  RevisedRig rig;
  REQUIRE(rig.map(0x1000) == "ok");
  REQUIRE(rig.map(0x2000) == "ok");
  rig.revise("gasket.quota.pinned_bytes = 4096");
  CHECK(rig.map(0x3000) == "quota.pinned-bytes ENOMEM");
  CHECK(rig.caller.pins() == 2);
  rig.revise("gasket.quota.pinned_bytes = 12288");
  CHECK(rig.map(0x3000) == "ok");
  CHECK(rig.map(0x4000) == "quota.pinned-bytes ENOMEM");
}

TEST_CASE("Revision: a rate gets no fresh burst", "[reload]") {
  const std::string once =
      "gasket.rate.resets = { reason = 'A test.', ioctls = ['GASKET_IOCTL_RESET'], count = 1, "
      "seconds = 3600 }";
  RevisedRig rig;
  rig.revise(once);
  CHECK(rig.reset() == "ok");
  CHECK(rig.reset() == "resets EBUSY");
  rig.revise(once);
  CHECK(rig.reset() == "resets EBUSY");
  rig.revise("gasket.remove = ['resets']");
  CHECK(rig.reset() == "ok");
}

TEST_CASE("Revision: only a request that was allowed at the start can be allowed again",
          "[reload]") {
  const std::string without = "gasket.remove = ['reset']";
  const bool at_start = GENERATE(false, true);
  RevisedRig rig(at_start ? "" : without);
  rig.revise(without);
  CHECK(rig.reset() == "gate.not-allowed EPERM");
  rig.revise("");
  CHECK(rig.reset() == (at_start ? "ok" : "gate.not-allowed EPERM"));
}

TEST_CASE("Revision: within the first policy only what both allow passes", "[reload]") {
  RevisedRig rig(std::string(R"(
gasket.quota.mappings = 1
gasket.rate.resets = { reason = 'A test.', ioctls = ['GASKET_IOCTL_RESET'], count = 1, seconds = 3600 }
)") + kLowAddresses);
  rig.revise(
      "gasket.require.high = { reason = 'A test.', ioctls = ['GASKET_IOCTL_MAP_BUFFER'], field = "
      "'device_address', range = [0x1000, 0x9000] }",
      true);
  CHECK(rig.map(0x8000) == "low EPERM");
  CHECK(rig.map(0) == "high EPERM");
  CHECK(rig.map(0x1000) == "ok");
  CHECK(rig.map(0x2000) == "quota.mappings ENOSPC");
  CHECK(rig.reset() == "ok");
  CHECK(rig.reset() == "resets EBUSY");
}

TEST_CASE("Revision: within the first policy the lower quota holds, whichever form it has",
          "[reload]") {
  const std::string each = "gasket.quota.mappings.per_device = 2";
  const std::string total = "gasket.quota.mappings = 5";
  const auto [devices, expected] = GENERATE(table<int, uint64_t>({{1, 2}, {2, 4}, {8, 5}}));
  const bool total_first = GENERATE(false, true);
  RevisedRig rig(total_first ? total : each);
  for (int index = 1; index < devices; ++index)
    rig.grant(fmt::format("tpu{}", index), {{fmt::format("/dev/accel{}", index), 0}});
  rig.revise(total_first ? each : total, true);
  for (uint64_t page = 0; page < expected; ++page) REQUIRE(rig.map(page * kPageSize) == "ok");
  CHECK(rig.map(expected * kPageSize) == "quota.mappings ENOSPC");
}

TEST_CASE("Revision: a catalog without the device's profile changes nothing", "[reload]") {
  RevisedRig rig;
  CHECK_FALSE(rig.gate.revise(*load(toy_sources({})), "next").has_value());
  CHECK(rig.gate.policy_digest().empty());
  CHECK(rig.reset() == "ok");
}

std::string digest(const std::vector<std::string>& layers) {
  return policy::digest_of(policy::canonicalize(*load(toy_sources(layers))));
}

TEST_CASE("Digest: it follows what a policy says and not how", "[reload]") {
  const std::string ping = "allow.ping = { reason = 'r', ioctls = ['PING'] }\n";
  const std::string base = digest({ping + "quota.mappings = 1024"});
  CHECK(base.size() == 16);
  CHECK(digest({"quota.mappings = '1 KiB' # as before\r\n",
                "[toy.allow.ping]\nioctls = [\"PING\"]\nreason = 'r'"}) == base);
  CHECK(digest({ping + "quota.mappings = 7\ndeny.x = { reason = 'r', ioctls = ['GET'] }",
                "remove = ['x']\nquota.mappings = 0x400"}) == base);
  const std::set<std::string> others{
      base,
      digest({ping + "quota.mappings = 1025"}),
      digest({"quota.mappings = 1024"}),
      digest({ping + "quota.mappings = 1024\nlease.require_iommu = true"}),
      digest({ping + "quota.mappings = 1024\nlease.require_iommu = false"}),
      digest({ping + "quota.mappings = 1024\nenvironment.any.A = '1'"})};
  CHECK(others.size() == 6);
}

}  // namespace
}  // namespace devgate::test
