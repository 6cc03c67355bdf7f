// The descriptors that a sandbox holds in place of real ones. Each is a socket that can do nothing.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "proxy/gate/departures.h"
#include "proxy/gate/open_file.h"
#include "proxy/os/epoll.h"

namespace devgate {

class StandIns {
 public:
  StandIns(Epoll hangups, Departures& departures)
      : hangups_(std::move(hangups)), departures_(departures) {}

  // Makes a descriptor for `deliver` to put in the sandbox. `file` stays open until every copy of
  // it there is closed.
  SysResult<> hand_over(FileRef file, const std::function<SysResult<>(int)>& deliver);

  // Null if `number` in `task` is not a stand-in, and EBADF if it is closed.
  SysResult<FileRef> find(pid_t task, int number);

  // For the preload library, which names one by what fstat says. Null if there is none.
  FileRef find_by_inode(uint64_t inode);

  // A real close is over when it returns. This waits for any that the sandbox has made of
  // `device`, so that its next call sees the same.
  void settle(const GrantedDevice& device);

  // Closes files as their stand-ins go.
  [[noreturn]] void serve_closes();

 private:
  struct Entry {
    FileRef file;  // null while it is closing
    const GrantedDevice* device = nullptr;
    UniqueFd hangup;
    Epoll identity;  // names the sandbox's end without keeping it open
    int added_as = -1;
    uint64_t inode = 0;
    std::shared_ptr<void> ticket;
  };

  void close(uint64_t key);

  Epoll hangups_;
  Departures& departures_;
  std::mutex mutex_;
  std::condition_variable closed_;
  std::map<uint64_t, Entry> entries_;
  uint64_t next_key_ = 0;
  size_t closing_ = 0;  // entries that are no longer in hangups_
};

}  // namespace devgate
