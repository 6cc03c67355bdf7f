// Tables are searched row by row. Every other condition except a span's end constrains a single
// field, and lower values never violate a span's end. So trying the least values for each row is
// enough.
#include "policy/review/field_search.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

namespace devgate::review {
namespace {

constexpr uint64_t kLargest = ~uint64_t{0};
constexpr int64_t kMostSteps = int64_t{1} << 21;

// The values that one field can still take.
struct Domain {
  uint64_t least = 0;
  uint64_t most = kLargest;
  uint64_t may_be_set = kLargest;
  uint64_t must_be_set = 0;
  uint64_t unit = 1;

  void keep(uint64_t low, uint64_t high) {
    least = std::max(least, low);
    most = std::min(most, high);
  }

  void align(uint64_t other) {
    may_be_set &= kLargest << std::countr_zero(other);
    const auto common = checked_multiply(unit, other / std::gcd(unit, other));
    if (!common) keep(0, 0);
    unit = common.value_or(1);
  }

  bool has_bits(uint64_t value) const {
    return (value & ~may_be_set) == 0 && (value & must_be_set) == must_be_set;
  }

  std::optional<uint64_t> with_bits_from(uint64_t value) const {
    if (has_bits(value)) return value;
    for (uint64_t bit = 1; bit != 0; bit <<= 1U) {
      const uint64_t above = ((value | bit) & ~(bit - 1)) | (must_be_set & (bit - 1));
      if ((value & bit) == 0 && has_bits(above)) return above;
    }
    return std::nullopt;
  }
};

// Fields that only overlap count as independent, which can add candidates but loses none.
using Place = std::pair<size_t, size_t>;
using Domains = std::map<Place, Domain>;

Place place_of(const policy::Field& field) { return {field.offset, field.width}; }

bool have_same_fields(const policy::FieldCheck& one, const policy::FieldCheck& other) {
  return std::ranges::equal(one.fields, other.fields, {}, place_of, place_of);
}

// This test avoids a search for a large table that has not changed.
bool is_part_of(const policy::FieldCheck& part, const policy::FieldCheck& whole) {
  const auto* rows = std::get_if<policy::InTable>(&part.condition);
  const auto* table = std::get_if<policy::InTable>(&whole.condition);
  return rows != nullptr && table != nullptr && have_same_fields(part, whole) &&
         std::ranges::all_of(rows->rows(),
                             [&](const policy::Tuple& row) { return table->holds(row); });
}

class Searcher {
 public:
  Searcher(const policy::Ioctl& ioctl, std::span<const policy::FieldCheck> passing,
           const policy::FieldCheck* refusing)
      : ioctl_(ioctl), passing_(passing), refusing_(refusing) {}

  Search run() {
    Domains domains;
    for (const policy::Field& field : ioctl_.fields)
      domains[place_of(field)].most = field.largest();
    for (const policy::FieldCheck& check : passing_) narrow(check, domains);
    // Smaller tables come first, since they leave fewer rows of the others to try.
    std::ranges::stable_sort(tables_, {}, [](const Table& table) { return table.rows.size(); });
    try_rows(0, domains);
    return std::move(result_);
  }

 private:
  using Values = std::map<Place, uint64_t>;
  struct Table {
    std::span<const policy::Field> fields;
    std::vector<policy::Tuple> rows;
  };

  void narrow(const policy::FieldCheck& check, Domains& domains) {
    Domain& domain = domains[place_of(check.fields[0])];
    const policy::FieldCheck::Condition* condition = &check.condition;
    if (const auto* range = std::get_if<policy::InRange>(condition))
      domain.keep(range->least, range->most);
    if (const auto* mask = std::get_if<policy::WithinMask>(condition))
      domain.may_be_set &= mask->bits;
    if (const auto* multiple = std::get_if<policy::MultipleOf>(condition))
      domain.align(multiple->unit);
    if (const auto* span = std::get_if<policy::SpanWithin>(condition)) {
      domain.keep(span->bounds.start, span->bounds.end);
      domains[place_of(check.fields[1])].keep(0, span->bounds.length());
      spans_.push_back(&check);
    }
    if (const auto* table = std::get_if<policy::InTable>(condition))
      tables_.push_back({check.fields, table->rows()});
  }

  bool goes_on() {
    if (--steps_ < 0) result_.gave_up = true;
    return steps_ >= 0 && !result_.found;
  }

  std::optional<uint64_t> least_of(const Domain& domain) {
    for (std::optional<uint64_t> value = domain.least; value;) {
      value = domain.with_bits_from(*value);
      if (!value || *value > domain.most) break;
      if (*value % domain.unit == 0) return value;
      if (!goes_on()) break;
      value = checked_add(*value, domain.unit - (*value % domain.unit));
    }
    return std::nullopt;
  }

  static bool holds(const policy::FieldCheck& check, const Values& values) {
    policy::Tuple tuple{};
    for (size_t i = 0; i < check.fields.size(); ++i)
      tuple.at(i) = values.at(place_of(check.fields[i]));
    return std::visit([&](const auto& test) { return test.holds(tuple); }, check.condition);
  }

  // Returns nothing if no values within the domains pass.
  std::optional<Values> least_values(const Domains& domains) {
    Values values;
    for (const auto& [place, domain] : domains) {
      const auto value = least_of(domain);
      if (!value) return std::nullopt;
      values[place] = *value;
    }
    const auto passes = [&](const policy::FieldCheck* span) { return holds(*span, values); };
    return std::ranges::all_of(spans_, passes) ? std::optional(values) : std::nullopt;
  }

