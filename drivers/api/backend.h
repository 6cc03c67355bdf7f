// The interface below the gate: a kernel driver or a model. It receives only checked copies.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "policy/base/access.h"
#include "policy/base/extent.h"
#include "policy/base/result.h"

namespace devgate::drivers {

// Lets an interface be destroyed through its base, and never sliced.
class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface(Interface&&) = delete;
  Interface& operator=(const Interface&) = delete;
  Interface& operator=(Interface&&) = delete;
  virtual ~Interface() = default;
};

// Where the pages behind part of a device mapping come from.
struct Pages {
  Extent offsets;                     // in the device file
  int descriptor = -1;                // valid for mmap while the DriverFile lives
  uint64_t file_offset = 0;           // where offsets.start lies in `descriptor`
  std::shared_ptr<const void> owner;  // if set, also keeps `descriptor` valid
};

// A caller's memory, as the process that calls the driver sees it.
struct DmaMemory {
  uint64_t address = 0;
  std::shared_ptr<const void> owner;
  // The pages at and around `address`, sorted by address, so that another process can map them too.
  std::vector<Pages> pages;
  uint64_t page_size = kPageSize;  // the largest page size in `pages`
};

class DriverProcess;

// The worker's own mmap of a device, which serves checked accesses. Like any mapping, it keeps its
// file open. Offsets count from the start of the mapping. EFAULT stands for SIGBUS.
class DeviceMapping : public Interface {
 public:
  virtual SysResult<> load(uint64_t offset, std::span<std::byte> to) = 0;
  virtual SysResult<> store(uint64_t offset, std::span<const std::byte> from) = 0;
};

// What fstat and fcntl say of an open file.
struct FileStatus {
  struct stat inode{};
  int flags = 0;
  bool close_on_exec = false;
};

// One open file of a driver. Destroying it makes the driver release it. Calls may be concurrent.
class DriverFile : public Interface {
 public:
  // `argument` is a plain value or an address in the worker, and descriptors are the worker's.
  virtual SysResult<int64_t> ioctl(uint32_t request, uint64_t argument) = 0;

  // The pages that an mmap of `offsets` shows, in ascending order. Gaps are left out.
  virtual SysResult<std::vector<Pages>> pages(Extent offsets, Access access) = 0;

  virtual SysResult<std::unique_ptr<DeviceMapping>> map(Extent /*offsets*/, Access /*access*/) {
    return fail(ENODEV);
  }

  virtual SysResult<size_t> pread(uint64_t /*offset*/, std::span<std::byte> /*data*/) {
    return fail(EINVAL);
  }
  virtual SysResult<size_t> pwrite(uint64_t /*offset*/, std::span<const std::byte> /*data*/) {
    return fail(EINVAL);
  }

  // The defaults are those of a driver that lacks the operation.
  virtual SysResult<size_t> read(std::span<std::byte> /*data*/) { return fail(EINVAL); }
  virtual SysResult<size_t> write(std::span<const std::byte> /*data*/) { return fail(EINVAL); }
  virtual SysResult<int64_t> seek(int64_t /*offset*/, int /*whence*/) { return fail(ESPIPE); }
  virtual SysResult<> sync() { return fail(EINVAL); }
  virtual SysResult<> set_flags(int /*flags*/) { return {}; }  // as F_SETFL does

  // Only a file that the worker has open in a kernel driver has one.
  virtual SysResult<FileStatus> status() const { return fail(ENOTSUP); }

  // A mark lasts until the driver releases this file, which a sandbox's mapping can delay long
  // after the worker closes it. The device's other files see the mark. A model's mappings keep no
  // file open.
  virtual SysResult<> set_mark(uint32_t /*mark*/) { return {}; }
  virtual SysResult<bool> sees_mark(uint32_t /*mark*/) { return false; }

  // The number by which this file is named in another ioctl of the same driver.
  virtual int number() const { return -1; }

  // A descriptor that epoll reports each time the driver has an event for this file, or -1.
  virtual int poll_descriptor() const { return -1; }

  // The executor that has this file open, or null if the worker has it open.
  virtual DriverProcess* process() { return nullptr; }

  // Takes ownership of a descriptor that `ioctl` returned.
  virtual SysResult<std::unique_ptr<DriverFile>> take_descriptor(int /*number*/) {
    return fail(EBADF);
  }
};

// One device. It outlives the files opened from it.
class Backend : public Interface {
 public:
  virtual SysResult<std::unique_ptr<DriverFile>> open(const std::string& node, Access access) = 0;
  // `flags` are those of open that a driver may act on, such as O_EXCL. No model does.
  virtual SysResult<std::unique_ptr<DriverFile>> open_with(const std::string& node, Access access,
                                                           int /*flags*/) {
    return open(node, access);
  }
};

}  // namespace devgate::drivers
