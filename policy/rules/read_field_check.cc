#include <fmt/core.h>

#include <algorithm>

#include "policy/rules/readers.h"

namespace devgate::policy {
namespace {

using Condition = FieldCheck::Condition;
using Fields = std::span<const Field>;

Result<> expect_fields(const Value& value, Fields fields, size_t count) {
  if (fields.size() == count) return {};
  return value.fault(count == 1 ? "applies to one 'field'" : "needs fields = [OFFSET, LENGTH]");
}

Result<Extent> read_bounds(const Value& value, uint64_t limit) {
  const auto items = TRY(value.items());
  if (items.size() != 2) return value.fault("expected two numbers");
  const Extent bounds{TRY(items[0].number_up_to(limit)), TRY(items[1].number_up_to(limit))};
  if (bounds.start > bounds.end) return value.fault("the first number is above the second");
  return bounds;
}

Result<Condition> read_range(const Value& value, Fields fields) {
  TRY(expect_fields(value, fields, 1));
  const Extent bounds = TRY(read_bounds(value, fields[0].largest()));
  return InRange{bounds.start, bounds.end};
}

Result<Condition> read_mask(const Value& value, Fields fields) {
  TRY(expect_fields(value, fields, 1));
  return WithinMask{TRY(value.number_up_to(fields[0].largest()))};
}

Result<Condition> read_align(const Value& value, Fields fields) {
  TRY(expect_fields(value, fields, 1));
  const uint64_t unit = TRY(value.number_up_to(fields[0].largest()));
  if (unit == 0) return value.fault("must not be zero");
  return MultipleOf{unit};
}

Result<Condition> read_within(const Value& value, Fields fields) {
  TRY(expect_fields(value, fields, 2));
  return SpanWithin{TRY(read_bounds(value, ~uint64_t{0}))};
}

Result<Condition> read_values(const Value& value, Fields fields) {
  TRY(expect_fields(value, fields, 1));
  std::vector<Tuple> rows;
  for (const Value& item : TRY(value.items())) {
    rows.push_back(Tuple{TRY(item.number_up_to(fields[0].largest()))});
  }
  return InTable(rows, fields.size());
}

Result<Condition> read_tuples(const Value& value, Fields fields) {
  std::vector<Tuple> rows;
  for (const Value& row : TRY(value.items())) {
    const auto items = TRY(row.items());
    if (items.size() != fields.size()) {
      return row.fault(fmt::format("expected {} numbers, one for each field", fields.size()));
    }
    Tuple tuple{};
    for (size_t i = 0; i < items.size(); ++i) {
      tuple.at(i) = TRY(items[i].number_up_to(fields[i].largest()));
    }
    rows.push_back(tuple);
  }
  return InTable(rows, fields.size());
}

Result<std::vector<Field>> read_fields(const Value& table, const Ioctl& ioctl) {
  const Value* one = table.find("field");
  const Value* many = table.find("fields");
  if ((one == nullptr) == (many == nullptr)) return table.fault("give either 'field' or 'fields'");
  const std::span<const Value> names = one != nullptr ? std::span(one, 1) : TRY(many->items());
  if (names.empty() || names.size() > Tuple{}.size()) return table.fault("give 1 to 4 fields");
  std::vector<Field> fields;
  for (const Value& name : names) {
    const std::string what = fmt::format("{} field", ioctl.name);
    fields.push_back(ioctl.fields[TRY(index_by_name(name, what, ioctl.fields))]);
  }
  if (ioctl.argument == Argument::kOut) {
    return table.fault(fmt::format("{} has no input to check", ioctl.name));
  }
  return fields;
}

}  // namespace

Result<FieldCheck> read_field_check(const Value& table, const Ioctl& ioctl) {
  TRY(table.only_keys({"reason", "errno", "status", "quiet", "ioctls", "field", "fields", "range",
                       "mask", "align", "within", "values", "tuples"}));
  FieldCheck check{TRY(read_rule(table)), TRY(read_fields(table, ioctl)), {}};
  int conditions = 0;
  for (const auto& [key, read] :
       {std::pair{"range", &read_range}, std::pair{"mask", &read_mask},
        std::pair{"align", &read_align}, std::pair{"within", &read_within},
        std::pair{"values", &read_values}, std::pair{"tuples", &read_tuples}}) {
    if (const Value* value = table.find(key)) {
      check.condition = TRY(read(*value, check.fields));
      ++conditions;
    }
  }
  if (conditions != 1) {
    return table.fault("give exactly one of range, mask, align, within, values and tuples");
  }
  return check;
}

}  // namespace devgate::policy
