// Arguments of any ioctl, made from its profile's description.
#pragma once

#include <array>
#include <vector>

#include "policy/base/cast.h"
#include "policy/rules/policy.h"
#include "tests/fuzz/fuzz.h"

namespace devgate::test {

class Arguments {
 public:
  using Bytes = std::array<std::byte, 2048>;

  // What the caller has, for the fields that need it.
  uint64_t nested = 0;
  uint64_t dma = 0;
  uint64_t event = 0;

  // A number that later calls may want, such as a handle or an offset.
  void remember(uint64_t value) {
    if (value != 0 && std::ranges::count(known_, value) == 0) known_.push_back(value);
  }

  void remember(const policy::Ioctl& ioctl, const Bytes& answer) {
    constexpr size_t kMostBytes = 96;
    for (const policy::Field& field : ioctl.fields) remember(field.load(answer));
    for (size_t offset = 0; offset + 8 <= std::min(ioctl.size, kMostBytes); offset += 8)
      remember(policy::Field{"", offset, 8}.load(answer));
  }

  uint64_t value(Input& input, uint64_t usual) const {
    return input.near(input.below(4) == 1 ? input.one_of(known_) : usual);
  }

  Bytes make(const policy::Policy& policy, const policy::Ioctl& ioctl, Input& input) const {
    Bytes bytes = usual(ioctl);
    for (const policy::FieldCheck& check : policy.ioctls[ioctl.index].checks) {
      const auto* table = std::get_if<policy::InTable>(&check.condition);
      if (table == nullptr) continue;
      const policy::Tuple row = input.one_of(table->rows());
      for (size_t index = 0; index < check.fields.size(); ++index)
        check.fields[index].store(bytes, row.at(index));
    }
    for (const policy::Field& field : ioctl.fields)
      field.store(bytes, value(input, field.load(bytes)));
    // A profile leaves out the fields that it has no use for, and any tail.
    while (input.below(4) == 1) {
      const policy::Field word{"", 4 * input.below((std::min<uint64_t>(ioctl.size, 1024) / 4) + 8),
                               input.flag() ? 8U : 4U};
      word.store(bytes, value(input, 1));
    }
    return bytes;
  }

 private:
  Bytes usual(const policy::Ioctl& ioctl) const {
    Bytes bytes{};
    if (ioctl.argsz) ioctl.argsz->store(bytes, ioctl.size);
    for (const policy::Pointer& pointer : ioctl.pointers) {
      pointer.address.store(bytes, nested);
      if (pointer.count) pointer.count->store(bytes, 1);
    }
    for (const policy::DescriptorField& descriptor : ioctl.descriptors)
      descriptor.field.store(bytes, event);
    const auto name_page = [&](const policy::Field& address, const policy::Field& size) {
      address.store(bytes, dma);
      size.store(bytes, kPageSize);
    };
    if (ioctl.dma_map) name_page(ioctl.dma_map->host_address, ioctl.dma_map->size);
    if (ioctl.dma_unmap) ioctl.dma_unmap->size.store(bytes, kPageSize);
    if (ioctl.pin) name_page(ioctl.pin->address, ioctl.pin->size);
    if (ioctl.unpin) name_page(ioctl.unpin->address, ioctl.unpin->size);
    return bytes;
  }

  std::vector<uint64_t> known_{kPageSize};
};

inline const policy::Ioctl& any_ioctl(const policy::Policy& policy, Input& input) {
  return policy.profile.ioctls[input.below(policy.profile.ioctls.size())];
}

// In a region, and often at the edge of one of its windows.
inline uint64_t any_offset(const policy::Policy& policy, Input& input) {
  const policy::Region& region = policy.profile.regions[input.below(policy.profile.regions.size())];
  const auto windows = policy.windows[region.on].all();
  if (windows.empty() || input.flag()) return input.near(region.shown_at);
  const Extent window = windows[input.below(windows.size())].offsets;
  return input.near(input.flag() ? window.start : window.end - 4);
}

}  // namespace devgate::test
