// TPU v4 and v4lite on the gasket driver, and what the models of TPUs on vfio-pci add.
#include "drivers/selftest/suite.h"
#include "drivers/tpu/common/gasket_abi.h"
#include "drivers/tpu/model/model_registers.h"
#include "drivers/vfio/family.h"

namespace devgate::drivers::tpu {
namespace {

using namespace selftest;

constexpr const char* kAccel = "accel";

Outcome<> open_chip(Fixture& fixture) { return fixture.open(kAccel); }

CaseResult map_page(Fixture& fixture) {
  const client::Buffer page = TRY(check(fixture.file(kAccel).allocate(kPageSize), "a DMA buffer"));
  const gasket_page_table_ioctl mapping{.size = kPageSize, .host_address = page.dma_address()};
  TRY(fixture.call(kAccel, GASKET_IOCTL_MAP_BUFFER, mapping));
  TRY(fixture.call(kAccel, GASKET_IOCTL_UNMAP_BUFFER, mapping));
  return "mapped and unmapped a page";
}

CaseResult register_interrupt(Fixture& fixture) {
  constexpr uint64_t kFirstSource = 0x9'0000;  // in BAR2, on both chips
  const client::Event event = TRY(check(fixture.file(kAccel).create_event(), "an event"));
  TRY(fixture.call(
      kAccel, GASKET_IOCTL_REGISTER_INTERRUPT,
      gasket_interrupt_mapping{
          .event_fd = as_register(event.number()), .bar_index = 2, .reg_offset = kFirstSource}));
  TRY(fixture.call_with_value(kAccel, GASKET_IOCTL_UNREGISTER_INTERRUPT, 0));
  return "registered and unregistered vector 0";
}

// Skips on hardware, where a write at a guessed offset could hit a register.
FoundMemory model_memory(Fixture& fixture) {
  if (fixture.device().model.empty()) return skipped(kNoKnownMemory);
  return memory_at(fixture, {"bar2", dma::kChipMemory, kPageSize});
}

std::optional<uint64_t> ioctls_in_journal(Fixture& fixture) {
  if (fixture.device().model.empty()) return std::nullopt;
  uint64_t count = 0;
  const FoundMemory found = memory_at(fixture, {"bar0", journal::kIoctlCount, sizeof(count)});
  if (!found || !(*found)->read(bytes_of(count)).ok()) return std::nullopt;
  return count;
}

}  // namespace

std::vector<Suite> self_tests() {
  Suite on_vfio = vfio::self_tests().front();
  on_vfio.profile = "tpu-vfio";
  on_vfio.memory = &model_memory;
  on_vfio.ioctls_seen = &ioctls_in_journal;
  return {on_vfio,
          {"gasket",
           &open_chip,
           {{"dma-mapping", &map_page}, {"interrupt", &register_interrupt}},
           {{"page-table-query", {"GASKET_IOCTL_NUMBER_PAGE_TABLES"}},
            {"other-page-table", {"GASKET_IOCTL_UNMAP_BUFFER", "page_table_index=1", "size=4096"}},
            {"hidden-register", {"read", "region=bar0", "offset=0x250000", "length=8"}}},
           &model_memory,
           true,
           &ioctls_in_journal}};
}

}  // namespace devgate::drivers::tpu
