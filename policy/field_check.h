// One condition on the fields of an ioctl's argument.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <unordered_set>
#include <variant>
#include <vector>

#include "policy/extent.h"
#include "policy/ioctl.h"
#include "policy/rule.h"

namespace devgate {

// The values of a check's fields, then zeros.
using Tuple = std::array<uint64_t, 4>;

struct InRange {
  uint64_t least = 0;
  uint64_t most = 0;
  bool holds(const Tuple& values) const { return least <= values[0] && values[0] <= most; }
};

struct WithinMask {
  uint64_t bits = 0;
  bool holds(const Tuple& values) const { return (values[0] & ~bits) == 0; }
};

struct MultipleOf {
  uint64_t unit = 1;
  bool holds(const Tuple& values) const { return values[0] % unit == 0; }
};

struct SpanWithin {
  Extent bounds;
  bool holds(const Tuple& values) const {
    const auto span = Extent::of(values[0], values[1]);
    return span && bounds.contains(*span);
  }
};

struct InTable {
  struct Hash {
    size_t operator()(const Tuple& values) const noexcept {
      uint64_t hash = 0;
      for (const uint64_t value : values) hash = (hash * 0x9e3779b97f4a7c15) + value;
      return hash;
    }
  };
  std::unordered_set<Tuple, Hash> rows;
  bool holds(const Tuple& values) const { return rows.contains(values); }
};

struct FieldCheck {
  using Condition = std::variant<InRange, WithinMask, MultipleOf, SpanWithin, InTable>;

  Rule rule;
  std::vector<Field> fields;
  Condition condition;

  bool holds(std::span<const std::byte> argument) const {
    Tuple values{};
    for (size_t i = 0; i < fields.size(); ++i) values.at(i) = fields[i].load(argument);
    return std::visit([&](const auto& test) { return test.holds(values); }, condition);
  }
};

}  // namespace devgate
