// Proxy descriptors, which a sandbox holds in place of real ones. Each is a socket that can do
// nothing.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "proxy/os/epoll.h"
#include "proxy/worker/gate/open_file.h"
#include "proxy/worker/gate/pending_closes.h"
#include "proxy/worker/task/tracer_client.h"

namespace devgate::frontend {

class ProxyFds {
 public:
  ProxyFds(os::Epoll hangups, os::Epoll events, task::TracerClient& tracer)
      : hangups_(std::move(hangups)), events_(std::move(events)), tracer_(tracer) {}

  // Makes a descriptor for `deliver` to put in the sandbox. `file` stays open until every copy of
  // it there is closed. A file gets only one.
  SysResult<> create(gate::FileRef file, const std::function<SysResult<>(int)>& deliver);

  // Returns null if `number` in `task` is not a proxy descriptor, and EBADF if it is closed. It
  // makes a bounded number of system calls, however many descriptors are open.
  SysResult<gate::FileRef> find(pid_t task, int number);

  // The preload library names a proxy descriptor by its inode. Returns null if there is none.
  gate::FileRef find_by_inode(uint64_t inode);

  // It takes no reference to the file, so that it cannot be the one to close it.
  bool is_open_as(uint64_t file_id, pid_t task, int number);

  // Makes the proxy descriptor of a polled file readable.
  void post_event(uint64_t file_id);

  // Closes files as their proxy descriptors go.
  [[noreturn]] void serve_closes();

 private:
  struct Entry {
    gate::FileRef file;  // null while it is closing
    os::UniqueFd hangup;
    os::Epoll identity;  // names the sandbox's end without keeping it open
    int added_as = -1;
    uint64_t inode = 0;
    gate::PendingCloses::Ticket ticket;
  };

  SysResult<gate::FileRef> file_if_same(uint64_t key, pid_t task, int number);
  SysResult<> watch_events(const gate::OpenFile& file, uint64_t key);
  [[noreturn]] void serve_events();
  void close(uint64_t key);

  os::Epoll hangups_;
  os::Epoll events_;  // watches the drivers' own files
  bool serves_events_ = false;
  task::TracerClient& tracer_;
  std::mutex mutex_;
  std::map<uint64_t, Entry> entries_;  // each key is the id of its file
  std::unordered_map<uint64_t, uint64_t> keys_by_inode_;
  std::map<std::pair<pid_t, int>, uint64_t> last_found_;  // by task and number; only a guess
};

}  // namespace devgate::frontend
