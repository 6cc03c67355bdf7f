#include "tests/unit/drivers/rule_requests.h"

#include "tests/unit/drivers/nvidia/rig.h"

namespace devgate::test {

std::string try_nvidia_rule(std::string_view rule, const Trial& trial) {
  using drivers::nvidia::test::kDevice, drivers::nvidia::test::kSubdevice,
      drivers::nvidia::test::Tenant, drivers::nvidia::test::Words;
  constexpr uint32_t kObject = 0x5c000004;
  drivers::nvidia::test::Host host;
  Tenant tenant(host, trial.overrides);
  const auto map = [&](int file, uint64_t offset) {
    const gate::MapRequest request{
        tenant.caller.files.at(file), offset, kPageSize, kReadWrite, false, true};
    return verdict(tenant.gate.submit(request, tenant.caller));
  };
  if (rule == "processes")
    return tenant.tell(kSubdevice, 0x2080018d, Words(3812, {0, 0x2080})) == 0 ? "ok" : "refused";
  if (rule == "uvm") return map(tenant.open_uvm(), 0x10000);
  if (rule == "rm") {
    const int file = tenant.open("/dev/nvidia0");
    REQUIRE(tenant.alloc_vram(kObject) == 0);
    REQUIRE(tenant.arm(file, kObject) == 0);
    return map(file, 0);
  }

  // A refusal is a status like the driver's own, so what tells is whether the driver was asked.
  host.requests.clear();
  if (rule == "timeslice-cap") {
    tenant.tell(kDevice, 0xa06c0103, Words(8, {1'000'000}));
  } else if (rule == "event-class") {
    tenant.alloc(kSubdevice, kObject, 0x79,
                 Words(24, {tenant.client, 0, 0x78, 0, Tenant::word(tenant.gpu)}));
  } else if (rule == "own-address-space") {
    tenant.alloc(kDevice, kObject, 0x90f1, Words(56, {2}));
  } else if (rule == "address-space-flags") {
    tenant.alloc(kDevice, kObject, 0x90f1, Words(56, {0, 0x10}));
  } else {
    return "";
  }
  return host.requests.empty() ? "refused" : "ok";
}

}  // namespace devgate::test
