#include "proxy/seccomp/stand_ins.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "proxy/os/files.h"
#include "proxy/os/process.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate {

SysResult<> StandIns::hand_over(FileRef file, const std::function<SysResult<>(int)>& deliver) {
  SocketPair pair = TRY(make_hangup_pair());
  Epoll identity = TRY(Epoll::make());
  TRY(identity.add(pair.far.get(), 0, 0));
  const uint64_t inode = TRY(status_of(pair.far.get())).st_ino;
  auto ticket = departures_.watch(pair.near.get());
  const GrantedDevice* device = &file->device();
  const std::scoped_lock lock(mutex_);
  TRY(hangups_.add(pair.near.get(), 0, next_key_));
  entries_.emplace(next_key_++,
                   Entry{std::move(file), device, std::move(pair.near), std::move(identity),
                         pair.far.get(), inode, std::move(ticket)});
  // Our copy goes before the lock does, or it could hide a close that the sandbox makes at once.
  const UniqueFd ours = std::move(pair.far);
  return deliver(ours.get());
}

SysResult<FileRef> StandIns::find(pid_t task, int number) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, entry] : entries_) {
    const auto same = is_file_in_epoll(task, number, entry.identity.get(), entry.added_as);
    if (same && *same) return entry.file;
    // ENOENT is a stand-in that has just been closed.
    if (!same && same.error() != Errno{ENOENT}) return tl::unexpected(same.error());
  }
  return nullptr;
}

FileRef StandIns::find_by_inode(uint64_t inode) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, entry] : entries_) {
    if (entry.inode == inode) return entry.file;
  }
  return nullptr;
}

void StandIns::settle(const GrantedDevice& device) {
  std::unique_lock lock(mutex_);
  std::array<epoll_event, 1> room{};
  if (closing_ == 0 && hangups_.wait(room, std::chrono::milliseconds(0)).empty()) return;
  const auto closing = [&](const auto& item) {
    return item.second.device == &device &&
           wait_readable(item.second.hangup.get(), std::chrono::milliseconds(0));
  };
  closed_.wait(lock, [&] { return std::ranges::none_of(entries_, closing); });
}

void StandIns::close(uint64_t key) {
  std::unique_lock lock(mutex_);
  FileRef file = std::move(entries_.at(key).file);
  lock.unlock();
  file.reset();
  lock.lock();
  entries_.erase(key);
  --closing_;
  closed_.notify_all();
}

void StandIns::serve_closes() {
  std::array<epoll_event, 1> room{};
  for (;;) {
    for (const epoll_event& event : hangups_.wait(room, kForever)) {
      const uint64_t key = event.data.u64;
      {
        const std::scoped_lock lock(mutex_);
        hangups_.remove(entries_.at(key).hangup.get());
        ++closing_;
      }
      // A driver's release may take seconds, or never return.
      if (!start_thread([this, key] { close(key); })) close(key);
    }
  }
}

}  // namespace devgate