  void propose(const Domains& domains) {
    const auto values = least_values(domains);
    if (!values || result_.found || (refusing_ != nullptr && holds(*refusing_, *values))) return;
    std::vector<std::byte> argument(ioctl_.checked_size);
    for (const auto& [place, value] : *values) {
      if (value != 0) policy::Field{"", place.first, place.second}.store(argument, value);
    }
    const auto passes = [&](const policy::FieldCheck& check) { return check.holds(argument); };
    if (std::ranges::all_of(passing_, passes) && (refusing_ == nullptr || !passes(*refusing_))) {
      result_.found = std::move(argument);
    } else {
      result_.gave_up = true;
    }
  }

  void propose_within(Domains domains, const policy::Field& field, uint64_t least, uint64_t most) {
    domains[place_of(field)].keep(least, most);
    propose(domains);
  }

  // This recurses once for each table, and for each of four fields.
  void try_rows(size_t index, const Domains& domains) {
    constexpr size_t kMostTables = 64;
    if (!least_values(domains)) return;
    if (index == kMostTables) result_.gave_up = true;
    if (index == kMostTables) return;
    if (index == tables_.size()) {
      break_the_check(domains);
      return;
    }
    const Table& table = tables_[index];
    for (auto row = table.rows.begin(); row != table.rows.end() && goes_on(); ++row) {
      Domains fixed = domains;
      for (size_t i = 0; i < table.fields.size(); ++i)
        fixed[place_of(table.fields[i])].keep(row->at(i), row->at(i));
      try_rows(index + 1, fixed);
    }
  }

  void try_each_value(std::span<const policy::Field> fields, Domains domains) {
    if (fields.empty()) {
      propose(domains);
      return;
    }
    const Place place = place_of(fields[0]);
    for (auto values = least_values(domains); values && goes_on(); values = least_values(domains)) {
      const uint64_t value = values->at(place);
      Domains fixed = domains;
      fixed[place].keep(value, value);
      try_each_value(fields.subspan(1), std::move(fixed));
      if (value == kLargest) break;
      domains[place].least = value + 1;
    }
  }

  // Raises the field's lower bound as far as possible while some values still pass.
  Domains raised(Domains domains, const policy::Field& field) {
    Domain& domain = domains[place_of(field)];
    uint64_t low = domain.least;
    for (uint64_t high = domain.most; low < high;) {
      domain.least = std::midpoint(high, low);
      if (least_values(domains)) {
        low = domain.least;
      } else {
        high = domain.least - 1;
      }
    }
    domain.least = low;
    return domains;
  }

  void break_span(const Domains& domains, Extent bounds) {
    const policy::Field& start = refusing_->fields[0];
    const policy::Field& length = refusing_->fields[1];
    if (bounds.start > 0) propose_within(domains, start, 0, bounds.start - 1);
    const auto ends_no_later = [&](const policy::FieldCheck* span) {
      return have_same_fields(*span, *refusing_) &&
             std::get<policy::SpanWithin>(span->condition).bounds.end <= bounds.end;
    };
    if (result_.found || std::ranges::any_of(spans_, ends_no_later)) return;
    const Domains latest = raised(domains, start);
    const Domains longest = raised(domains, length);
    const auto end =
        checked_add(latest.at(place_of(start)).least, longest.at(place_of(length)).least);
    if (end && *end <= bounds.end) return;
    propose(raised(latest, length));
    propose(raised(longest, start));
    result_.gave_up = true;
  }

  void break_the_check(const Domains& domains) {
    propose(domains);
    if (refusing_ == nullptr || result_.found) return;
    const policy::Field& field = refusing_->fields[0];
    const Domain& domain = domains.at(place_of(field));
    const policy::FieldCheck::Condition* condition = &refusing_->condition;
    if (const auto* range = std::get_if<policy::InRange>(condition)) {
      if (range->most < kLargest) propose_within(domains, field, range->most + 1, kLargest);
    } else if (const auto* mask = std::get_if<policy::WithinMask>(condition)) {
      for (uint64_t bits = domain.may_be_set & ~mask->bits; bits != 0; bits &= bits - 1) {
        Domains with_bit = domains;
        with_bit[place_of(field)].must_be_set = bits & ~(bits - 1);
        propose(with_bit);
      }
    } else if (const auto* span = std::get_if<policy::SpanWithin>(condition)) {
      break_span(domains, span->bounds);
    } else if (const auto* multiple = std::get_if<policy::MultipleOf>(condition)) {
      Domain stepped = domain;
      if (domain.may_be_set != 0) stepped.align(domain.may_be_set & ~(domain.may_be_set - 1));
      if (stepped.unit % multiple->unit != 0) try_each_value(refusing_->fields, domains);
    } else {
      try_each_value(refusing_->fields, domains);
    }
  }

  const policy::Ioctl& ioctl_;
  std::span<const policy::FieldCheck> passing_;
  const policy::FieldCheck* refusing_;
  std::vector<const policy::FieldCheck*> spans_;
  std::vector<Table> tables_;
  int64_t steps_ = kMostSteps;
  Search result_;
};

}  // namespace

Search find_argument(const policy::Ioctl& ioctl, std::span<const policy::FieldCheck> passing,
                     const policy::FieldCheck* refusing) {
  const auto implies_it = [&](const policy::FieldCheck& check) {
    return is_part_of(check, *refusing);
  };
  if (refusing != nullptr && std::ranges::any_of(passing, implies_it)) return {};
  return Searcher(ioctl, passing, refusing).run();
}

}  // namespace devgate::review
