#include "tests/unit/drivers/rule_requests.h"

#include "tests/unit/drivers/upmem/rig.h"

namespace devgate::drivers::upmem::test {
namespace {

// Each sets a value that its rule does not list.
std::string try_rule(std::string_view rule, const Trial& trial) {
  const std::map<std::string_view, Words> requests{
      {"clock", {0x01FF'0000'0000'FF04}},
      {"pc-mode", {0x1100'0002'FF00'00BF, 0x33A4'0000'0000'0005}},
      {"thermal", {0x01FF'0000'00FF'0006}},
      {"bit-order", {kReset, kOrder | 1}},
      {"carousel", {0x01FF'0000'00FF'FF01}},
      {"repair", {0x1100'02FF'00A5'017F, 0x3300'0000'0000'0200}},
      {"mram-mux", switch_mux(2)},
      {"dram-timing", {kDmaControl, dma_frame(0x20, 0)}},
      {"dram-refresh", {kDmaControl, dma_frame(0x24, 0)}},
      {"read-back", {kDmaControl, dma_frame(0xFF, 0)}},
  };
  if (!requests.contains(rule)) return "";
  ModelRank rank{trial.profile == "upmem-v1a"};
  REQUIRE(rank.kind == trial.profile);
  RankTenant tenant(rank, trial.overrides);
  tenant.start();
  return verdict(tenant.send(requests.at(rule)));
}

}  // namespace
}  // namespace devgate::drivers::upmem::test

std::string devgate::test::try_upmem_rule(std::string_view rule, const Trial& trial) {
  return drivers::upmem::test::try_rule(rule, trial);
}
