// One condition on the fields of an ioctl's argument.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "policy/base/extent.h"
#include "policy/base/rule.h"
#include "policy/profile/ioctl.h"

namespace devgate::policy {

// The values of a check's fields, padded with zeros.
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

// A hash table in two flat arrays, so that a look-up costs the same at any size.
class InTable {
 public:
  // Only the first `arity` values of each row are used.
  InTable(std::span<const Tuple> rows, size_t arity);

  bool holds(const Tuple& values) const {
    const size_t bucket = bucket_of(values);
    for (size_t at = starts_[bucket]; at < starts_[bucket + 1]; at += arity_) {
      uint64_t difference = 0;
      for (size_t i = 0; i < arity_; ++i) difference |= values_[at + i] ^ values[i];
      if (difference == 0) return true;
    }
    return false;
  }

  std::vector<Tuple> rows() const;  // sorted, without duplicates

 private:
  size_t bucket_of(const Tuple& values) const {
    uint64_t hash = 0;
    for (size_t i = 0; i < arity_; ++i)
      hash = ((hash >> 32) ^ hash ^ values[i]) * 0x9e3779b97f4a7c15;
    return hash >> shift_;
  }

  size_t arity_;
  int shift_;
  std::vector<uint32_t> starts_;  // where each bucket starts in values_
  std::vector<uint64_t> values_;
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

}  // namespace devgate::policy
