// The real gate and guard, over a UPMEM model. The words are written out anew, not the guard's.
#pragma once

#include <sys/mman.h>

#include "drivers/discovery/discovery.h"
#include "drivers/upmem/common/abi.h"
#include "drivers/upmem/model/model.h"
#include "policy/base/cast.h"
#include "proxy/hand_over/steps.h"
#include "proxy/worker/backend/backends.h"
#include "proxy/worker/frontend/handles/message_caller.h"
#include "proxy/worker/gate/gate.h"
#include "tests/unit/support/family_rig.h"

namespace devgate::drivers::upmem::test {

using namespace devgate::test;
using Words = std::vector<uint64_t>;

inline constexpr uint64_t kReset = 0x01FF'0000'0000'FF08;
inline constexpr uint64_t kOrder = 0x0100'E4E4'E4E4'0000;
inline constexpr uint64_t kPlain = 0x1100'0000'0000'0000;
inline constexpr uint64_t kAddressing = 0x1100'0000'0000'0002;
inline constexpr uint64_t kInjecting = 0x1100'0000'0002'003F;
inline constexpr uint64_t kDmaControl = 0x1100'0000'02FF'003F;
inline constexpr uint64_t kFlush = 0x33A6'0000'0000'0000;

inline Words select_all() { return {kPlain, 0x3300'0000'0002'FF08}; }
inline Words select_dpu(uint64_t dpu) { return {kAddressing, 0x3300'0000'02FF'000A | dpu << 8}; }
inline Words select_group(uint64_t group) {
  return {kAddressing, 0x3300'0000'02FF'0009 | group << 8};
}
inline Words join_group(uint64_t group) {
  return {kAddressing, 0x3300'0000'02FF'000C | group << 8};
}
inline Words boot(uint64_t bit) {
  return {kInjecting, 0x3398'2000'00E3'7D00 | bit >> 4 | (bit & 15) << 4};
}

inline uint64_t dma_frame(uint64_t number, uint64_t value) {
  return 0x33A7'2060'6060'6060 | number >> 4 | (number & 15) << 8 | value >> 4 << 16 |
         (value & 15) << 24;
}

inline Words switch_mux(uint64_t side) {
  return {kDmaControl, dma_frame(0x80, side), dma_frame(0x82, side), dma_frame(0x84, side), kFlush};
}

inline uint64_t spread(uint64_t value, std::initializer_list<int> bits) {
  uint64_t word = 0;
  for (const int bit : bits) word |= (std::exchange(value, value >> 1) & 1) << bit;
  return word;
}

inline Words write_wram(uint64_t index, uint32_t value) {
  return {0x1100'9944'0000'03FF | spread(index >> 5, {32, 31, 30, 29, 28}) | index >> 10 << 16,
          0x3360'7C00'0000'0000 | spread(index, {38, 39, 55, 40, 41}) | value};
}
inline Words read_wram(uint64_t index) {
  return {kInjecting, 0x3399'4400'0063'7000 | spread(index, {6, 7, 0, 1, 2, 3, 39, 38, 37, 36}) |
                          index >> 10 << 24};
}
inline Words write_iram(uint64_t index, uint64_t instruction) {
  return {0x1100'0002'4700'00FF | index >> 8 << 16,
          0x3300'0000'0000'0000 | (index & 0xFF) << 48 | instruction};
}
inline Words read_iram(uint64_t index, uint64_t byte = 0) {
  return {0x1100'0000'0000'0003, 0x3300'0000'0240'0000 | byte << 16 | index};
}

inline void must(const Checked<>& outcome) {
  if (!outcome) FAIL(verdict(outcome) << " " << outcome.error().detail);
}

inline policy::Sources upmem_sources(const std::string& overrides) {
  policy::Sources sources = family_sources("upmem");
  sources.policies.push_back({"site.toml", "version = 1\n" + overrides});
  return sources;
}

struct ModelRank {
  bool v1a;
  drivers::ModelSettings settings;
  std::string kind = v1a ? "upmem-v1a" : "upmem-v1b";
  std::unique_ptr<drivers::ModelHost> host = backend::make_model_host();
  std::unique_ptr<drivers::Backend> backend =
      make_model(v1a ? Chip::kV1A : Chip::kV1B, *host, settings);
  uint64_t run_bits = v1a ? 64 : 16;
  uint64_t wram_words = v1a ? 16384 : 15872;
  uint64_t iram_instructions = v1a ? 4096 : 3968;

  model::Journal journal() const { return model::journal_of(*backend); }

  drivers::Device device(const policy::Policy& policy) const {
    return drivers::describe_model(*drivers::find_model("sim:" + kind), policy.profile, {});
  }

  std::string hand_over(const std::string& overrides = "") const {
    const Loaded loaded(upmem_sources(overrides), kind);
    const Result<> done = hand_over::run_steps(device(loaded.policy()), loaded.policy(), *backend,
                                               [](const std::string&) {});
    return done ? "ok" : done.error().message;
  }
};

class RankTenant {
 public:
  explicit RankTenant(ModelRank& rank, const std::string& overrides = "")
      : loaded_(upmem_sources(overrides), rank.kind) {
    const Result<> granted = gate_.grant(rank.device(loaded_.policy()), loaded_.policy(),
                                         std::make_unique<BorrowedBackend>(*rank.backend));
    if (!granted) FAIL(granted.error().message);
    reopen();
  }

  void reopen() {
    connection_.remove(file_);
    file_ = static_cast<int32_t>(
        submit(gate::OpenRequest{"/dev/dpu_rank0", kReadWrite}, {}, {}).value());
  }

  // `memory` is all that the caller has, at its own address.
  template <class T>
  Checked<T> call(uint32_t request, T argument, std::span<uint64_t> memory = {}) {
    TRY(submit(gate::IoctlRequest{connection_.find<gate::OpenFile>(file_), request,
                                  frontend::MessageCaller::kMainAddress, true},
               bytes_of(argument), std::as_writable_bytes(memory)));
    return argument;
  }

  gate::Outcome debug_mode(uint64_t value) {
    return submit(gate::IoctlRequest{connection_.find<gate::OpenFile>(file_),
                                     DPU_RANK_IOCTL_DEBUG_MODE, value},
                  {}, {});
  }

  // Stops at the first refusal.
  Checked<> send(const Words& words, uint64_t cis = 0xFF) {
    for (const uint64_t word : words) {
      Commands commands{};
      for (size_t ci = 0; ci < kCis; ++ci) commands[ci] = (cis >> ci & 1) != 0 ? word : 0;
      TRY(call(DPU_RANK_IOCTL_COMMIT_COMMANDS, commands));
    }
    return {};
  }

  void start() {
    must(send({kReset, kOrder}));
    must(send(select_all()));
  }

  Commands results() { return call(DPU_RANK_IOCTL_UPDATE_COMMANDS, Commands{}).value(); }

  // Each of `slots` gets the whole of `data`.
  Checked<> transfer(uint32_t request, uint64_t slots, uint64_t offset, std::span<uint64_t> data) {
    dpu_transfer_mram matrix{.offset_in_mram = low_word(offset),
                             .size = low_word(data.size_bytes())};
    for (size_t slot = 0; slot < kSlots; ++slot)
      matrix.ptr[slot] = (slots >> slot & 1) != 0 ? address_of(data.data()) : 0;
    TRY(call(request, matrix, data));
    return {};
  }

  Checked<> write(uint64_t slots, uint64_t offset, uint64_t value) {
    return transfer(DPU_RANK_IOCTL_WRITE_TO_RANK, slots, offset, {&value, 1});
  }

  Checked<uint64_t> read(size_t slot, uint64_t offset) {
    uint64_t value = 1;
    TRY(transfer(DPU_RANK_IOCTL_READ_FROM_RANK, uint64_t{1} << slot, offset, {&value, 1}));
    return value;
  }

 private:
  gate::Outcome submit(const gate::Request& request, std::span<std::byte> argument,
                       std::span<std::byte> memory) {
    frontend::MessageCaller caller(connection_, [] { return false; });
    caller.add_memory(frontend::MessageCaller::kMainAddress, argument);
    caller.add_memory(address_of(memory.data()), memory);
    return gate_.submit(request, caller);
  }

  Loaded loaded_;
  ipc::Counters counters_;
  gate::AuditLog audit_{os::UniqueFd(::memfd_create("audit", MFD_CLOEXEC)), "box", counters_};
  gate::Gate gate_{audit_};
  frontend::Connection connection_{1, nullptr};
  int32_t file_ = -1;
};

}  // namespace devgate::drivers::upmem::test
