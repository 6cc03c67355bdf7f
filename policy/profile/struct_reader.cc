#include "policy/profile/struct_reader.h"

#include <fmt/core.h>

#include <algorithm>

namespace devgate::policy {
namespace {

constexpr int kMaxDepth = 4;

auto too_deep(const Value& table) {
  return table.fault(fmt::format("pointers lead more than {} structs deep", kMaxDepth));
}

bool is_array(const Value& table) { return table.find("count") != nullptr; }

Result<Field> read_place(const Value& table) {
  return Field{
      table.key(), TRY(TRY(table.at("offset"))->number_up_to(kMaxArgumentBytes)),
      TRY(TRY(table.at("type"))->one_of<size_t>({{"u8", 1}, {"u16", 2}, {"u32", 4}, {"u64", 8}}))};
}

}  // namespace

Result<const Value*> Structs::table_named(const Value& name) const {
  const std::string_view given = TRY(name.text());
  std::vector<std::string_view> known;
  for (const Value& table : TRY(root_.entries_of("struct"))) {
    if (table.key() == given) return &table;
    known.push_back(table.key());
  }
  return name.unknown("struct", given, known);
}

// The recursion stops at kMaxDepth.
Result<std::shared_ptr<const Struct>> Structs::compile(const Value& table) {
  if (const auto known = compiled_.find(&table); known != compiled_.end()) return known->second;
  if (++depth_ > kMaxDepth) return too_deep(table);
  TRY(table.only_keys({"size", "field", "pointer"}));
  auto type = std::make_shared<Struct>();
  type->name = table.key();
  type->size = TRY(TRY(table.at("size"))->number_up_to(kMaxArgumentBytes));
  if (type->size == 0) return table.fault("the size is zero");
  // Even an output struct is read from the caller first.
  StructReader reader(*this, *type, Argument::kInOut);
  TRY(reader.read_fields(table));
  if (!reader.region_offsets().empty())
    return table.fault("'region_offset' belongs among an ioctl's own fields");
  TRY(reader.read_pointers(table));
  for (const Pointer& pointer : type->pointers) {
    if (pointer.to) type->depth = std::max(type->depth, pointer.to->depth + 1);
  }
  if (type->depth > kMaxDepth) return too_deep(table);
  TRY(add_nested_fields(table, *type));
  --depth_;
  return compiled_[&table] = std::move(type);
}

Result<> StructReader::claim(const Value& table, const Field& field, Use use) {
  const auto [entry, first] = uses_.emplace(field.name, use);
  if (first || (use == Use::kLookedAt && entry->second == Use::kLookedAt)) return {};
  return table.fault(fmt::format("field '{}' has two roles", field.name));
}

Result<Field> StructReader::field(const Value& name) const {
  return type_.fields[TRY(index_by_name(name, "field", type_.fields))];
}

Result<Field> StructReader::input_field(const Value& table, std::string_view key, Use use) {
  const Value& name = *TRY(table.at(key));
  if (!copies_in(direction_)) return name.fault(R"(needs argument = "in" or "inout")");
  Field found = TRY(field(name));
  TRY(claim(table, found, use));
  return found;
}

Result<Field> StructReader::address_field(const Value& table, std::string_view key) {
  Field found = TRY(input_field(table, key, Use::kRewritten));
  if (found.width != sizeof(uint64_t)) return table.fault("an address is a u64 field");
  return found;
}

Result<std::optional<DescriptorIn>> StructReader::read_descriptor_in(const Value& table) const {
  const Value* name = table.find("descriptor");
  if (name == nullptr) {
    for (const std::string_view key : {"optional", "none"}) {
      if (const Value* stray = table.find(key)) return stray->fault("applies to descriptors only");
    }
    return std::nullopt;
  }
  if (direction_ == Argument::kOut) return name->fault("an output cannot name a descriptor");
  DescriptorIn descriptor;
  descriptor.optional = TRY(table.flag("optional"));
  if (const Value* none = table.find("none")) {
    TRY(none->number_up_to(0));
    descriptor.zero_is_none = true;
  }
  if (TRY(name->text()) == "file") {
    descriptor.type = DescriptorIn::Type::kRegularFile;
  } else if (TRY(name->text()) != "eventfd") {
    descriptor.type = DescriptorIn::Type::kDeviceFile;
    descriptor.kind = TRY(index_by_name(*name, "descriptor", structs_.profile().descriptors));
  }
  return descriptor;
}

Result<> StructReader::read_role(const Value& table, const Field& field) {
  if (const auto descriptor = TRY(read_descriptor_in(table))) {
    if (field.width < sizeof(int)) return table.fault("a descriptor is a u32 or u64 field");
    TRY(claim(table, field));
    type_.descriptors.push_back({field, *descriptor});
  }
  if (TRY(table.flag("zero"))) {
    TRY(claim(table, field));
    type_.zeroed.push_back(field);
  }
  if (TRY(table.flag("must_be_zero"))) {
    TRY(claim(table, field, Use::kLookedAt));
    type_.must_be_zero.push_back(field);
  }
  if (const Value* bits = table.find("set_bits")) {
    TRY(claim(table, field));
    type_.forced.push_back({field, TRY(bits->number_up_to(field.largest()))});
  }
  if (TRY(table.flag("region_offset"))) {
    if (field.width != sizeof(uint64_t)) return table.fault("an offset is a u64 field");
    TRY(claim(table, field));
    region_offsets_.push_back(field);
  }
  return table.find("role") == nullptr ? Result<>() : read_member(table, field);
}

Result<> StructReader::read_member(const Value& table, const Field& first) {
  Member member{.first = first, .stride = first.width};
  if (const Value* role = table.find("role")) member.role = TRY(role->text());
  if (const Value* count = table.find("count")) member.count = TRY(count->number_up_to(type_.size));
  if (const Value* stride = table.find("stride"))
    member.stride = TRY(stride->number_up_to(type_.size));
  if (table.find("used") != nullptr) member.used = TRY(input_field(table, "used"));
  if (member.count == 0 || member.at(member.count - 1).offset + first.width > type_.size)
    return table.fault(fmt::format("lies outside the argument's {} bytes", type_.size));
  TRY(claim(table, first, Use::kLookedAt));
  type_.members.push_back(std::move(member));
  return {};
}

Result<> StructReader::read_field(const Value& table) {
  TRY(table.only_keys({"offset", "type", "descriptor", "optional", "none", "zero", "must_be_zero",
                       "set_bits", "region_offset", "role"}));
  const Field field = TRY(read_place(table));
  const Extent bytes{field.offset, field.offset + field.width};
  if (bytes.end > type_.size) {
    return table.fault(fmt::format("lies outside the argument's {} bytes", type_.size));
  }
  for (const Field& other : type_.fields) {
    if (bytes.overlaps({other.offset, other.offset + other.width})) {
      return table.fault(fmt::format("overlaps field '{}'", other.name));
    }
  }
  type_.fields.push_back(field);
  return read_role(table, field);
}

// Arrays are read second, since they can name the field that counts them.
Result<> StructReader::read_fields(const Value& table) {
  const auto entries = TRY(table.entries_of("field"));
  for (const Value& entry : entries) {
    if (!is_array(entry)) TRY(read_field(entry));
  }
  std::ranges::sort(type_.fields, {}, &Field::offset);
  for (const Value& entry : entries) {
    if (!is_array(entry)) continue;
    TRY(entry.only_keys({"offset", "type", "count", "stride", "used", "role"}));
    TRY(read_member(entry, TRY(read_place(entry))));
  }
  return {};
}

Result<> StructReader::read_pointer(const Value& table, bool may_lack_type) {
  TRY(table.only_keys({"address", "direction", "count", "times", "bits", "element_size", "to",
                       "max_size", "size_field"}));
  const auto has = [&](std::string_view key) { return table.find(key) != nullptr; };
  Pointer pointer{.name = table.key(), .address = TRY(address_field(table, "address"))};
  pointer.direction =
      TRY(TRY(table.at("direction"))
              ->one_of<Argument>(
                  {{"in", Argument::kIn}, {"out", Argument::kOut}, {"inout", Argument::kInOut}}));
  pointer.counts_bits = has("bits");
  if (pointer.counts_bits && (has("count") || has("element_size") || has("to") || has("times"))) {
    return table.fault("'bits' takes the place of 'count' and 'element_size'");
  }
  if (has("to") && has("element_size")) return table.fault("give either 'to' or 'element_size'");
  const bool is_counted = pointer.counts_bits || has("count") || has("max_size") || has("times");
  if (const Value* name = table.find("to")) {
    pointer.to = TRY(structs_.compile(*TRY(structs_.table_named(*name))));
    pointer.element_size = pointer.to->size;
  } else if (has("element_size") || is_counted || !may_lack_type) {
    pointer.element_size = pointer.counts_bits ? 1 : TRY(read_element_size(table));
  }
  pointer.max_size = pointer.element_size;
  if (is_counted) {
    pointer.count = TRY(input_field(table, pointer.counts_bits ? "bits" : "count"));
    pointer.max_size = TRY(TRY(table.at("max_size"))->number_up_to(kMaxArgumentBytes));
  }
  if (has("times")) pointer.times = TRY(input_field(table, "times"));
  if (has("size_field")) pointer.size_field = TRY(input_field(table, "size_field"));
  type_.pointers.push_back(std::move(pointer));
  return {};
}

Result<> StructReader::read_pointers(const Value& table, bool cases_give_type) {
  for (const Value& entry : TRY(table.entries_of("pointer"))) {
    const bool is_first = std::ranges::count(type_.pointers, 0U, &Pointer::element_size) == 0;
    TRY(read_pointer(entry, cases_give_type && is_first));
  }
  return {};
}

Result<uint64_t> read_element_size(const Value& table) {
  const uint64_t size = TRY(TRY(table.at("element_size"))->number_up_to(kMaxArgumentBytes));
  if (size == 0) return table.fault("'element_size' is zero");
  return size;
}

Result<> add_nested_fields(const Value& table, Struct& type) {
  type.checked_size = type.size;
  for (Pointer& pointer : type.pointers) {
    if (!pointer.to || pointer.count) continue;
    pointer.checked_at = type.checked_size;
    type.checked_size += pointer.to->checked_size;
    if (type.checked_size > kMaxArgumentBytes)
      return table.fault(fmt::format("can carry more than {} bytes", kMaxArgumentBytes));
    for (const Field& field : pointer.to->fields) {
      type.fields.push_back(
          {pointer.name + "." + field.name, pointer.checked_at + field.offset, field.width});
    }
  }
  return {};
}

}  // namespace devgate::policy
