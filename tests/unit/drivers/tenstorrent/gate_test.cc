// The Tenstorrent profile's conventions, its quotas, and what passes between tenants.
#include "drivers/tenstorrent/guard/guard.h"
#include "drivers/tenstorrent/guard/resources.h"
#include "proxy/hand_over/steps.h"
#include "proxy/os/files.h"
#include "tests/unit/drivers/tenstorrent/rig.h"
#include "tests/unit/support/temporary_dir.h"

namespace devgate::drivers::tenstorrent::test {
namespace {

TEST_CASE("Tenstorrent: the profile has all 17 requests at the driver's sizes", "[tenstorrent]") {
  const Loaded loaded(tenstorrent_sources(""), "blackhole");
  const std::array<size_t, 17> sizes{sizeof(tenstorrent_get_device_info),
                                     0,
                                     sizeof(tenstorrent_query_mappings_in),
                                     sizeof(tenstorrent_allocate_dma_buf),
                                     0,
                                     sizeof(tenstorrent_get_driver_info),
                                     sizeof(tenstorrent_reset_device),
                                     sizeof(tenstorrent_pin_pages),
                                     sizeof(tenstorrent_lock_ctl),
                                     sizeof(tenstorrent_map_peer_bar),
                                     sizeof(tenstorrent_unpin_pages),
                                     sizeof(tenstorrent_allocate_tlb),
                                     sizeof(tenstorrent_free_tlb),
                                     sizeof(tenstorrent_configure_tlb::in),
                                     sizeof(tenstorrent_set_noc_cleanup),
                                     sizeof(tenstorrent_power_state),
                                     sizeof(tenstorrent_export_tlb_dmabuf)};
  CHECK(loaded.policy().profile.ioctls.size() == sizes.size());
  for (uint32_t request = 0xFA00; const size_t size : sizes) {
    const policy::Ioctl* ioctl = loaded.policy().profile.find_ioctl(0, request++);
    REQUIRE(ioctl != nullptr);
    CHECK(ioctl->size + (ioctl->output ? ioctl->output->least : 0) == size);
  }
  CHECK(Loaded::named(loaded.policy().profile.regions, "direct_windows").offsets.start ==
        guard::kMmapDirectWindows);
  CHECK(verdict(loaded.decide("TENSTORRENT_IOCTL_RESET_DEVICE")) == "reset EPERM");
  CHECK(verdict(loaded.decide("TENSTORRENT_IOCTL_MAP_PEER_BAR")) == "peer-bar EPERM");
  CHECK(verdict(loaded.decide("TENSTORRENT_IOCTL_EXPORT_TLB_DMABUF")) == "export EOPNOTSUPP");
}

TEST_CASE("Tenstorrent: exactly the output size is written and it has a cap", "[tenstorrent]") {
  ModelCard card{false};
  Tenant tenant(card);
  using Words = std::array<uint32_t, 1030>;
  const auto ask = [&](uint32_t request, uint32_t size) {
    Words words{};
    words.fill(7);
    words[0] = size;
    return tenant.call(request, words);
  };
  CHECK(ask(TENSTORRENT_IOCTL_GET_DEVICE_INFO, 0).value()[1] == 7);
  const Words part = ask(TENSTORRENT_IOCTL_GET_DEVICE_INFO, 6).value();
  CHECK(std::tuple(part[0], part[1], part[2], part[3]) == std::tuple(6U, 20U, 0x1E52U, 7U));
  const Words whole = ask(TENSTORRENT_IOCTL_GET_DEVICE_INFO, 4096).value();
  CHECK(std::tuple(whole[2], whole[6], whole[1024], whole[1025]) ==
        std::tuple(0xB140'1E52U, 0U, 0U, 7U));
  CHECK(verdict(tenant.call(TENSTORRENT_IOCTL_GET_DRIVER_INFO, uint32_t{0})) ==
        "ok");  // the input alone
  const Words two = ask(TENSTORRENT_IOCTL_QUERY_MAPPINGS, 2).value();
  CHECK(std::tuple(two[2], two[8], two[14]) == std::tuple(1U, 2U, 7U));

  const uint64_t seen = card.journal().ioctls;
  CHECK(verdict(ask(TENSTORRENT_IOCTL_GET_DEVICE_INFO, 4097)) == "gate.malformed EINVAL");
  CHECK(verdict(ask(TENSTORRENT_IOCTL_QUERY_MAPPINGS, 0xFFFF'FFFF)) == "gate.malformed EINVAL");
  CHECK(verdict(ask(0xFA11, 0)) == "gate.unknown-ioctl EINVAL");
  CHECK(card.journal().ioctls == seen);
}

TEST_CASE("Tenstorrent: pins are known by the caller's address and charged until they end",
          "[tenstorrent]") {
  ModelCard card{false};
  Tenant tenant(card);
  const uint64_t address = tenant.pin(2 * kPageSize).value().buffer->address;
  const auto pin = [&](uint64_t size) {
    return verdict(tenant.call(TENSTORRENT_IOCTL_PIN_PAGES,
                               tenstorrent_pin_pages{.in = {8, 0, address, size}}));
  };
  const auto unpin = [&](uint64_t size) {
    return verdict(
        tenant.call(TENSTORRENT_IOCTL_UNPIN_PAGES, tenstorrent_unpin_pages{{address, size}}));
  };
  CHECK(pin(2 * kPageSize) == "gate.pinned-twice EEXIST");
  CHECK(pin(3 * kPageSize) == "gate.bad-address EFAULT");
  CHECK(pin(0) == "gate.malformed EINVAL");
  CHECK(unpin(kPageSize) == "gate.not-mapped EINVAL");
  CHECK(tenant.counters().pinned_bytes == 2 * kPageSize);
  CHECK(unpin(2 * kPageSize) == "ok");
  CHECK(tenant.counters().pinned_bytes == 0);
  CHECK(pin(kPageSize) == "ok");
  const uint64_t seen = card.journal().ioctls;
  tenant.close(tenant.file);
  CHECK(card.journal().ioctls == seen + 1);  // unpinned by hand, as a mapping could keep the file
  CHECK(tenant.counters().pinned_bytes == 0);
}

TEST_CASE("Tenstorrent: windows and buffers stop at their quotas and return with their file",
          "[tenstorrent]") {
  ModelCard card{true};
  Tenant tenant(card,
                "wormhole.quota = { windows = 3, dma_buffers = 2, dma_buffer_bytes = '12 KiB' }");
  const auto buffer = [&](int32_t file, uint8_t index, uint32_t pages) {
    return tenant.call(TENSTORRENT_IOCTL_ALLOCATE_DMA_BUF,
                       tenstorrent_allocate_dma_buf{.in = {pages * 4096, index}}, file);
  };
  for (int round = 0; round < 2; ++round) {
    const int32_t file = tenant.open();
    const uint32_t id = tenant.allocate(file).value().id;
    REQUIRE(tenant.allocate(file).has_value());
    CHECK(verdict(tenant.allocate(file)) == "quota.windows ENOMEM");
    CHECK(verdict(tenant.call(TENSTORRENT_IOCTL_FREE_TLB, id)) == "guard.window EPERM");
    CHECK(verdict(tenant.call(TENSTORRENT_IOCTL_FREE_TLB, id, file)) == "ok");
    CHECK(verdict(tenant.allocate(file)) == "ok");
    CHECK(detail_of(buffer(file, 0, 4)) == "wanted=16384 used=0 limit=12288 bytes");
    CHECK(verdict(buffer(file, 0, 1)) == "ok");
    CHECK(verdict(buffer(file, 1, 1)) == "ok");
    CHECK(detail_of(buffer(file, 2, 1)) == "wanted=1 used=2 limit=2 buffers");
    tenant.close(file);
  }
}

// An ordinary file stands in for the node: the kernel keeps any file open for a mapping.
TEST_CASE("Tenstorrent: a buffer stays charged for as long as a mapping keeps its file",
          "[tenstorrent]") {
  const TemporaryDir dir;
  const std::string node = dir.path() / "node";
  REQUIRE(os::write_file(node, std::string(kPageSize, 'x'), O_CREAT).has_value());
  const auto kernel = backend::make_kernel_backend();
  auto first = kernel->open(node, kReadWrite).value();
  const auto second = kernel->open(node, kReadWrite).value();
  guard::Resources resources;
  resources.set_limits({.guard_quotas = {{"dma_buffers", 1}, {"dma_buffer_bytes", kPageSize}}});
  resources.add_buffer(*first, {.in = {kPageSize}});
  REQUIRE(resources.note_direct_mapping(*first).has_value());
  auto mapping = first->map({0, kPageSize}, kReadWrite).value();
  resources.close(*first);
  first.reset();
  CHECK(verdict(resources.check_room_for_buffer(*second, kPageSize)) == "quota.dma-buffers ENOMEM");
  char letter = 0;
  CHECK(mapping->load(5, bytes_of(letter)).has_value());
  CHECK(letter == 'x');
  CHECK(mapping->load(kPageSize, bytes_of(letter)).error() == Errno{EFAULT});
  mapping.reset();
  CHECK(verdict(resources.check_room_for_buffer(*second, kPageSize)) == "ok");
}

TEST_CASE("Tenstorrent: a direct window shows only DRAM and is never aimed again",
          "[tenstorrent]") {
  ModelCard card{false};
  Tenant tenant(card);
  const uint64_t place = tenant.window.offset - kMmapTlbUc;
  const auto map = [&](uint64_t view) {
    return verdict(tenant.submit(gate::MapRequest{.file = tenant.file_of(tenant.file),
                                                  .offset = view + place,
                                                  .length = card.window_size,
                                                  .access = kReadWrite,
                                                  .direct = true}));
  };
  CHECK(map(guard::kMmapDirectWindows) == "guard.window EPERM");
  REQUIRE(tenant.aim(Tenant::config_for(card.tensix), 0).has_value());
  CHECK(map(guard::kMmapDirectWindows) == "guard.no-target EPERM");
  REQUIRE(tenant.aim(Tenant::config_for(card.dram), 0xFFA0'0000).has_value());
  CHECK(map(guard::kMmapDirectWindows) == "overlay EPERM");
  REQUIRE(tenant.aim(Tenant::config_for(card.dram), 0).has_value());
  CHECK(map(kMmapTlbWc) == "gate.not-direct EINVAL");
  CHECK(map(guard::kMmapDirectWindows) == "ok");
  CHECK(verdict(tenant.aim(Tenant::config_for(card.tensix), 0)) == "guard.fixed-window EBUSY");
  CHECK(verdict(tenant.store(0x1FC0'0000 + (12 * tenant.window.id), 1)) ==
        "guard.fixed-window EBUSY");
  CHECK(verdict(tenant.call(TENSTORRENT_IOCTL_FREE_TLB, tenant.window.id)) ==
        "guard.fixed-window EBUSY");
}

TEST_CASE("Tenstorrent: the next tenant finds neither data nor a cleanup write", "[tenstorrent]") {
  const bool handed_over = GENERATE(true, false);
  ModelCard card{GENERATE(true, false)};
  const Point last_bank = card.wormhole ? Point{5, 7} : Point{18, 23};
  const std::vector<std::pair<Point, uint64_t>> places{
      {card.tensix, 0},
      {card.other_tensix, card.l1_size - 4},
      {card.dram, 0x1000},
      {last_bank, card.wormhole ? 0x7FFF'FFFC : 0xFEFF'FFFC},
      {card.wormhole ? Point{1, 0} : Point{20, 25}, 0x2'0000}};
  {
    Tenant first(card, "", true);
    for (const auto& [name, address] : std::span(places).subspan(1))
      REQUIRE(first.write(name, address, 0xBAD).has_value());
    const tenstorrent_set_noc_cleanup cleanup{
        32, 0, 1,    static_cast<uint8_t>(card.tensix.x), static_cast<uint8_t>(card.tensix.y), 0,
        0,  0, 0xBAD};
    REQUIRE(first.call(TENSTORRENT_IOCTL_SET_NOC_CLEANUP, cleanup).has_value());
  }
  if (handed_over) {
    const Loaded loaded(tenstorrent_sources(""), card.kind);
    const policy::Profile& profile = loaded.policy().profile;
    const drivers::Device device =
        drivers::describe_model(*drivers::find_model("sim:" + card.kind), profile, {});
    const Result<> done =
        hand_over::run_steps(device, loaded.policy(), *card.backend, [](const std::string&) {});
    CHECK((done ? "ok" : done.error().message) == "ok");
    CHECK(card.journal().resets == 1);
  }
  Tenant second(card);
  CHECK(verdict(second.load(second.window.offset)) == "guard.window EPERM");
  for (const auto& [name, address] : places)
    CHECK(second.read(name, address).value() == (handed_over ? 0 : 0xBAD));
  CHECK(card.journal().harm_count == 0);
}

TEST_CASE("Tenstorrent: a tenant's reset is refused and one from outside is survived",
          "[tenstorrent]") {
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card);
  REQUIRE(tenant.write(card.dram, 0, 5).has_value());
  const Tenant::Pinned host = tenant.pin(kPageSize).value();
  tenstorrent_reset_device reset{{8, TENSTORRENT_RESET_DEVICE_ASIC_RESET}};
  CHECK(verdict(tenant.call(TENSTORRENT_IOCTL_RESET_DEVICE, reset, tenant.open())) ==
        "reset EPERM");
  CHECK(tenant.load(tenant.window.offset).value() == 5);

  const auto outside = card.backend->open("", kReadWrite).value();
  for (const uint32_t kind :
       {TENSTORRENT_RESET_DEVICE_ASIC_RESET, TENSTORRENT_RESET_DEVICE_POST_RESET}) {
    reset.in.flags = kind;
    REQUIRE(outside->ioctl(TENSTORRENT_IOCTL_RESET_DEVICE, address_of(&reset)).has_value());
  }
  if (GENERATE(true, false)) {
    CHECK(verdict(tenant.load(tenant.window.offset)) == "driver EFAULT");
  } else {
    CHECK(verdict(tenant.dma_to_device(host.bus, 0, 4, host.bus)) == "driver ENODEV");
  }
  CHECK(verdict(tenant.load(tenant.window.offset)) == "driver ENODEV");
  CHECK(verdict(tenant.allocate(tenant.file)) == "driver ENODEV");
  CHECK(verdict(tenant.guard().check_health()) == "ok");
  tenant.window = tenant.allocate(tenant.open()).value();
  CHECK(tenant.read(card.dram, 0).value() == 5);
}

TEST_CASE("Tenstorrent: a hang is noticed and the chip is then left alone", "[tenstorrent]") {
  ModelCard card{GENERATE(true, false)};
  Tenant tenant(card, "", true);
  REQUIRE(tenant.write(card.tensix, 0, model::kHangingProgram).has_value());
  CHECK(verdict(tenant.guard().check_health()) == "ok");
  REQUIRE(tenant.write(card.tensix, kSoftReset, 0).has_value());
  CHECK(verdict(tenant.guard().check_health()) == "hang EIO");
  CHECK(verdict(tenant.read(card.dram, 0)) == "guard.unreachable EIO");
}

TEST_CASE("Tenstorrent: a faulty guard rule is refused with its line and cause", "[tenstorrent]") {
  const std::string target = "check = 'target'\naccess = 'none'\n";
  for (const auto& [text, fault] : std::vector<std::pair<std::string, std::string>>{
           {"check = 'lenght'", "unknown value 'lenght'"},
           {"check = 'cores'", "rule 'mine' makes this check; take its id to replace it"},
           {"check = 'length'\nmax = 1", "unknown key 'max'"},
           {target + "tiles = []", "tiles: the list is empty"},
           {target + "tiles = ['tensix']\nat = [[18, 18]]", "at: expected raw NoC 0 coordinates"},
           {target + "tiles = ['tensix']\nranges = [[4, 0]]",
            "ranges: the range is empty, or wraps"},
           {target + "tiles = ['tensix']\nranges = [[0x1_0000_0010, 4]]",
            "this is an alias of tensix address 0x10"},
       }) {
    const Loaded loaded(tenstorrent_sources("[wormhole.guard.mine]\nreason = 'r'\n" + text),
                        "wormhole");
    const std::string message = drivers::make_guard(loaded.policy()).error().message;
    CAPTURE(message);
    CHECK(message.find(".toml:") < message.find(fault));
    CHECK(message.find(fault) != std::string::npos);
  }
}

}  // namespace
}  // namespace devgate::drivers::tenstorrent::test
