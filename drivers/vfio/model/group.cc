#include "drivers/vfio/model/group.h"

#include <string>
#include <string_view>

#include "drivers/vfio/model/argument.h"
#include "drivers/vfio/model/file_numbers.h"

namespace devgate::drivers::vfio {
namespace {

SysResult<std::string> strndup_user(ModelHost& host, uint64_t address, uint64_t limit) {
  std::string text;
  while (text.size() < limit) {
    const char next = TRY(copy_in<char>(host, address + text.size()));
    if (next == '\0') return text;
    text += next;
  }
  return fail(EINVAL);
}

// Options may follow the address after a space, but the only one is for SR-IOV.
SysResult<> match_name(std::string_view given, std::string_view pci_address) {
  if (given.substr(0, given.find(' ')) != pci_address) return fail(ENODEV);
  if (given.find_first_not_of(' ', pci_address.size()) != std::string_view::npos) {
    return fail(EINVAL);
  }
  return {};
}

}  // namespace

SysResult<std::shared_ptr<Group>> Group::open(ModelHost& host, PciDevice& device) {
  if (!device.claim()) return fail(EBUSY);
  return std::make_shared<Group>(host, device);
}

Group::~Group() {
  if (container_) container_->detach(device_.recorder());
  device_.unclaim();
}

SysResult<> Group::get_status(uint64_t argument) {
  auto status = TRY(copy_in_argsz<vfio_group_status>(host_, argument));
  const std::scoped_lock lock(mutex_);
  status.flags = VFIO_GROUP_FLAGS_VIABLE;
  if (container_) status.flags |= VFIO_GROUP_FLAGS_CONTAINER_SET;
  return copy_out(host_, argument, status);
}

SysResult<> Group::set_container(uint64_t argument) {
  const int32_t number = TRY(copy_in<int32_t>(host_, argument));
  const auto named = container_numbered(number);
  if (!named && named.error() == Errno{EBADF}) return fail(EBADF);
  const std::scoped_lock lock(mutex_);
  if (container_) return fail(EINVAL);
  if (!named) return fail(named.error().value);
  TRY((*named)->attach(device_.recorder()));
  container_ = *named;
  return {};
}

SysResult<> Group::unset_container() {
  const std::scoped_lock lock(mutex_);
  if (!container_) return fail(EINVAL);
  if (device_files_ != 0) return fail(EBUSY);
  container_->detach(device_.recorder());
  container_.reset();
  return {};
}

SysResult<> Group::open_device(uint64_t argument) {
  TRY(match_name(TRY(strndup_user(host_, argument, kPageSize)), device_.pci_address()));
  const std::scoped_lock lock(mutex_);
  if (!container_ || !container_->has_iommu()) return fail(EINVAL);
  if (++device_files_ == 1) device_.enable(*container_);
  return {};
}

void Group::close_device() {
  const std::scoped_lock lock(mutex_);
  if (--device_files_ == 0) device_.disable();
}

}  // namespace devgate::drivers::vfio
