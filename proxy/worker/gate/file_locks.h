// The advisory locks on a device's nodes. The kernel cannot keep them: each proxy descriptor has an
// inode of its own, a model has none, and on the worker's files they would all be one process's.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "proxy/worker/gate/request.h"

namespace devgate::gate {

struct FileLock {
  // Locks of different kinds never conflict.
  enum class Kind : uint8_t { kOpen, kFlock, kRecord };

  Kind kind = Kind::kFlock;
  std::string node;  // as OpenFile::name gives it
  Extent range{0, ~uint64_t{0}};
  bool exclusive = false;
  const void* file = nullptr;  // the FileLocks::Owner of the file through which it is taken

  // A POSIX record lock belongs to a process, and not to that file.
  std::optional<ClientLiveness> process;
  int descriptor = -1;  // the number that the process gave for the file
};

class FileLocks {
 public:
  // Stands for an open file. Dropping it releases the locks that were taken through that file.
  using Owner = std::shared_ptr<const void>;
  Owner make_owner();

  // Replaces what the same holder has in that range. Gives EAGAIN rather than wait, unless `wait`.
  SysResult<> take(const FileLock& lock, bool wait, Caller& caller);
  SysResult<> release(const FileLock& lock);
  std::optional<FileLock> find_conflict(const FileLock& lock);

 private:
  SysResult<> try_take(const FileLock& lock);
  // These need the mutex.
  void drop_holders_if(const std::function<bool(const FileLock&)>& has_closed);
  void drop_ended();
  const FileLock* conflict_with(const FileLock& lock);
  void cut_out(const FileLock& lock);

  std::mutex mutex_;
  std::vector<FileLock> held_;
  std::atomic<uint32_t> releases_ = 0;
};

}  // namespace devgate::gate
