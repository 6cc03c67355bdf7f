// The C interface: checks a call's arguments, and distributes the call to the set's ranks.
#include <algorithm>

#include "client/core/boundary.h"
#include "client/devices/upmem/memories.h"

namespace devgate::library::upmem {

// NOLINTBEGIN(misc-use-internal-linkage): GCC rejects an anonymous type in a C handle.
// The DMA buffers of all the sets that derive from one open.
class KnownBuffers {
 public:
  void add(const std::shared_ptr<Memory>& buffer) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(buffers_, [](const auto& each) { return each.expired(); });
    if (buffer->data()) buffers_.push_back(buffer);
  }

  Buffers alive() {
    const std::scoped_lock lock(mutex_);
    Buffers found;
    for (const auto& each : buffers_) {
      if (auto buffer = each.lock()) found.push_back(std::move(buffer));
    }
    return found;
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Memory>> buffers_;
};

struct Set {
  // Slots are counted from the first rank's first slot.
  size_t slot_of_dpu(size_t dpu) const { return first_slot + dpu; }
  Slots slots() const { return dpus == 1 ? only(first_slot) : kAllSlots; }
  const devgate_upmem_chip& chip() const { return ranks.front()->chip().shape; }

  // Calls `work(rank, index)` for each rank in turn, with its lock held.
  template <class Work>
  Status for_ranks(const Work& work) const {
    for (size_t index = 0; index < ranks.size(); ++index) {
      const std::scoped_lock lock(ranks[index]->mutex);
      RETURN_IF_FAILED(work(*ranks[index], index));
    }
    return nullptr;
  }

  std::vector<std::shared_ptr<Rank>> ranks;
  std::shared_ptr<KnownBuffers> buffers;
  size_t dpus = 0;
  size_t first_slot = 0;  // nonzero only for a set of one DPU
};
// NOLINTEND(misc-use-internal-linkage)

}  // namespace devgate::library::upmem

using namespace devgate::library;
using namespace devgate::library::upmem;

// NOLINTNEXTLINE(readability-identifier-naming)
struct devgate_upmem_set : Object<Set> {};

namespace {

Status out_of_range(const char* reason, const std::string& detail) {
  return failure(ERANGE, "client.out-of-range", reason, detail);
}

Status check_dpu(const Set& set, size_t dpu) {
  if (dpu < set.dpus) return nullptr;
  return out_of_range("The set has no such DPU.", "dpu=" + std::to_string(dpu));
}

Status choose_nodes(const Connection& connection, std::span<const char* const> asked,
                    std::vector<std::string>& nodes) {
  std::vector<std::string> granted;
  for (const devgate_info& info : connection.devices) {
    if (!info.profile.starts_with("upmem-")) continue;
    granted.insert(granted.end(), info.nodes.begin(), info.nodes.end());
  }
  for (const char* node : asked) {
    if (!node) return bad_argument("A node is null.");
    if (std::ranges::count(granted, node) == 0) {
      return bad_argument("A node is not that of a granted rank.", ENODEV);
    }
    nodes.emplace_back(node);
  }
  if (asked.empty()) nodes = granted;
  return nodes.empty() ? bad_argument("No rank was granted.", ENODEV) : nullptr;
}

// Gathers host memory for the DPUs of a set. Nothing is transferred unless all of it is valid.
template <class Span>
class Plan {
 public:
  Plan(const Set& set, int memory, uint64_t offset)
      : set_(set), memory_(memory), offset_(offset), lanes_(set.ranks.size()), lengths_(set.dpus) {}

  Status add(size_t dpu, Span block) {
    RETURN_IF_FAILED(check_dpu(set_, dpu));
    if (block.empty()) return nullptr;
    if (!block.data()) return bad_argument("A buffer is null.");
    RETURN_IF_FAILED(check_end(block.size()));  // so that the sum cannot wrap
    RETURN_IF_FAILED(check_end(lengths_[dpu] += block.size()));
    if (std::is_same_v<Span, ConstBytes> && memory_ == DEVGATE_UPMEM_IRAM) {
      RETURN_IF_FAILED(check_instructions(block));
    }
    const size_t slot = set_.slot_of_dpu(dpu);
    lanes_[slot / kSlots][slot % kSlots].push_back(block);
    return nullptr;
  }

  Status run() const {
    RETURN_IF_FAILED(check_end(0));
    const auto is_aligned = [&](uint64_t bytes) { return bytes % unit_of(memory_) == 0; };
    if (!is_aligned(offset_) || !std::ranges::all_of(lengths_, is_aligned)) {
      return bad_argument("An offset or a size is not a multiple of 8, or in WRAM of 4.");
    }
    const Buffers buffers = set_.buffers->alive();
    return set_.for_ranks([&](Rank& rank, size_t index) {
      return transfer(rank, memory_, offset_, lanes_[index], buffers);
    });
  }

