#include "drivers/nvidia/guard/fields.h"

#include <fmt/core.h>

#include <bit>

#include "drivers/nvidia/guard/rules.h"

namespace devgate::drivers::nvidia::guard {
namespace {

tl::unexpected<Refusal> missing_field(const policy::Struct* type, std::string_view name) {
  if (type == nullptr) return refuse(rules::kMalformed, "the parameters are a null pointer");
  return refuse(kTableLacks, fmt::format("struct={} field={}", type->name, name));
}

}  // namespace

std::span<const policy::Member> Fields::members() const {
  return type_ == nullptr ? std::span<const policy::Member>() : type_->members;
}

Checked<Scalar> Fields::at(std::string_view name) const {
  for (const policy::Field& field :
       type_ == nullptr ? std::span<const policy::Field>() : type_->fields) {
    if (field.name == name && field.offset < type_->size) return Scalar(field, bytes_);
  }
  return missing_field(type_, name);
}

Checked<Array> Fields::array(std::string_view name) const {
  for (const policy::Member& member : members()) {
    if (member.first.name == name) return Array(member, bytes_);
  }
  return missing_field(type_, name);
}

Checked<size_t> Fields::count(std::string_view name, const Array& array) const {
  const uint64_t given = TRY(at(name)).load();
  if (given <= array.size()) return given;
  return refuse(rules::kMalformed,
                fmt::format("{}={:#x} is above {:#x}", name, given, array.size()));
}

Checked<OwnRequest> OwnRequest::make(const policy::Profile& profile, std::string_view name) {
  const auto ioctl = std::ranges::find(profile.ioctls, name, &policy::Ioctl::name);
  if (ioctl == profile.ioctls.end()) return refuse(kTableLacks, fmt::format("ioctl={}", name));
  OwnRequest request(*ioctl);
  request.all_.resize(ioctl->checked_size + kPageSize);
  if (const std::optional<policy::Case>& selected = ioctl->selected)
    selected->field.store(request.all_, selected->value);
  if (const policy::Pointer* pointer = parameters_of(*ioctl)) {
    pointer->address.store(request.all_,
                           std::bit_cast<uint64_t>(request.parameters().bytes().data()));
    if (const std::optional<policy::Field>& size = pointer->size_field)
      size->store(request.all_, pointer->element_size);
  }
  return request;
}

Fields OwnRequest::parameters() {
  const policy::Pointer* pointer = parameters_of(*ioctl_);
  if (pointer == nullptr) return {nullptr, {}};
  return {pointer->to.get(), std::span(all_).subspan(pointer->checked_at, pointer->element_size)};
}

bool OwnRequest::send(DriverFile& file) {
  const std::optional<policy::StatusField>& status = ioctl_->status;
  return file.ioctl(ioctl_->request, std::bit_cast<uint64_t>(all_.data())) &&
         (!status || status->field.load(all_) == 0);
}

}  // namespace devgate::drivers::nvidia::guard
