#include "policy/rules/field_check.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace devgate::policy {

InTable::InTable(std::span<const Tuple> rows, size_t arity)
    : arity_(arity),
      shift_(std::countl_zero(uint64_t{rows.size()} | 1U)),
      starts_((size_t{1} << (64 - shift_)) + 1) {
  std::vector<Tuple> sorted(rows.begin(), rows.end());
  std::ranges::sort(sorted, {}, [&](const Tuple& row) { return bucket_of(row); });
  for (const Tuple& row : sorted) {
    const auto counted = std::span(row).first(arity);
    values_.insert(values_.end(), counted.begin(), counted.end());
    starts_[bucket_of(row) + 1] += static_cast<uint32_t>(arity);
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

std::vector<Tuple> InTable::rows() const {
  std::vector<Tuple> all(values_.size() / arity_);
  for (size_t at = 0; at < values_.size(); ++at) all[at / arity_].at(at % arity_) = values_[at];
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

}  // namespace devgate::policy
