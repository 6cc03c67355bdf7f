// The real gate and guard, over a Tenstorrent model.
#pragma once

#include <sys/mman.h>

#include "drivers/discovery/discovery.h"
#include "drivers/tenstorrent/common/abi.h"
#include "drivers/tenstorrent/guard/chip.h"
#include "drivers/tenstorrent/model/model.h"
#include "policy/base/cast.h"
#include "proxy/worker/backend/backends.h"
#include "proxy/worker/frontend/handles/message_caller.h"
#include "proxy/worker/gate/gate.h"
#include "tests/unit/support/family_rig.h"

namespace devgate::drivers::tenstorrent::test {

using namespace devgate::test;
using guard::Point;
using model::Harm;

inline constexpr uint64_t kSoftReset = 0xFFB1'21B0;
inline constexpr uint32_t kAllHeld = 0x4'7800;
inline constexpr uint64_t kNiu = 0xFFB2'0000;

// Allows every address of every tile, so that a denial is all that stands in the way.
inline constexpr std::string_view kEverything = R"(
[tenstorrent.guard.everything]
reason = "A test's."
check = "target"
tiles = ["tensix", "ethernet", "dram", "pcie", "arc", "other", "fused", "missing"]
access = "read-write"
)";

struct ModelCard {
  bool wormhole;
  std::string kind = wormhole ? "wormhole" : "blackhole";
  std::unique_ptr<drivers::ModelHost> host = backend::make_model_host();
  std::unique_ptr<drivers::Backend> backend =
      make_model(wormhole ? Chip::kWormhole : Chip::kBlackhole, *host, {"ffff:00:00.0"});

  // As clients name them.
  Point tensix = wormhole ? Point{18, 18} : Point{1, 2};
  Point other_tensix = wormhole ? Point{19, 19} : Point{2, 3};
  Point dram = wormhole ? Point{0, 0} : Point{17, 12};
  Point fused = wormhole ? Point{18, 27} : Point{16, 2};
  Point arc = wormhole ? Point{0, 10} : Point{8, 0};
  Point pcie = wormhole ? Point{0, 3} : Point{2, 0};
  uint64_t arc_base = wormhole ? 0x8'0000'0000 : 0;
  uint64_t l1_size = wormhole ? 0x16'E000 : 0x18'0000;
  uint64_t packet = wormhole ? 8192 : 16384;
  uint64_t window_size = wormhole ? 1 << 20 : 2 << 20;

  model::Journal journal() const { return model::journal_of(*backend); }
};

inline policy::Sources tenstorrent_sources(const std::string& overrides, bool compute = false) {
  policy::Sources sources = family_sources("tenstorrent");
  for (const Source& named : drivers::named_policies()) {
    if (compute && named.name.ends_with("/compute.named.toml")) sources.policies.push_back(named);
  }
  sources.policies.push_back({"site.toml", "version = 1\n" + overrides});
  return sources;
}

struct NocRequest {
  uint32_t control = 0;
  Point target;
  uint64_t target_address = 0;
  Point returned;
  uint64_t return_address = 0;
  uint64_t length = 0;
  uint32_t data = 0;
  uint32_t packet_tag = 0;
  Point start;  // of a multicast
};

class Tenant {
 public:
  struct Window {
    int32_t file = 0;
    uint32_t id = 0;
    uint64_t offset = 0;
  };

  explicit Tenant(ModelCard& card, const std::string& overrides = "", bool compute = false)
      : card_(card), loaded_(tenstorrent_sources(overrides, compute), card.kind) {
    const drivers::Device device = drivers::describe_model(*drivers::find_model("sim:" + card.kind),
                                                           loaded_.policy().profile, {});
    const Result<> granted =
        gate_.grant(device, loaded_.policy(), std::make_unique<BorrowedBackend>(*card.backend));
    if (!granted) FAIL(granted.error().message);
    file = open();
    window = allocate(file).value();
  }

  int32_t file = 0;
  Window window;

  const ipc::Counters& counters() const { return counters_; }
  drivers::Guard& guard() const { return *gate_.devices()[0]->guard(); }

  gate::Outcome submit(const gate::Request& request, std::span<std::byte> data = {}) {
    frontend::MessageCaller caller(connection_, [] { return false; });
    caller.add_memory(frontend::MessageCaller::kMainAddress, data);
    return gate_.submit(request, caller);
  }

  int32_t open() {
    return static_cast<int32_t>(
        submit(gate::OpenRequest{"/dev/tenstorrent/0", kReadWrite}).value());
  }
  void close(int32_t handle) { connection_.remove(handle); }
  gate::FileRef file_of(int32_t handle) const { return connection_.find<gate::OpenFile>(handle); }

  template <class T>
  Checked<T> call(uint32_t request, T argument, int32_t on = 0) {
    TRY(submit(gate::IoctlRequest{file_of(on == 0 ? file : on), request,
                                  frontend::MessageCaller::kMainAddress, true},
               bytes_of(argument)));
    return argument;
  }

  Checked<Window> allocate(int32_t on) {
    const auto made = TRY(call(TENSTORRENT_IOCTL_ALLOCATE_TLB,
                               tenstorrent_allocate_tlb{.in = {card_.window_size}}, on));
    return Window{on, made.out.id, made.out.mmap_offset_uc};
  }

