// Reads the fields and pointers of a profile's structs, and of its ioctls' arguments.
#pragma once

#include <map>

#include "policy/base/document.h"
#include "policy/profile/profile.h"

namespace devgate::policy {

// A profile's [struct.NAME] tables. Each is compiled once, and shared by all that point to it.
class Structs {
 public:
  // `profile` must already have its descriptor kinds.
  Structs(const Value& root, const Profile& profile) : root_(root), profile_(profile) {}

  const Profile& profile() const { return profile_; }

  Result<const Value*> table_named(const Value& name) const;
  Result<std::shared_ptr<const Struct>> compile(const Value& table);

 private:
  const Value& root_;
  const Profile& profile_;
  std::map<const Value*, std::shared_ptr<const Struct>> compiled_;
  int depth_ = 0;
};

class StructReader {
 public:
  // The gate acts on the value that the caller put in a field, so the driver must get that same
  // value. A field may therefore be read for several purposes, or rewritten for only one.
  enum class Use : uint8_t { kLookedAt, kRewritten };

  // `type` must already have its size. `direction` says which way the struct is copied.
  StructReader(Structs& structs, Struct& type, Argument direction)
      : structs_(structs), type_(type), direction_(direction) {}

  Result<> read_fields(const Value& table);
  // With `cases_give_type`, one pointer may have no type, and so an element size of zero.
  Result<> read_pointers(const Value& table, bool cases_give_type = false);

  Result<Field> field(const Value& name) const;
  Result<Field> input_field(const Value& table, std::string_view key, Use use = Use::kLookedAt);
  Result<Field> address_field(const Value& table, std::string_view key);
  Result<> claim(const Value& table, const Field& field, Use use = Use::kRewritten);
  Result<std::optional<DescriptorIn>> read_descriptor_in(const Value& table) const;

  // The fields that hold offsets in a region.
  const std::vector<Field>& region_offsets() const { return region_offsets_; }

 private:
  Result<> read_field(const Value& table);
  Result<> read_role(const Value& table, const Field& field);
  Result<> read_member(const Value& table, const Field& first);
  Result<> read_pointer(const Value& table, bool may_lack_type);

  Structs& structs_;
  Struct& type_;
  Argument direction_;
  std::map<std::string, Use> uses_;
  std::vector<Field> region_offsets_;
};

Result<uint64_t> read_element_size(const Value& table);

// Adds the fields of the structs that `type` points to, so that rules can name them. Call it last.
Result<> add_nested_fields(const Value& table, Struct& type);

}  // namespace devgate::policy