 private:
  Status check_end(uint64_t length) const {
    const devgate_upmem_chip& chip = set_.chip();
    const std::array sizes{chip.mram_size, chip.wram_size, chip.iram_size};
    const auto index = static_cast<size_t>(memory_);
    if (index >= sizes.size()) return bad_argument("The memory is unknown.");
    if (offset_ <= sizes[index] && length <= sizes[index] - offset_) return nullptr;
    return out_of_range("The span is not within the DPU's memory.",
                        "offset=" + std::to_string(offset_) + " size=" + std::to_string(length));
  }

  static Status check_instructions(ConstBytes block) {
    for (size_t at = 0; at < block.size(); ++at) {
      if (at % sizeof(uint64_t) >= word::kInstructionBytes && block[at] != std::byte{0}) {
        return bad_argument("An instruction has more than 48 bits.");
      }
    }
    return nullptr;
  }

  const Set& set_;
  int memory_;
  uint64_t offset_;
  std::vector<Lanes<Span>> lanes_;  // by rank
  std::vector<uint64_t> lengths_;   // by DPU
};

template <class Void>
Status move_each(const Set& set, int memory, uint64_t offset, Void* const* pointers, size_t size) {
  if (!pointers) return bad_argument("The list of buffers is null.");
  Plan<decltype(bytes_at(*pointers, size))> plan(set, memory, offset);
  for (size_t dpu = 0; Void* const pointer : std::span(pointers, set.dpus)) {
    if (pointer) RETURN_IF_FAILED(plan.add(dpu, bytes_at(pointer, size)));
    ++dpu;
  }
  return plan.run();
}

template <class Span>
Status move_blocks(const Set& set, uint64_t offset, const devgate_upmem_block* blocks,
                   size_t count) {
  if (!blocks && count > 0) return bad_argument("The list of blocks is null.");
  Plan<Span> plan(set, DEVGATE_UPMEM_MRAM, offset);
  for (const devgate_upmem_block& block : std::span(blocks, count)) {
    RETURN_IF_FAILED(plan.add(block.dpu, bytes_at(block.data, block.size)));
  }
  return plan.run();
}

Status send(Rank& rank, std::span<const devgate_upmem_command> commands,
            std::span<devgate_upmem_command> results) {
  Batch batch;
  std::vector<Batch::Answer> answers;
  for (const devgate_upmem_command& command : commands) {
    batch.commit(std::bit_cast<Commands>(command));
    if (!results.empty()) answers.push_back(batch.update(0));
  }
  RETURN_IF_FAILED(rank.run_foreign(batch));
  std::ranges::transform(answers, results.begin(), [&](Batch::Answer answer) {
    return std::bit_cast<devgate_upmem_command>(batch.shown(answer));
  });
  return nullptr;
}

}  // namespace

devgate_status* devgate_upmem_set_open(devgate_platform* platform, const char* const* nodes,
                                       size_t count, devgate_upmem_set** set) {
  return create(platform, set, [&](devgate_upmem_set& made) -> Status {
    if (!nodes && count > 0) return bad_argument("The list of nodes is null.");
    std::vector<std::string> chosen;
    RETURN_IF_FAILED(choose_nodes(*made.connection, {nodes, count}, chosen));
    Set whole{.buffers = std::make_shared<KnownBuffers>(), .dpus = chosen.size() * kSlots};
    for (const std::string& node : chosen) {
      Rank& rank = *whole.ranks.emplace_back(std::make_shared<Rank>(made.connection));
      RETURN_IF_FAILED(rank.open(node));
      if (rank.chip().shape.id != whole.chip().id) return bad_argument("The ranks' chips differ.");
    }
    made.state = std::make_shared<Set>(std::move(whole));
    return nullptr;
  });
}

devgate_status* devgate_upmem_set_rank(devgate_upmem_set* set, size_t index,
                                       devgate_upmem_set** rank) {
  return create(set, rank, [&](devgate_upmem_set& made) -> Status {
    const Set& whole = *set->state;
    if (index >= whole.dpus / kSlots) {
      return out_of_range("The set has no such rank.", "rank=" + std::to_string(index));
    }
    made.state = std::make_shared<Set>(Set{{whole.ranks[index]}, whole.buffers, kSlots});
    return nullptr;
  });
}

