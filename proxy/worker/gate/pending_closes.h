// On a real node, a file is closed when close() returns, and a process's files are closed by the
// time that it can be reaped. Here a socket hangs up first, and a frontend closes the driver's file
// a moment later. Requests that could notice the difference wait out that moment here.
#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "proxy/os/epoll.h"

namespace devgate::gate {

class GrantedDevice;

class PendingCloses {
 public:
  // A frontend drops a ticket once it has closed the files that the ticket stands for.
  using Ticket = std::shared_ptr<void>;

  // A hang-up of `socket` begins the close of one file of `device`.
  SysResult<Ticket> watch_file(int socket, const GrantedDevice& device) {
    return watch(socket, &device);
  }
  // A hang-up of `socket` begins the close of all of a client's files, of whatever device.
  SysResult<Ticket> watch_client(int socket) { return watch(socket, nullptr); }
  // This thread serves a call of `task`, and so keeps a file open even if `task` is killed.
  Ticket watch_call(pid_t task, const GrantedDevice& device);

  // Hold this while the worker has a copy of a watched socket's far end, which hides a hang-up.
  std::unique_lock<std::mutex> hold_off_waiters() { return std::unique_lock(far_end_mutex_); }

  // Waits for the closes of `device`'s files that have begun, and for its executors whose clients
  // have gone. There is no time limit, since the request must not overtake a close of the same
  // device. The caller must hold no device or guard lock.
  void await_files(const GrantedDevice& device);
  // Waits for the same, and first for killed callers, exited clients and other devices' files,
  // which can hold `device` or a shared quota. A driver may never let go of those, so each is
  // waited for only once, and only for a few seconds.
  void await_all(const GrantedDevice& device);

 private:
  struct Entry {
    const GrantedDevice* device = nullptr;
    os::UniqueFd socket;  // for a file or a client
    pid_t task = 0;       // for a call
    std::thread::id thread;
    bool overdue = false;
  };
  using Keys = std::vector<uint64_t>;

  SysResult<Ticket> watch(int socket, const GrantedDevice* device);
  // These need the lock.
  Ticket add(Entry entry);
  Keys hung_up() const;
  Keys killed_calls(const GrantedDevice& device) const;
  bool are_done(const Keys& keys) const;

  const SysResult<os::Epoll> hangups_ = os::Epoll::make();
  std::mutex far_end_mutex_;
  std::mutex mutex_;
  std::condition_variable done_;
  std::map<uint64_t, Entry> entries_;  // oldest first
  uint64_t next_key_ = 0;
};

}  // namespace devgate::gate
