// A granted device, and one open file of it.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "drivers/api/backend.h"
#include "drivers/api/device.h"
#include "drivers/api/guard.h"
#include "policy/rules/policy.h"
#include "proxy/worker/gate/dma_space.h"
#include "proxy/worker/gate/epoll_aliases.h"
#include "proxy/worker/gate/file_locks.h"
#include "proxy/worker/gate/meter.h"
#include "proxy/worker/gate/pin_table.h"
#include "proxy/worker/gate/request.h"
#include "proxy/worker/gate/request_observer.h"

namespace devgate::gate {

class Executor;
class Executors;
class PendingCloses;

// Who opens a node, and how.
struct Opening {
  Access access;
  int flags = 0;
  pid_t process = 0;
  std::shared_ptr<Executor> executor;  // null if the worker opens it
  Charge charge;
  FileLocks::Owner lock_owner;
};

class GrantedDevice {
 public:
  // `executors` is null unless the profile asks for them.
  GrantedDevice(size_t index, drivers::Device description, const policy::Policy& policy,
                std::unique_ptr<drivers::Backend> backend, std::shared_ptr<drivers::Guard> guard,
                Meters& meters, Executors* executors, PendingCloses& pending_closes)
      : index_(index),
        description_(std::move(description)),
        policy_(policy),
        backend_(std::move(backend)),
        guard_(std::move(guard)),
        meters_(meters),
        executors_(executors),
        pending_closes_(pending_closes) {
    if (guard_) guard_->attach(*backend_, description_);
  }

  size_t index() const { return index_; }  // among the sandbox's devices
  const drivers::Device& description() const { return description_; }
  // The policy at the time of the grant. A Revision has the parts that a reload can change.
  const policy::Policy& policy() const { return policy_; }
  Meters& meters() const { return meters_; }
  Executors* executors() const { return executors_; }
  PendingCloses& pending_closes() const { return pending_closes_; }
  FileLocks& file_locks() { return file_locks_; }
  drivers::Guard* guard() const { return guard_.get(); }  // null if the profile has none

  void set_observer(RequestObserver* observer) { observer_ = observer; }

  // Hold this lock from `may_own` through `open`. A file also takes it while it closes.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  // The driver sees only the worker, so the gate enforces the driver's rule of one owning process.
  bool may_own(pid_t process) const { return writers_ == 0 || owner_ == process; }
  pid_t owner() const { return owner_; }

  SysResult<FileRef> open(const drivers::DeviceNode& node, Opening opening);

 private:
  friend class OpenFile;

  size_t index_;
  drivers::Device description_;
  const policy::Policy& policy_;
  std::unique_ptr<drivers::Backend> backend_;
  std::shared_ptr<drivers::Guard> guard_;
  Meters& meters_;
  Executors* executors_;
  PendingCloses& pending_closes_;
  RequestObserver* observer_ = nullptr;
  FileLocks file_locks_;

  std::mutex mutex_;
  pid_t owner_ = 0;
  size_t writers_ = 0;
  std::shared_ptr<DmaSpace> dma_;
};

// Destroying an OpenFile is the file's last close.
class OpenFile {
 public:
  OpenFile(GrantedDevice& device, size_t kind, Access access,
           std::unique_ptr<drivers::DriverFile> driver, Charge charge, FileRef parent,
           std::shared_ptr<Executor> executor);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  OpenFile(OpenFile&&) = delete;
  OpenFile& operator=(OpenFile&&) = delete;
  ~OpenFile();

  uint64_t id() const { return id_; }  // never reused within this process
  GrantedDevice& device() const { return device_; }
  const policy::Policy& policy() const { return device_.policy(); }
  size_t kind() const { return kind_; }
  const policy::DescriptorKind& traits() const { return policy().profile.descriptors[kind_]; }
  Access access() const { return access_; }
  const std::shared_ptr<drivers::DriverFile>& driver() const { return driver_; }
  // The executor that has the real file open, or null.
  const std::shared_ptr<Executor>& executor() const { return executor_; }
  pid_t opener() const { return opener_; }
  bool owned_by(pid_t process) const { return owns_ && opener_ == process; }

  // The path of the node that was opened. For a file that an ioctl returned, its inode's numbers.
  const std::string& name() const { return name_; }
  const void* lock_owner() const { return lock_owner_.get(); }
  bool was_made_close_on_exec() const { return close_on_exec_; }  // by the ioctl that returned it

  int flags() const { return flags_; }  // as F_GETFL gives them
  SysResult<> set_flags(int flags);

  // The gate keeps the position itself, so that no seek can come between a check and its read.
  std::atomic<uint64_t>& position() { return position_; }

  EpollAliases& epoll_aliases() { return epoll_aliases_; }
  PinTable& pins() { return pins_; }

  // The space that this file's DMA calls change.
  const std::shared_ptr<DmaSpace>& dma() const { return dma_; }
  // Keeps the mappings of `space` alive, and releases the space attached before. `space` may be
  // null.
  void attach_to(std::shared_ptr<DmaSpace> space);
  // The driver now holds `other` through this file, so the gate must too.
  void keep_open(FileRef other);

 private:
  friend class GrantedDevice;

  uint64_t id_;
  GrantedDevice& device_;
  size_t kind_;
  Access access_;
  std::string name_;
  std::atomic<int> flags_ = O_RDWR;
  bool close_on_exec_ = true;
  std::atomic<uint64_t> position_ = 0;
  FileLocks::Owner lock_owner_;
  Charge charge_;
  FileRef parent_;  // the file whose ioctl returned this one, if that has to stay open
  std::shared_ptr<Executor> executor_;
  std::shared_ptr<drivers::DriverFile> driver_;
  pid_t opener_;
  bool owns_ = false;
  std::shared_ptr<DmaSpace> dma_;
  PinTable pins_;
  EpollAliases epoll_aliases_;

  std::mutex attachment_mutex_;
  std::shared_ptr<DmaSpace> attached_;
  FileRef kept_;
};

}  // namespace devgate::gate
