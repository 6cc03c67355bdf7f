#include "proxy/worker/gate/open_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>

#include "proto/trapped.h"
#include "proxy/os/files.h"
#include "proxy/worker/gate/executor.h"

namespace devgate::gate {
namespace {

constexpr int kDriversFlags = O_APPEND | O_DIRECT | O_EXCL | O_NONBLOCK | O_SYNC;
constexpr int kKeptFlags = (kDriversFlags & ~O_EXCL) | O_ASYNC | O_NOATIME | O_NOFOLLOW;
constexpr int kSettableFlags = O_APPEND | O_DIRECT | O_NOATIME | O_NONBLOCK;

int flags_for_driver(int flags, const policy::DescriptorKind& traits) {
  return flags & kDriversFlags & ~traits.ignored_flags;
}

// Whether the gate keeps state for a file that must last as long as the files which it returns.
bool tracks_state(const policy::Profile& profile) {
  return !profile.guard.empty() ||
         std::ranges::any_of(
             profile.ioctls,
             [](const policy::Ioctl& ioctl) { return ioctl.pin || ioctl.dma_map; }) ||
         std::ranges::any_of(profile.descriptors, &policy::DescriptorKind::single_owner);
}

uint64_t new_file_id() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

std::shared_ptr<DmaSpace> make_dma_space(const policy::Profile& profile, size_t kind) {
  const auto unmap = std::ranges::find_if(profile.ioctls, [&](const policy::Ioctl& ioctl) {
    return ioctl.on == kind && ioctl.dma_unmap;
  });
  return std::make_shared<DmaSpace>(unmap == profile.ioctls.end() ? nullptr : &*unmap);
}

}  // namespace

SysResult<FileRef> GrantedDevice::open(const drivers::DeviceNode& node, Opening opening) {
  auto& [access, flags, process, executor, charge, lock_owner] = opening;
  const int passed = flags_for_driver(flags, policy_.profile.descriptors[node.descriptor]);
  std::unique_ptr<drivers::DriverFile> driver =
      TRY(executor ? executor->open(node, access, passed)
                   : backend_->open_with(node.path, access, passed));
  auto file = std::make_shared<OpenFile>(*this, node.descriptor, access, std::move(driver),
                                         std::move(charge), nullptr, executor);
  file->opener_ = process;
  file->name_ = node.path;
  file->flags_ = os::open_mode_for(access) | (flags & kKeptFlags) | kOpenedByPath;
  file->lock_owner_ = std::move(lock_owner);
  if (file->traits().single_owner && access.write) {
    file->owns_ = true;
    owner_ = process;
    ++writers_;
  }
  return file;
}

// The caller holds the device's lock.
OpenFile::OpenFile(GrantedDevice& device, size_t kind, Access access,
                   std::unique_ptr<drivers::DriverFile> driver, Charge charge, FileRef parent,
                   std::shared_ptr<Executor> executor)
    : id_(new_file_id()),
      device_(device),
      kind_(kind),
      access_(access),
      charge_(std::move(charge)),
      parent_(std::move(parent)),
      executor_(std::move(executor)),
      driver_(std::move(driver)),
      opener_(parent_ ? parent_->opener_ : 0) {
  if (parent_) {
    lock_owner_ = device.file_locks_.make_owner();
    if (const auto status = driver_->status()) {
      name_ = fmt::format("{}:{}", status->inode.st_dev, status->inode.st_ino);
      flags_ = status->flags;
      access_ = os::access_of_open(status->flags);
      close_on_exec_ = status->close_on_exec;
    }
    // The caller has a reference too, so this closes nothing under the lock.
    if (!tracks_state(policy().profile)) parent_ = nullptr;
  }
  if (traits().dma_scope == policy::DmaScope::kDescriptor) {
    dma_ = make_dma_space(policy().profile, kind);
  } else if (traits().dma_scope == policy::DmaScope::kDevice) {
    if (!device.dma_) device.dma_ = make_dma_space(policy().profile, kind);
    dma_ = device.dma_;
    if (access.write) attach_to(dma_);
  }
}

OpenFile::~OpenFile() {
  if (device_.observer_ != nullptr) device_.observer_->closing(*this);
  const auto lock = device_.lock();
  if (device_.guard_) {
    const auto guarded = device_.guard_->lock();
    device_.guard_->closing(*driver_);
  }
  pins_.unpin_all(*driver_, policy().profile, kind_);
  attach_to(nullptr);
  dma_.reset();
  epoll_aliases_.clear();
  driver_.reset();
  if (owns_ && --device_.writers_ == 0 && device_.guard_) {
    const auto guarded = device_.guard_->lock();
    device_.guard_->owner_released();
  }
}

SysResult<> OpenFile::set_flags(int flags) {
  const int changed = (flags_ & ~kSettableFlags) | (flags & kSettableFlags);
  TRY(driver_->set_flags(flags_for_driver(changed, traits())));
  flags_ = changed;
  return {};
}

void OpenFile::keep_open(FileRef other) {
  const std::scoped_lock lock(attachment_mutex_);
  if (!kept_ && other.get() != this) kept_ = std::move(other);
}

void OpenFile::attach_to(std::shared_ptr<DmaSpace> space) {
  const std::scoped_lock lock(attachment_mutex_);
  if (space) space->join();
  if (attached_) attached_->leave();
  attached_ = std::move(space);
}

}  // namespace devgate::gate
