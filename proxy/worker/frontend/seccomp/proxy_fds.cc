#include "proxy/worker/frontend/seccomp/proxy_fds.h"

#include <array>

#include "policy/base/cast.h"
#include "proto/trapped.h"
#include "proxy/os/files.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate::frontend {

SysResult<> ProxyFds::create(gate::FileRef file, const std::function<SysResult<>(int)>& deliver) {
  const bool polled = file->traits().polled;
  os::SocketPair pair = TRY(polled ? os::make_event_pair() : os::make_hangup_pair());
  TRY(os::set_mode(pair.far.get(), polled ? kPolledProxyFdMode : kProxyFdMode));
  TRY(os::set_flags(pair.far.get(), file->flags() & O_NONBLOCK));
  os::Epoll identity = TRY(os::Epoll::make());
  TRY(identity.add(pair.far.get(), 0, 0));
  const uint64_t inode = TRY(os::status_of(pair.far.get())).st_ino;
  gate::PendingCloses& closes = file->device().pending_closes();
  auto ticket = TRY(closes.watch_file(pair.near.get(), file->device()));
  const auto held_off = closes.hold_off_waiters();
  const std::scoped_lock lock(mutex_);
  const uint64_t key = file->id();
  if (polled) TRY(watch_events(*file, key));
  TRY(hangups_.add(pair.near.get(), 0, key));
  entries_.emplace(key, Entry{std::move(file), std::move(pair.near), std::move(identity),
                              pair.far.get(), inode, std::move(ticket)});
  keys_by_inode_[inode] = key;
  // Our copy goes before the locks do, or it could hide a close that the sandbox makes at once.
  const os::UniqueFd ours = std::move(pair.far);
  return deliver(ours.get());
}

// The watch is edge-triggered, since a driver may stay readable until the program has acted.
SysResult<> ProxyFds::watch_events(const gate::OpenFile& file, uint64_t key) {
  const int descriptor = file.driver()->poll_descriptor();
  if (descriptor < 0) return {};
  if (!serves_events_) TRY(os::start_thread([this] { serve_events(); }));
  serves_events_ = true;
  return events_.add(descriptor, EPOLLIN | EPOLLPRI | EPOLLET, key);
}

void ProxyFds::serve_events() {
  std::array<epoll_event, 16> room{};
  for (;;) {
    for (const epoll_event& event : events_.wait(room, os::kForever)) post_event(event.data.u64);
  }
}

void ProxyFds::post_event(uint64_t file_id) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(file_id);
  // A socket that is full is readable already.
  if (entry != entries_.end())
    std::ignore = os::send_message(entry->second.hangup.get(), kEventMessage);
}

bool ProxyFds::is_open_as(uint64_t file_id, pid_t task, int number) {
  const std::scoped_lock lock(mutex_);
  return file_if_same(file_id, task, number).value_or(nullptr) != nullptr;
}

SysResult<gate::FileRef> ProxyFds::file_if_same(uint64_t key, pid_t task, int number) {
  constexpr size_t kMaxGuesses = 16384;
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  const Entry& entry = found->second;
  const auto same = os::is_file_in_epoll(task, number, entry.identity.get(), entry.added_as);
  // ENOENT means that the proxy descriptor has just been closed.
  if (!same && same.error() != Errno{ENOENT}) return tl::unexpected(same.error());
  if (!same || !*same) return nullptr;
  if (last_found_.size() == kMaxGuesses) last_found_.clear();
  last_found_[{task, number}] = key;
  return entry.file;
}

// Trying a few proxy descriptors is quicker than asking the tracer which socket `number` is.
SysResult<gate::FileRef> ProxyFds::find(pid_t task, int number) {
  constexpr size_t kMaxTries = 16;
  std::unique_lock lock(mutex_);
  if (const auto guess = last_found_.find({task, number}); guess != last_found_.end()) {
    if (gate::FileRef file = TRY(file_if_same(guess->second, task, number))) return file;
  }
  size_t tries = 0;
  for (auto entry = entries_.rbegin(); entry != entries_.rend() && tries < kMaxTries;
       ++entry, ++tries) {
    if (gate::FileRef file = TRY(file_if_same(entry->first, task, number))) return file;
  }
  if (tries == entries_.size()) return nullptr;
  lock.unlock();
  const auto socket = tracer_.look_up(tracer::Op::kFindSocket, task, {as_register(number)});
  lock.lock();
  const auto key = socket ? keys_by_inode_.find(socket->values[0]) : keys_by_inode_.end();
  return key == keys_by_inode_.end() ? nullptr : file_if_same(key->second, task, number);
}

gate::FileRef ProxyFds::find_by_inode(uint64_t inode) {
  const std::scoped_lock lock(mutex_);
  const auto key = keys_by_inode_.find(inode);
  return key == keys_by_inode_.end() ? nullptr : entries_.at(key->second).file;
}

void ProxyFds::close(uint64_t key) {
  std::unique_lock lock(mutex_);
  gate::FileRef file = std::move(entries_.at(key).file);
  lock.unlock();
  // A mapping can keep the driver's file open, and so keep it in the epoll set.
  if (file->traits().polled) events_.remove(file->driver()->poll_descriptor());
  file.reset();
  lock.lock();
  const auto named = keys_by_inode_.find(entries_.at(key).inode);
  if (named != keys_by_inode_.end() && named->second == key) keys_by_inode_.erase(named);
  entries_.erase(key);
}

void ProxyFds::serve_closes() {
  std::array<epoll_event, 1> room{};
  for (;;) {
    for (const epoll_event& event : hangups_.wait(room, os::kForever)) {
      const uint64_t key = event.data.u64;
      {
        const std::scoped_lock lock(mutex_);
        hangups_.remove(entries_.at(key).hangup.get());
      }
      // A driver's release may take seconds, or never return.
      if (!os::start_thread([this, key] { close(key); })) close(key);
    }
  }
}

}  // namespace devgate::frontend
