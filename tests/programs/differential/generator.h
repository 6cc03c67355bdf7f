// Seeded random calls: mostly ones that make sense, so as to get deep, and often ones that do not.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "policy/base/extent.h"
#include "tests/programs/differential/call.h"
#include "tests/programs/differential/side.h"

namespace devgate::differential {

class Generator {
 public:
  enum class Reach : uint8_t { kBoth, kSucceeds, kFails };

  struct Kind {
    std::string_view name;
    uint32_t weight = 0;
    std::vector<Slot> slots;
    Call (*make)(Generator&) = nullptr;
    Reach reach = Reach::kBoth;  // the outcomes that a run must see
  };
  static std::span<const Kind> kinds();

  // `memory` is for DMA, and what follows it is not accessible.
  Generator(uint64_t seed, std::string pci_address, Extent memory);

  Call next(const Side& side);

  // What must follow a call that succeeded: a new device gets known BAR addresses and memory.
  std::vector<Call> after_success(const Call& call);

  // Closes what is open, in a random order.
  std::vector<Call> teardown(const Side& side);

 private:
  uint64_t below(uint64_t limit) { return random_() % limit; }
  bool one_in(uint64_t times) { return below(times) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return std::data(choices)[below(choices.size())];
  }
  // `usual`, but for one time in eight.
  uint64_t mostly(uint64_t usual, std::initializer_list<uint64_t> odd) {
    return one_in(8) ? pick(odd) : usual;
  }
  std::vector<std::byte> noise(size_t length);

  // `fields` are the words after argsz. Stale bytes follow them, to show what a driver writes.
  Call with_struct(uint32_t request, uint64_t argsz, const std::vector<uint64_t>& fields);
  Call query(uint32_t request, uint64_t minsz, uint64_t index);
  uint64_t iova();
  uint64_t dma_size();

  Call map_dma();
  Call unmap_dma();
  Call set_container();
  Call get_device_fd();
  Call set_irqs();
  void add_descriptors(Call& call, size_t count);
  Call foreign_ioctl();
  Call config_access(Operation operation);
  Call config_control();
  Call bar_access(Operation operation);
  Call mmap();

  std::mt19937_64 random_;
  std::string pci_address_;
  Extent memory_;
  Slot slot_ = kContainerA;                  // of the call being made
  Slot container_with_iommu_ = kContainerA;  // the last one to get one
  Extent last_map_;
  bool memory_is_known_ = false;
};

}  // namespace devgate::differential