devgate_status* devgate_upmem_set_dpu(devgate_upmem_set* set, size_t index,
                                      devgate_upmem_set** dpu) {
  return create(set, dpu, [&](devgate_upmem_set& made) -> Status {
    const Set& whole = *set->state;
    RETURN_IF_FAILED(check_dpu(whole, index));
    const size_t slot = whole.slot_of_dpu(index);
    made.state =
        std::make_shared<Set>(Set{{whole.ranks[slot / kSlots]}, whole.buffers, 1, slot % kSlots});
    return nullptr;
  });
}

void devgate_upmem_set_destroy(devgate_upmem_set* set) { destroy(set); }

size_t devgate_upmem_set_dpu_count(const devgate_upmem_set* set) { return set->state->dpus; }

const devgate_upmem_chip* devgate_upmem_set_chip(const devgate_upmem_set* set) {
  return &set->state->chip();
}

devgate_status* devgate_upmem_set_allocate(devgate_upmem_set* set, uint64_t size,
                                           devgate_memory** buffer) {
  return create(set, buffer, [&](devgate_memory& made) -> Status {
    RETURN_IF_FAILED(set->state->ranks.front()->allocate(size, made.state));
    set->state->buffers->add(made.state);
    return nullptr;
  });
}

devgate_status* devgate_upmem_set_broadcast(devgate_upmem_set* set, int memory, uint64_t offset,
                                            const void* from, size_t size) {
  const auto work = [&]() -> Status {
    if (!from && size > 0) return bad_argument("A buffer is null.");
    const std::vector<const void*> pointers(set->state->dpus, from);
    return move_each(*set->state, memory, offset, pointers.data(), size);
  };
  return enter(work, set);
}

devgate_status* devgate_upmem_set_write(devgate_upmem_set* set, int memory, uint64_t offset,
                                        const void* const* from, size_t size) {
  return enter([&] { return move_each(*set->state, memory, offset, from, size); }, set);
}

devgate_status* devgate_upmem_set_read(devgate_upmem_set* set, int memory, uint64_t offset,
                                       void* const* to, size_t size) {
  return enter([&] { return move_each(*set->state, memory, offset, to, size); }, set);
}

devgate_status* devgate_upmem_set_write_blocks(devgate_upmem_set* set, uint64_t offset,
                                               const devgate_upmem_block* blocks, size_t count) {
  return enter([&] { return move_blocks<ConstBytes>(*set->state, offset, blocks, count); }, set);
}

devgate_status* devgate_upmem_set_read_blocks(devgate_upmem_set* set, uint64_t offset,
                                              const devgate_upmem_block* blocks, size_t count) {
  return enter([&] { return move_blocks<Bytes>(*set->state, offset, blocks, count); }, set);
}

devgate_status* devgate_upmem_set_boot(devgate_upmem_set* set, uint32_t thread) {
  const auto work = [&]() -> Status {
    const Set& all = *set->state;
    if (thread >= all.chip().threads) {
      return out_of_range("The chip has no such thread.", "thread=" + std::to_string(thread));
    }
    return all.for_ranks(
        [&](Rank& rank, size_t /*index*/) { return rank.boot(all.slots(), thread); });
  };
  return enter(work, set);
}

devgate_status* devgate_upmem_set_poll(devgate_upmem_set* set, devgate_upmem_state* states) {
  const auto work = [&]() -> Status {
    if (!states) return bad_argument("The output pointer is null.");
    const Set& all = *set->state;
    auto next = std::span(states, all.dpus).begin();
    return all.for_ranks([&](Rank& rank, size_t /*index*/) -> Status {
      RETURN_IF_FAILED(rank.poll(all.slots()));
      for (size_t slot = 0; slot < kSlots; ++slot) {
        if (has(all.slots(), slot)) *next++ = rank.state(slot);
      }
      return nullptr;
    });
  };
  return enter(work, set);
}

devgate_status* devgate_upmem_set_stop(devgate_upmem_set* set) {
  const auto work = [&] {
    const Set& all = *set->state;
    return all.for_ranks([&](Rank& rank, size_t /*index*/) { return rank.stop(all.slots()); });
  };
  return enter(work, set);
}

devgate_status* devgate_upmem_set_send(devgate_upmem_set* rank,
                                       const devgate_upmem_command* commands, size_t count,
                                       devgate_upmem_command* results) {
  const auto work = [&]() -> Status {
    if (rank->state->dpus != kSlots) return bad_argument("The set is not one whole rank.");
    if (!commands && count > 0) return bad_argument("The list of commands is null.");
    return rank->state->for_ranks([&](Rank& only_rank, size_t /*index*/) {
      return send(only_rank, {commands, count}, {results, results ? count : 0});
    });
  };
  return enter(work, rank);
}
