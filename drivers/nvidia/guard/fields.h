// The driver's structs, read by their fields' names, since each branch has its own layouts.
#pragma once

#include <algorithm>
#include <vector>

#include "drivers/api/backend.h"
#include "policy/base/rule.h"
#include "policy/profile/profile.h"

namespace devgate::drivers::nvidia::guard {

// One field of the gate's copy. After the call it shows what the driver left there.
class Scalar {
 public:
  Scalar(const policy::Field& field, std::span<std::byte> bytes) : field_(&field), bytes_(bytes) {}

  const policy::Field& field() const { return *field_; }
  uint64_t load() const { return field_->load(bytes_); }
  uint32_t word() const { return static_cast<uint32_t>(load()); }
  void store(uint64_t value) const { field_->store(bytes_, value); }

 private:
  const policy::Field* field_;
  std::span<std::byte> bytes_;
};

class Array {
 public:
  Array(const policy::Member& member, std::span<std::byte> bytes)
      : member_(&member), bytes_(bytes) {}

  size_t size() const { return member_->count; }
  uint64_t load(size_t index) const { return member_->at(index).load(bytes_); }
  uint32_t word(size_t index) const { return static_cast<uint32_t>(load(index)); }
  void store(size_t index, uint64_t value) const { member_->at(index).store(bytes_, value); }
  // The bytes from this member of an entry to the same member of the next.
  std::span<std::byte> entry(size_t index) const {
    return bytes_.subspan(member_->at(index).offset, member_->stride);
  }

 private:
  const policy::Member* member_;
  std::span<std::byte> bytes_;
};

class Fields {
 public:
  // If there is no such struct, `type` is null or `bytes` is empty, and every look-up fails.
  Fields(const policy::Struct* type, std::span<std::byte> bytes)
      : type_(bytes.empty() ? nullptr : type), bytes_(bytes) {}

  bool exist() const { return type_ != nullptr; }
  std::span<std::byte> bytes() const { return bytes_; }
  std::span<const policy::Member> members() const;

  Checked<Scalar> at(std::string_view name) const;
  Checked<uint32_t> word(std::string_view name) const { return TRY(at(name)).word(); }
  Checked<Array> array(std::string_view name) const;
  // Reads the field `name`, which holds the number of entries of `array` that are in use.
  Checked<size_t> count(std::string_view name, const Array& array) const;

 private:
  const policy::Struct* type_;
  std::span<std::byte> bytes_;
};

// A request that the guard makes itself. It starts as all zeros.
class OwnRequest {
 public:
  static Checked<OwnRequest> make(const policy::Profile& profile, std::string_view name);

  Fields argument() { return {ioctl_, std::span(all_).first(ioctl_->size)}; }
  Fields parameters();

  // Returns whether both the ioctl and its status field report success.
  bool send(DriverFile& file);

 private:
  explicit OwnRequest(const policy::Ioctl& ioctl) : ioctl_(&ioctl) {}

  const policy::Ioctl* ioctl_;
  std::vector<std::byte>
      all_;  // the argument, its parameters, and room for a driver that writes more
};

// The pointer to a request's parameters, if those have named fields.
inline const policy::Pointer* parameters_of(const policy::Ioctl& ioctl) {
  const auto found = std::ranges::find_if(
      ioctl.pointers, [](const policy::Pointer& each) { return each.checked_at != 0; });
  return found == ioctl.pointers.end() ? nullptr : &*found;
}

}  // namespace devgate::drivers::nvidia::guard
