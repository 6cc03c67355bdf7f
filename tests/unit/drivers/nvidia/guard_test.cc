// Two sandboxes on one host. Each attack is also made with the guard off, where it must succeed.
#include "tests/unit/drivers/nvidia/rig.h"

namespace devgate::drivers::nvidia::test {
namespace {

using Catch::Matchers::Contains;
using model::kForeignGpu;

constexpr uint32_t kMemory = 0x5c000010;
constexpr uint32_t kCopy = 0x5c000011;

TEST_CASE("nvidia: a sandbox cannot reach another's client by any field", "[nvidia]") {
  const bool guarded = GENERATE(true, false);
  CAPTURE(guarded);
  const uint32_t expected = guarded ? 0x23 : 0;
  Host host;
  Tenant victim(host);
  Tenant thief(host, "", guarded);
  REQUIRE(victim.alloc_vram(kMemory) == 0);
  const int uvm = thief.open_uvm();

  CHECK(thief.dup(kCopy, victim.client, kMemory) == expected);
  CHECK(thief.map_external(uvm, 0x10000, victim.client, kMemory) == expected);
  CHECK(thief.status_of(uvm, 27, Words(56, {}).with(16, kNone).with(20, victim.client), 48) ==
        expected);
  CHECK(thief.alloc(thief.client, 0x5c000020, 0x80, Words(56, {0, victim.client})) == expected);
  CHECK(thief.alloc(kDevice, 0x5c000021, 0x83de, Words(12, {0, victim.client})) == expected);
  CHECK(thief.tell(kSubdevice, 0x2080110b,
                   Words(536, {1, 2}).with(24, thief.client).with(28, victim.client)) == expected);
  const Words event(16, {victim.client, kDevice, Tenant::word(thief.gpu)});
  CHECK(thief.status_of(thief.gpu, escape(0xce, 16), event, 12) == expected);
  CHECK(thief.status_of(thief.gpu, escape(0xcf, 16), event, 12) == expected);
  thief.client = victim.client;
  CHECK(thief.tell(kSubdevice, 0x20808159, Words(332, {})) == expected);
  if (guarded)
    CHECK_THAT(thief.records(), Contains("guard.other-client") && Contains("hClientSrc=0x"));
}

TEST_CASE("nvidia: a client that has gone is no longer the sandbox's", "[nvidia]") {
  Host host;
  Tenant first(host);
  Tenant second(host);
  const uint32_t freed = first.new_client();
  const uint32_t own = std::exchange(first.client, freed);
  REQUIRE(first.free(freed) == 0);
  REQUIRE(second.status_of(second.control, escape(0x2b, 48), Words(48, {0, 0, freed, 0x41}), 40) ==
          0);
  first.client = own;
  CHECK(first.dup(kCopy, freed, freed) == 0x23);
}

TEST_CASE("nvidia: only granted GPUs are listed", "[nvidia]") {
  const bool guarded = GENERATE(true, false);
  Host host;
  Tenant tenant(host, "", guarded);
  const auto shown = [&](const Words& words, size_t first, size_t stride, uint32_t none) {
    std::vector<uint32_t> ids;
    for (size_t at = first; words.at(at) != none; at += stride) ids.push_back(words[at]);
    return ids;
  };
  const auto expected = guarded ? std::vector{6U} : std::vector{kForeignGpu.id, 6U, 7U};
  Words cards(2304, {});
  REQUIRE(tenant.send(tenant.control, escape(0xc8, 2304), cards) == 0);
  CHECK(shown(cards, 4, 18, 0) == expected);
  CHECK((std::ranges::count(cards, kForeignGpu.minor) == 0) == guarded);
  for (const auto& [command, size] : {std::pair{0x201U, 128U}, {0x214U, 384U}}) {
    Words ids(size, {});
    REQUIRE(tenant.ask(tenant.client, command, ids) == 0);
    CHECK(shown(ids, 0, 1, kNone) == expected);
  }
  Words active(3076, {});
  REQUIRE(tenant.ask(tenant.client, 0x288, active) == 0);
  CHECK(active[0] == expected.size());
  CHECK(shown(active, 1, 3, 0) == expected);
  Words one_card(72, {});
  REQUIRE(tenant.send(tenant.control, escape(0xc8, 72), one_card) == 0);
  CHECK(one_card[4] == expected[0]);
}

TEST_CASE("nvidia: only granted GPUs can be named", "[nvidia]") {
  const bool guarded = GENERATE(true, false);
  const model::Gpu other = GENERATE(true, false) ? kForeignGpu : model::gpu_at(1);
  const uint32_t expected = guarded ? 0x1b : 0;
  Host host;
  Tenant tenant(host, "", guarded);
  CHECK(tenant.tell(tenant.client, 0x205, Words(32, {other.id})) == expected);
  CHECK(tenant.tell(tenant.client, 0x215, Words(132, {6, other.id, kNone})) == expected);
  CHECK(tenant.tell(tenant.client, 0x215, Words(132, {6, kNone, other.id})) == 0);
  CHECK(tenant.tell(tenant.client, 0x127, Words(176, {6, other.id}).with(128, 2)) == expected);
  CHECK(tenant.alloc(tenant.client, 0x5c000020, 0x80, Words(56, {other.instance})) == expected);
  Words attach(128, {0, other.id});
  CHECK(verdict(tenant.send(tenant.control, escape(0xd4, 128), attach)) ==
        (guarded ? "guard.other-gpu EPERM" : "ok"));
  CHECK(verdict(tenant.send(tenant.control, escape(0xd4, 128), attach.with(4, 6))) == "ok");

  const int uvm = tenant.open_uvm();
  for (const model::Gpu& gpu : {other, model::gpu_at(0)}) {
    Words call(40, {});
    std::memcpy(call.data(), gpu.uuid().data(), gpu.uuid().size());
    CHECK(tenant.status_of(uvm, 37, call.with(24, kNone), 36) == (gpu.id == 6 ? 0 : expected));
  }
}

TEST_CASE("nvidia: only the sandbox's processes are listed, by their own pids", "[nvidia]") {
  const bool guarded = GENERATE(true, false);
  Host host;
  Tenant tenant(host, "", guarded);
  REQUIRE(tenant.alloc_vram(kMemory, 0x5000) == 0);
  tenant.caller.pid = 47;
  tenant.client = tenant.new_client();
  REQUIRE(tenant.alloc_vram(kMemory, 0x2000) == 0);
  Words pids(3812, {0, 0x2080});
  REQUIRE(tenant.ask(kSubdevice, 0x2080018d, pids) == 0);
  Words usage(14408, {3, 0, 1});
  REQUIRE(tenant.ask(kSubdevice, 0x2080018e, usage.with(80, 7).with(152, model::kForeignPid)) == 0);
  if (guarded) {
    CHECK(std::vector(&pids[2], &pids[6]) == std::vector{2U, 1U, 7U, 0U});
    CHECK(std::array{usage.at_byte(24), usage.at_byte(96), usage.at_byte(168)} ==
          std::array{0x5000U, 0x2000U, 0U});
  } else {
    CHECK(pids[3] == model::kForeignPid);
    CHECK(usage.at_byte(168) == model::kForeignBytes);
  }
}

TEST_CASE("nvidia: VRAM is counted once, until its last duplicate goes", "[nvidia]") {
  Host host;
  Tenant tenant(host);
  const auto used = [&] {
    Words usage(14408, {1, 0, 1});
    REQUIRE(tenant.ask(kSubdevice, 0x2080018e, usage) == 0);
    return usage.at_byte(24);
  };
  REQUIRE(tenant.alloc_vram(kMemory, 0x5000) == 0);
  REQUIRE(tenant.dup(kCopy, tenant.client, kMemory) == 0);
  CHECK(used() == 0x5000);
  REQUIRE(tenant.free(kMemory) == 0);
  CHECK(used() == 0x5000);
  REQUIRE(tenant.free(kCopy) == 0);
  CHECK(used() == 0);
}

TEST_CASE("nvidia: no device gets the address space of the whole GPU", "[nvidia]") {
  const bool guarded = GENERATE(true, false);
  Host host;
  Tenant tenant(host, "", guarded);
  uint32_t shares_with = kNone;
  host.before_each = [&](uint32_t, uint64_t argument) {
    const auto parameters = *pointer_to<uint64_t>(argument + 16);
    shares_with = parameters == 0 ? 0 : *pointer_to<uint32_t>(parameters + 4);
  };
  Words call(48, {tenant.client, tenant.client, kCopy, 0x80, kBuffer});
  Words parameters(56, {});
  REQUIRE(tenant.status_of(tenant.control, escape(0x2b, 48), call, 40, &parameters) == 0);
  CHECK(shares_with == (guarded ? tenant.client : 0));
  CHECK(parameters[1] == 0);

  shares_with = kNone;
  tenant.status_of(tenant.control, escape(0x2b, 48), call.with(8, kMemory).with(16, 0), 40);
  CHECK(shares_with == (guarded ? kNone : 0));
}

TEST_CASE("nvidia: requests that would hide a pin or a client's end are refused", "[nvidia]") {
  const bool guarded = GENERATE(true, false);
  Host host;
  Tenant tenant(host, "", guarded);
  const int file = tenant.open("/dev/nvidiactl");
  host.requests.clear();
  SECTION("a pin whose handle the driver would choose") { tenant.pin(0); }
  SECTION("an import under the client's own handle") {
    tenant.tell(tenant.client, 0x3d0c,
                Words(652, {Tenant::word(file), kDevice, tenant.client}).with(648, 1));
  }
  CHECK(host.requests.empty() == guarded);
}

TEST_CASE("nvidia: no file both has a mapping and holds an exported pin", "[nvidia]") {
  const bool is_pin = GENERATE(true, false);
  Host host;
  Tenant tenant(host);
  const int file = tenant.open("/dev/nvidiactl");
  REQUIRE((is_pin ? tenant.pin(kMemory) : tenant.alloc_vram(kMemory)) == 0);
  REQUIRE(tenant.alloc_vram(kCopy) == 0);
  REQUIRE(tenant.arm(file, kCopy) == 0);
  const auto export_it = [&] {
    return tenant.tell(tenant.client, 0x3d05,
                       Words(24, {1, kDevice, kDevice, kMemory, Tenant::word(file)}));
  };
  const auto map = [&] {
    const gate::MapRequest request{
        tenant.caller.files.at(file), 0, kPageSize, kReadWrite, false, true};
    return verdict(tenant.gate.submit(request, tenant.caller));
  };
  SECTION("mapped first") {
    REQUIRE(map() == "ok");
    CHECK(export_it() == (is_pin ? 0x56 : 0));
  }
  SECTION("exported first") {
    REQUIRE(export_it() == 0);
    CHECK(map() == (is_pin ? "guard.maps-pinned EINVAL" : "ok"));
  }
}

TEST_CASE("nvidia: no share that could reach outside gets to the driver", "[nvidia]") {
  const bool guarded = GENERATE(true, false);
  const uint32_t type = GENERATE(range(1U, 8U));
  Host host;
  Tenant tenant(host, "", guarded);
  REQUIRE(tenant.alloc_vram(kMemory) == 0);
  host.requests.clear();
  CHECK(tenant.status_of(tenant.control, escape(0x35, 24),
                         Words(24, {tenant.client, kMemory, 0, 1, type, 9}), 20) == 0);
  CHECK(tenant.tell(tenant.client, 0xd04, Words(12, {0, 1, type})) == 0);
  CHECK(tenant.tell(tenant.client, 0xd06, Words(16, {kMemory, 0, 1, type})) == 0);
  CHECK(host.requests.size() == (guarded && type != 4 ? 0 : 3));
}

TEST_CASE("nvidia: only the host's own memory block size is set", "[nvidia]") {
  const bool guarded = GENERATE(true, false);
  const uint32_t size = GENERATE(0x40000000U, 0x1000U);
  Host host;
  Tenant tenant(host, "", guarded);
  host.requests.clear();
  Words call(8, {size});
  CHECK(tenant.send(tenant.control, escape(0xd6, 8), call) == 0);
  CHECK(host.requests.empty() == (guarded && size == 0x1000));
}

TEST_CASE("nvidia: UVM starts in sharing mode, and is refused if the driver ignores that",
          "[nvidia]") {
  const bool guarded = GENERATE(true, false);
  Host host;
  Tenant tenant(host, "", guarded);
  const int heeded = tenant.open("/dev/nvidia-uvm");
  Words start(16, {});
  Words access(8, {});
  REQUIRE(tenant.status_of(heeded, 0x30000001, start, 8) == 0);
  CHECK(start[0] == 0);
  REQUIRE(tenant.status_of(heeded, 39, access, 4) == 0);
  CHECK(access[0] == 0);

  host.before_each = [](uint32_t request, uint64_t argument) {
    if (request == 0x30000001) *pointer_to<uint64_t>(argument) = 0;
  };
  const int ignored = tenant.open("/dev/nvidia-uvm");
  CHECK(tenant.status_of(ignored, 0x30000001, start, 8) == (guarded ? 0x56 : 0));
  CHECK(tenant.status_of(ignored, 39, access, 4) == (guarded ? 0x56 : 0));
  CHECK(access[0] == (guarded ? 0 : 1));
  const gate::MapRequest map{
      tenant.caller.files.at(ignored), 0x10000, kPageSize, kReadWrite, false, true};
  if (guarded)
    CHECK(verdict(tenant.gate.submit(map, tenant.caller)) == "guard.pageable-access EPERM");
}

TEST_CASE("nvidia: a pin is charged until its last holder goes", "[nvidia]") {
  Host host;
  Tenant tenant(host, "nvidia.quota.pinned_bytes = '16 KiB'");
  REQUIRE(tenant.pin(kMemory, 3) == 0);
  const int file = tenant.open("/dev/nvidiactl");
  const int uvm = tenant.open_uvm();
  const auto export_it = [&] {
    REQUIRE(tenant.tell(
                tenant.client, 0x3d0b,
                Words(2128, {Tenant::word(file), kDevice, 1}).with(76, kMemory).with(2124, 1)) ==
            0);
  };
  std::function<void()> let_go;
  SECTION("a duplicate") {
    REQUIRE(tenant.dup(kCopy, tenant.client, kMemory) == 0);
    let_go = [&] { REQUIRE(tenant.free(kCopy) == 0); };
  }
  SECTION("an export") {
    export_it();
    let_go = [&] { tenant.close(file); };
  }
  SECTION("an export of one object") {
    REQUIRE(tenant.tell(tenant.client, 0x3d05,
                        Words(24, {1, kDevice, kDevice, kMemory, Tenant::word(file)})) == 0);
    REQUIRE(tenant.tell(tenant.client, 0x3d06,
                        Words(20, {Tenant::word(file), 1, kDevice, kDevice, kCopy})) == 0);
    tenant.close(file);
    let_go = [&] { REQUIRE(tenant.free(kCopy) == 0); };
  }
  SECTION("an import") {
    export_it();
    REQUIRE(tenant.tell(tenant.client, 0x3d0c,
                        Words(652, {Tenant::word(file), kDevice, kCopy}).with(648, 1)) == 0);
    tenant.close(file);
    let_go = [&] { REQUIRE(tenant.free(kCopy) == 0); };
  }
  SECTION("an object that was made with it") {
    REQUIRE(tenant.alloc(kDevice, kCopy, 0xf8, Words(48, {}).with(40, kMemory)) == 0);
    let_go = [&] { REQUIRE(tenant.free(kCopy) == 0); };
  }
  SECTION("a UVM range") {
    REQUIRE(tenant.map_external(uvm, 0x10000, tenant.client, kMemory) == 0);
    let_go = [&] {
      REQUIRE(tenant.status_of(uvm, 34, Words(24, {0x10000, 0, kPageSize}), 16) == 0);
    };
  }
  SECTION("a UVM file, whose range is freed in case a mapping keeps it open") {
    REQUIRE(tenant.map_external(uvm, 0x10000, tenant.client, kMemory) == 0);
    let_go = [&] {
      tenant.close(uvm);
      CHECK(host.requests.back() == 34);
    };
  }
  REQUIRE(tenant.free(kMemory) == 0);
  CHECK(tenant.counters.pinned_bytes == 3 * kPageSize);
  CHECK(tenant.pin(0x5c000030, 2) == 0x51);
  let_go();
  CHECK(tenant.counters.pinned_bytes == 0);
  CHECK(tenant.caller.pins() == 0);
  CHECK(tenant.pin(0x5c000030, 2) == 0);
}

TEST_CASE("nvidia: a pin goes with its device, its client or its file", "[nvidia]") {
  Host host;
  Tenant tenant(host);
  REQUIRE(tenant.pin(kMemory) == 0);
  CHECK(tenant.pin(kMemory) != 0);  // the driver's own failure charges nothing
  CHECK(tenant.counters.pinned_bytes == kPageSize);
  SECTION("device") { REQUIRE(tenant.free(kDevice) == 0); }
  SECTION("client") { REQUIRE(tenant.free(tenant.client) == 0); }
  SECTION("file, once those registered to it have gone too") {
    tenant.close(tenant.control);
    CHECK(tenant.counters.pinned_bytes == kPageSize);
    tenant.close(tenant.gpu);
    CHECK(host.requests.back() == escape(0x29, 16));
  }
  CHECK(tenant.counters.pinned_bytes == 0);
}

TEST_CASE("nvidia: the driver pins the worker's address, and the caller keeps its own",
          "[nvidia]") {
  Host host;
  Tenant tenant(host);
  uint64_t seen = 0;
  host.before_each = [&](uint32_t, uint64_t argument) {
    seen = *pointer_to<uint64_t>(argument + 24);
  };
  Words call(56, {tenant.client, kDevice, kMemory, 0x71, 0x40201010});
  call.with_wide(24, kRam).with(32, 99).with(48, kNone);
  CHECK(tenant.status_of(tenant.gpu, escape(0x27, 56), call, 40) == 0);
  CHECK(seen == tenant.caller.worker_ram);
  CHECK(call.at_byte(28) == kRam >> 32);
  CHECK(tenant.caller.shared == std::vector{kRead});
  CHECK(tenant.status_of(tenant.gpu, escape(0x27, 56), call.with_wide(32, ~uint64_t{0}), 40) ==
        0x1f);
  CHECK(tenant.status_of(tenant.gpu, escape(0x27, 56), call.with_wide(32, 99).with_wide(24, 0x1000),
                         40) == 0x1e);

  CHECK(tenant.arm(tenant.open("/dev/nvidiactl"), kMemory) == 0x56);
  REQUIRE(tenant.alloc_vram(kCopy) == 0);
  CHECK(tenant.arm(tenant.open("/dev/nvidia0"), kCopy) == 0);
}

TEST_CASE("nvidia: objects and ranges count towards a quota", "[nvidia]") {
  Host host;
  Tenant tenant(host, "nvidia.quota.objects = 5");
  const int uvm = tenant.open_uvm();
  CHECK(tenant.alloc_vram(kMemory) == 0);
  CHECK(tenant.status_of(uvm, 73, Words(24, {0x10000, 0, kPageSize}), 16) == 0);
  CHECK(tenant.alloc_vram(kCopy) == 0x51);
  CHECK(tenant.dup(kCopy, tenant.client, kMemory) == 0x51);
  CHECK(tenant.status_of(uvm, 73, Words(24, {0x20000, 0, kPageSize}), 16) == 0x51);
  tenant.close(uvm);
  CHECK(tenant.alloc_vram(kCopy) == 0);
}

}  // namespace
}  // namespace devgate::drivers::nvidia::test