  static tenstorrent_noc_tlb_config config_for(Point name, uint8_t noc = 0) {
    return {
        .x_end = static_cast<uint16_t>(name.x), .y_end = static_cast<uint16_t>(name.y), .noc = noc};
  }

  Checked<> aim(tenstorrent_noc_tlb_config config, uint64_t address) {
    config.addr = address - (address % card_.window_size);
    TRY(call(TENSTORRENT_IOCTL_CONFIGURE_TLB,
             tenstorrent_configure_tlb{.in = {window.id, 0, config}}, window.file));
    return {};
  }

  Checked<> transfer(uint64_t offset, std::span<std::byte> data, bool write, int32_t on = 0) {
    TRY(submit(gate::TransferRequest{file_of(on == 0 ? window.file : on), write, offset,
                                     data.size(), frontend::MessageCaller::kMainAddress},
               data));
    return {};
  }

  Checked<uint32_t> load(uint64_t offset) {
    uint32_t value = 0;
    TRY(transfer(offset, bytes_of(value), false));
    return value;
  }
  Checked<> store(uint64_t offset, uint32_t value) {
    return transfer(offset, bytes_of(value), true);
  }

  uint64_t in_window(uint64_t address) const {
    return window.offset + (address % card_.window_size);
  }

  Checked<uint32_t> read(Point name, uint64_t address, uint8_t noc = 0) {
    TRY(aim(config_for(name, noc), address));
    return load(in_window(address));
  }
  Checked<> write(Point name, uint64_t address, uint32_t value, uint8_t noc = 0) {
    TRY(aim(config_for(name, noc), address));
    return store(in_window(address), value);
  }

  // Fills in an initiator of `card.tensix`, and starts it.
  Checked<> request(const NocRequest& asked, uint64_t initiator = kNiu) {
    const auto set = [&](uint64_t offset, uint64_t value) {
      return write(card_.tensix, initiator + offset, low_word(value));
    };
    for (const auto& [at, name, address] : {std::tuple{0U, asked.target, asked.target_address},
                                            {0x0CU, asked.returned, asked.return_address}}) {
      const uint64_t coordinates =
          name.x | name.y << 6U | asked.start.x << 12U | asked.start.y << 18U;
      TRY(set(at, address));
      TRY(set(at + 4, card_.wormhole ? (address >> 32U) | coordinates << 4U : address >> 32U));
      if (!card_.wormhole) TRY(set(at + 8, coordinates));
    }
    TRY(set(0x18, asked.packet_tag));
    TRY(set(0x1C, asked.control));
    TRY(set(0x20, asked.length));
    if (!card_.wormhole) TRY(set(0x24, asked.length >> 32U));
    TRY(set(card_.wormhole ? 0x24 : 0x28, asked.data));
    return set(card_.wormhole ? 0x28 : 0x40, 1);
  }

  struct Pinned {
    std::shared_ptr<frontend::DmaBuffer> buffer;
    uint64_t bus = 0;
    uint64_t noc = 0;
    uint32_t& word(size_t index) const {
      return *pointer_to<uint32_t>(buffer->memory.address() + (4 * index));
    }
  };
  Checked<Pinned> pin(uint64_t size, uint32_t flags = 0) {
    const auto buffer = connection_.find<frontend::DmaBuffer>(
        static_cast<int32_t>(TRY(submit(gate::AllocateRequest{file_of(file), size}))));
    const auto pinned = TRY(call(TENSTORRENT_IOCTL_PIN_PAGES,
                                 tenstorrent_pin_pages{.in = {16, flags, buffer->address, size}}));
    return Pinned{buffer, pinned.out.physical_address, pinned.out.noc_address};
  }

  // As tt-umd does it. The chip's side is in `window`.
  Checked<> dma_to_device(uint64_t bus, uint64_t address, uint32_t size, uint64_t completion) {
    using Words = std::vector<std::pair<uint64_t, uint64_t>>;
    const uint64_t chip = in_window(address) - kMmapTlbUc;
    const Words wormhole{{0x2C, 1},
                         {0xA8, 0},
                         {0x300, 0x10},
                         {0xCC, completion},
                         {0xD0, completion >> 32U},
                         {0xDC, 0xFACA},
                         {0xD4, 0},
                         {0xD8, 0},
                         {0x308, size},
                         {0x30C, bus},
                         {0x310, bus >> 32U},
                         {0x314, chip},
                         {0x318, 0},
                         {0x30, 0}};
    const Words blackhole{{0x188, 0x28}, {0x190, completion}, {0x194, completion >> 32U},
                          {0x1A0, 0},    {0x1A4, 0},          {0x1A8, 0xFACA},
                          {0x100, 1},    {0x120, bus},        {0x124, bus >> 32U},
                          {0x128, chip}, {0x12C, 0},          {0x11C, size},
                          {0x104, 1}};
    for (const auto& [offset, value] : card_.wormhole ? wormhole : blackhole)
      TRY(store(kMmapBar2 + offset, low_word(value)));
    return {};
  }

 private:
  ModelCard& card_;
  Loaded loaded_;
  ipc::Counters counters_;
  gate::AuditLog audit_{os::UniqueFd(::memfd_create("audit", MFD_CLOEXEC)), "box", counters_};
  gate::Gate gate_{audit_};
  frontend::Connection connection_{1, nullptr};
};

}  // namespace devgate::drivers::tenstorrent::test
