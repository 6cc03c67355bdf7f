// Odd and malformed requests to NVIDIA's driver, and the shipped tables.
#include "drivers/nvidia/guard/guard.h"
#include "policy/rules/canonical_policy.h"
#include "policy/rules/narrowing.h"
#include "tests/unit/drivers/nvidia/rig.h"

namespace devgate::drivers::nvidia::test {
namespace {

using Catch::Matchers::Contains;

TEST_CASE("nvidia: a refused control or class gets the driver's status, and one record",
          "[nvidia]") {
  Host host;
  Tenant tenant(host);
  host.requests.clear();
  CHECK(tenant.tell(kSubdevice, 0x20800130, Words(8, {})) == 0x56);
  CHECK(tenant.tell(kSubdevice, 0x2080c001, Words(8, {})) == 0x56);
  CHECK(tenant.alloc(kDevice, 0x5c000010, 0x90ce, Words(8, {})) == 0x22);
  CHECK(tenant.alloc(kDevice, 0x5c000010, 0x71, Words(40, {})) == 0x22);
  CHECK(tenant.tell(kSubdevice, 0x2080200a, Words(8, {})) == 0x56);
  CHECK(tenant.alloc(kDevice, 0x5c000010, 0x90cc, {}) == 0x1b);
  CHECK(host.requests.empty());
  CHECK(tenant.counters.denials == 6);
  CHECK(tenant.counters.quiet_denials == 2);
  CHECK_THAT(tenant.records(), Contains(R"("detail":"cmd=0x20800130")") &&
                                   Contains(R"("detail":"hClass=0x90ce")") &&
                                   Contains(R"("request":"NV2080_CTRL_CMD_PERF_BOOST")") &&
                                   Contains(R"("status":86)"));
}

TEST_CASE("nvidia: a huge count, a wrong size or a bad pointer fails that call alone", "[nvidia]") {
  Host host;
  Tenant tenant(host);
  const uint32_t count = GENERATE(65536U, 1U << 31, kNone);
  const auto control = [&](uint32_t command, uint32_t flags, uint32_t address, uint32_t size) {
    return tenant.status_of(
        tenant.control, escape(0x2a, 32),
        Words(32, {tenant.client, kSubdevice, command, flags, address, 0, size}), 28);
  };
  host.requests.clear();
  CHECK(tenant.tell(tenant.client, 0x127,
                    Words(176, {}).with(128, count).with(160, kBuffer + 0x1000)) == 0x1f);
  CHECK(tenant.tell(tenant.client, 0x127, Words(176, {}).with(128, count)) == 0x1f);
  CHECK(tenant.tell(kDevice, 0x80170d, Words(24, {count, 0, kBuffer, 0, kBuffer})) == 0x1f);
  CHECK(tenant.tell(tenant.client, 0x101, Words(40, {count, 0, kBuffer, 0, kBuffer, 0, kBuffer})) ==
        0x1f);
  CHECK(tenant.tell(tenant.client, 0x3d0b,
                    Words(2128, {Tenant::word(tenant.control)}).with(2124, 513)) == 0x1f);
  CHECK(control(0x20801303, 0, kBuffer, count) == 0x1f);
  CHECK(control(0x20808159, 0, kBuffer, 336) == 0x1f);
  CHECK(control(0x20801303, 4, kBuffer, 1028) == 0x1f);
  CHECK(control(0x20801303, 0, 0x1000, 1028) == 0x1e);
  CHECK(tenant.tell(kSubdevice, 0x20801201, Words(32, {1, 0, 0x1000})) == 0x1e);
  CHECK(host.requests.empty());
  CHECK(tenant.tell(kSubdevice, 0x20801201, Words(32, {1, 0, kBuffer + 0x1000})) == 0);
}

TEST_CASE("nvidia: a class's own size is copied, whatever the request says", "[nvidia]") {
  Host host;
  Tenant tenant(host);
  const uint32_t stated = GENERATE(0U, 4U, kNone);
  Words memory = Words(128, {}).with(64, 100);
  Words short_form(32, {tenant.client, kDevice, 0x5c000010, 0x40, kBuffer, 0, stated});
  CHECK(tenant.status_of(tenant.control, escape(0x2b, 32), short_form, 28, &memory) == 0);
  CHECK(memory.at_byte(64) == kPageSize);
  CHECK(short_form[6] == stated);
}

TEST_CASE("nvidia: a descriptor in a class's parameters is one of the sandbox's", "[nvidia]") {
  Host host;
  Tenant tenant(host);
  const auto multicast = [&](uint32_t handle, int file) {
    return tenant.alloc(tenant.client, handle, 0xfd, Words(80, {}).with(72, Tenant::word(file)));
  };
  CHECK(multicast(0x5c000010, tenant.caller.files.at(tenant.gpu)->driver()->number()) == 0x1f);
  CHECK(multicast(0x5c000011, tenant.open("/dev/nvidia-uvm")) == 0x1f);
  CHECK(multicast(0x5c000012, tenant.gpu) == 0);
  CHECK(multicast(0x5c000013, 0) == 0);
}

TEST_CASE("nvidia: the default policy checks nested fields, and lets advice through", "[nvidia]") {
  Host host;
  Tenant tenant(host);
  host.requests.clear();
  CHECK(tenant.tell(kDevice, 0xa06c0103, Words(8, {1'000'000})) == 0x56);
  CHECK(tenant.alloc(kSubdevice, 0x5c000010, 0x79,
                     Words(24, {tenant.client, 0, 0x78, 0, Tenant::word(tenant.gpu)})) == 0x22);
  CHECK(host.requests.empty());
  CHECK_THAT(tenant.records(),
             Contains("params.timesliceUs=0xf4240") && Contains("pAllocParms.hClass=0x78"));

  const int uvm = tenant.open_uvm();
  CHECK(tenant.status_of(uvm, 44, Words(24, {}), 16) == 0);
  CHECK(tenant.status_of(uvm, 46, Words(40, {}), 32) == 0);
  for (const uint32_t touches_callers_memory : {62U, 63U, 64U, 71U, 77U}) {
    Words call(64, {});
    CHECK(verdict(tenant.send(uvm, touches_callers_memory, call)) == "gate.unknown-ioctl ENOSYS");
  }
  for (const std::string_view needed :
       {"NV2080_CTRL_CMD_GR_GET_SM_ISSUE_RATE_MODIFIER", "NV2080_CTRL_CMD_GRMGR_GET_GR_FS_INFO",
        "NV0080_CTRL_CMD_GPU_GET_CLASSLIST"})
    CHECK(verdict(tenant.loaded.decide(needed)) == "ok");
}

TEST_CASE("nvidia: a driver whose struct has grown fails at the guard page", "[nvidia]") {
  Host host;
  Tenant tenant(host);
  std::array<std::byte, 1> grown{};
  std::vector<uint64_t> ends;
  host.before_each = [&](uint32_t, uint64_t argument) {
    ends = {argument + 48, *pointer_to<uint64_t>(argument + 16) + 128};
  };
  REQUIRE(tenant.alloc_vram(0x5c000010) == 0);
  for (const uint64_t end : ends) {
    CHECK(host.services->copy_from_user(grown, end - 1).has_value());
    CHECK_FALSE(host.services->copy_from_user(grown, end).has_value());
  }
}

TEST_CASE("nvidia: each shipped table compiles, at once or when it is first wanted", "[nvidia]") {
  const std::string name = "nvidia-" + std::to_string(GENERATE(535, 570, 580, 590));
  const policy::Sources sources = family_sources("nvidia");
  const auto lazy = policy::Catalog::load_lazily(sources).value();
  CHECK(lazy->policies().size() == 1);
  const policy::Policy* policy = lazy->find(name);
  REQUIRE(policy != nullptr);
  CHECK(std::ranges::count(policy->profile.ioctls, "HOPPER_COMPUTE_A", &policy::Ioctl::name) == 1);
  CHECK(guard::make_guard(*policy).has_value());
  CHECK(policy::canonicalize(*lazy, std::array{name}) ==
        policy::canonicalize(*policy::Catalog::load(sources, std::array{name}).value()));
}

TEST_CASE("nvidia: an operator's rules are checked against the tables, and cover variants",
          "[nvidia]") {
  CHECK_THAT(fault_of(nvidia_sources(
                 "nvidia.deny.x = { reason = 'r', ioctls = ['HOPPER_COMPUTE'] }", true)),
             Contains("unknown ioctl 'HOPPER_COMPUTE'"));
  const Loaded old(
      nvidia_sources(
          "nvidia.deny.x = { reason = 'r', ioctls = ['HOPPER_COMPUTE_A', 'BLACKWELL_COMPUTE_A'] }",
          true),
      "nvidia-535");
  CHECK(verdict(old.decide("HOPPER_COMPUTE_A/NVOS21")) == "x EPERM");

  const auto narrows = [](const std::string& text) {
    const auto wide = policy::Catalog::load_lazily(nvidia_sources("", true)).value();
    const auto narrow = policy::Catalog::load_lazily(nvidia_sources(text, true));
    return narrow && check_narrowing(*wide, **narrow, &only_restricts).has_value();
  };
  CHECK(narrows("nvidia.quota.objects = 10"));
  CHECK_FALSE(narrows("nvidia-580.remove = ['watchdog']"));
  const auto host = load(nvidia_sources("", true));
  CHECK_FALSE(
      policy::check_keeps_host_settings(
          *host, *load(nvidia_sources("nvidia-580.lease.accept_uncleared_memory = true", true)))
          .has_value());
}

}  // namespace
}  // namespace devgate::drivers::nvidia::test
