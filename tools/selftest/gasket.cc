// TPU v4 and v4lite on the gasket driver.
#include "drivers/tpu/gasket_abi.h"
#include "tools/selftest/family.h"
#include "tools/selftest/tpu_model.h"

namespace devgate::selftest {
namespace {

constexpr const char* kAccel = "accel";

Outcome<> open_chip(Bench& bench) { return bench.open(kAccel); }

Finding map_page(Bench& bench) {
  const client::Buffer page = TRY(check(bench.file(kAccel).allocate(kPageSize), "a DMA buffer"));
  const tpu::gasket_page_table_ioctl mapping{.size = kPageSize, .host_address = page.dma_address()};
  TRY(bench.call(kAccel, tpu::GASKET_IOCTL_MAP_BUFFER, mapping));
  TRY(bench.call(kAccel, tpu::GASKET_IOCTL_UNMAP_BUFFER, mapping));
  return "mapped and unmapped a page";
}

Finding register_interrupt(Bench& bench) {
  constexpr uint64_t kFirstSource = 0x9'0000;  // in BAR2, on both chips
  const client::Event event = TRY(check(bench.file(kAccel).create_event(), "an event"));
  TRY(bench.call(
      kAccel, tpu::GASKET_IOCTL_REGISTER_INTERRUPT,
      tpu::gasket_interrupt_mapping{
          .event_fd = as_register(event.number()), .bar_index = 2, .reg_offset = kFirstSource}));
  TRY(bench.call_with_value(kAccel, tpu::GASKET_IOCTL_UNREGISTER_INTERRUPT, 0));
  return "registered and unregistered vector 0";
}

}  // namespace

Family gasket_family() {
  return {"gasket",
          &open_chip,
          {{"dma-mapping", &map_page}, {"interrupt", &register_interrupt}},
          {{"page-table-query", {"GASKET_IOCTL_NUMBER_PAGE_TABLES"}},
           {"other-page-table", {"GASKET_IOCTL_UNMAP_BUFFER", "page_table_index=1", "size=4096"}},
           {"hidden-register", {"read", "region=bar0", "offset=0x250000", "length=8"}}},
          &tpu_model_memory,
          true};
}

}  // namespace devgate::selftest
