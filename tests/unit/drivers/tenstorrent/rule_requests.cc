#include "tests/unit/drivers/rule_requests.h"

#include <functional>

#include "drivers/tenstorrent/guard/guard.h"
#include "tests/unit/drivers/tenstorrent/rig.h"

namespace devgate::drivers::tenstorrent::test {
namespace {

constexpr uint32_t kNocRead = 0;
constexpr uint32_t kNocWrite = 2;
constexpr uint32_t kLinked = 0x40;

using Ask = std::function<std::string(Tenant&)>;

// The model's host is on Blackhole's first PCIe tile. Once `is_moved`, every register of this card
// reads as the second one's id.
class MovableCard final : public drivers::Backend {
  struct Registers final : drivers::DeviceMapping {
    const MovableCard* card = nullptr;
    std::unique_ptr<drivers::DeviceMapping> model;
    SysResult<> load(uint64_t offset, std::span<std::byte> to) override {
      if (!card->is_moved) return model->load(offset, to);
      std::ranges::fill(to, std::byte{0});
      to.front() = std::byte{11};
      return {};
    }
    SysResult<> store(uint64_t offset, std::span<const std::byte> from) override {
      return model->store(offset, from);
    }
  };
  struct File final : drivers::DriverFile {
    const MovableCard* card = nullptr;
    std::unique_ptr<drivers::DriverFile> model;
    SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) override {
      return model->ioctl(request, argument);
    }
    SysResult<std::vector<drivers::Pages>> pages(Extent, Access) override { return fail(ENODEV); }
    SysResult<std::unique_ptr<drivers::DeviceMapping>> map(Extent offsets, Access access) override {
      auto registers = std::make_unique<Registers>();
      registers->card = card;
      registers->model = TRY(model->map(offsets, access));
      return registers;
    }
  };

 public:
  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& node,
                                                       Access access) override {
    auto file = std::make_unique<File>();
    file->card = this;
    file->model = TRY(model->open(node, access));
    return file;
  }

  std::unique_ptr<drivers::Backend> model;
  bool is_moved = false;
};

std::string read_arc_from_second_tile(ModelCard& card, const Trial& trial) {
  auto owned = std::make_unique<MovableCard>();
  MovableCard& movable = *owned;
  movable.model = std::exchange(card.backend, std::move(owned));
  Tenant tenant(card, trial.overrides, trial.compute);
  movable.is_moved = true;
  return verdict(tenant.load(0x1FF3'0060));
}

Ask reading(Point name, uint64_t address) {
  return [=](Tenant& tenant) { return verdict(tenant.read(name, address)); };
}

Ask writing(Point name, uint64_t address) {
  return [=](Tenant& tenant) { return verdict(tenant.write(name, address, 0)); };
}

Ask starting(const NocRequest& request) {
  return [=](Tenant& tenant) { return verdict(tenant.request(request)); };
}

// Aims the tenant's window at DRAM, and gives its offset in one of the views of all windows.
uint64_t dram_in_view(Tenant& tenant, const ModelCard& card, uint64_t view) {
  REQUIRE(verdict(tenant.aim(Tenant::config_for(card.dram), 0)) == "ok");
  return view + tenant.window.offset - kMmapTlbUc;
}

std::map<std::string_view, Ask> requests_for(ModelCard& card) {
  const Point ethernet = card.wormhole ? Point{9, 0} : Point{20, 25};
  return {
      {"windows-uc", reading(card.dram, 0)},
      {"windows-wc",
       [&](Tenant& tenant) {
         return verdict(tenant.load(dram_in_view(tenant, card, kMmapTlbWc)));
       }},
      {"direct-windows",
       [&](Tenant& tenant) {
         return verdict(tenant.submit(gate::MapRequest{
             tenant.file_of(tenant.file), dram_in_view(tenant, card, guard::kMmapDirectWindows),
             card.window_size, kReadWrite, false, true}));
       }},

      {"tensix-l1", writing(card.tensix, 0)},
      {"dram", writing(card.dram, 0)},
      {"ethernet-l1", reading(ethernet, 0)},
      {"initiators", writing(card.tensix, kNiu)},
      {"niu-state", reading(card.tensix, kNiu + 0x100)},
      {"pcie-identity", reading(card.pcie, 0xFFFF'FFFF'FF00'0044)},
      {"arc-state-by-noc", reading(card.arc, card.arc_base + 0x1000'0000)},
      {"soft-reset", reading(card.tensix, kSoftReset)},
      {"ethernet-soft-reset", reading(ethernet, kSoftReset)},
      {"core-control", writing(card.tensix, 0xFFEF'0000)},
      {"ethernet-programs", writing(ethernet, 0x1'2000)},
      {"host-memory-by-noc",
       [&](Tenant& tenant) {
         const Tenant::Pinned host = tenant.pin(kPageSize, TENSTORRENT_PIN_PAGES_NOC_DMA).value();
         return verdict(tenant.read(card.pcie, host.noc));
       }},

      {"absent-tiles", reading(card.fused, 0)},
      {"overlay", writing(card.tensix, 0xFFB4'0000)},
      {"hanging-register", reading(card.tensix, 0xFFB1'1030)},
      {"core-private-ram", reading(card.tensix, 0xFFB1'4000)},
      {"arc-peripherals", reading(card.arc, card.arc_base + 0x8002'0000)},
      {"no-device-code", writing(card.tensix, kSoftReset)},
      {"messages", [](Tenant& tenant) { return verdict(tenant.store(0x1FF3'0074, 0xAA2B)); }},
      {"window-flags", [](Tenant& tenant) { return verdict(tenant.aim({.linked = 1}, 0)); }},

      {"length", starting({kNocRead, card.dram, 0, card.tensix, 0, 0})},
      {"alignment", starting({kNocWrite, card.tensix, 0, card.other_tensix, 8, 32})},
      {"bounds", starting({kNocRead, card.tensix, 0, card.dram, 0, 64})},
      {"request-flags", starting({kNocWrite | kLinked, card.tensix, 0, card.other_tensix, 0, 16})},
      {"pcie-dma",
       [&](Tenant& tenant) {
         const Tenant::Pinned host = tenant.pin(kPageSize).value();
         REQUIRE(verdict(tenant.aim(Tenant::config_for(card.dram), 0)) == "ok");
         return verdict(tenant.dma_to_device(host.bus + kPageSize, 0, 64, host.bus));
       }},
      {"hang",
       [&](Tenant& tenant) {
         Tenant with_code(card, "", true);
         REQUIRE(verdict(with_code.write(card.tensix, 0, model::kHangingProgram)) == "ok");
         REQUIRE(verdict(with_code.write(card.tensix, kSoftReset, 0)) == "ok");
         std::ignore = tenant.guard().check_health();  // as the worker's watchdog does
         return verdict(tenant.read(card.dram, 0));
       }},
  };
}

std::string try_rule(std::string_view rule, const Trial& trial) {
  ModelCard card{trial.profile == "wormhole"};
  REQUIRE(card.kind == trial.profile);
  if (rule == "arc-state" && !card.wormhole) return read_arc_from_second_tile(card, trial);
  const auto requests = requests_for(card);
  if (!requests.contains(rule)) return "";
  Tenant tenant(card, trial.overrides, trial.compute);
  return requests.at(rule)(tenant);
}

}  // namespace
}  // namespace devgate::drivers::tenstorrent::test

std::string devgate::test::try_tenstorrent_rule(std::string_view rule, const Trial& trial) {
  return drivers::tenstorrent::test::try_rule(rule, trial);
}
