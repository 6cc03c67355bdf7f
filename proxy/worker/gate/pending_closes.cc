#include "proxy/worker/gate/pending_closes.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "proxy/os/files.h"
#include "proxy/os/process.h"
#include "proxy/worker/gate/executors.h"
#include "proxy/worker/gate/open_file.h"

namespace devgate::gate {

SysResult<PendingCloses::Ticket> PendingCloses::watch(int socket, const GrantedDevice* device) {
  if (!hangups_) return tl::unexpected(hangups_.error());
  os::UniqueFd copy = TRY(os::duplicate(socket));
  const std::scoped_lock lock(mutex_);
  TRY(hangups_->add(copy.get(), 0, next_key_));
  return add({.device = device, .socket = std::move(copy)});
}

PendingCloses::Ticket PendingCloses::watch_call(pid_t task, const GrantedDevice& device) {
  const std::scoped_lock lock(mutex_);
  return add({.device = &device, .task = task, .thread = std::this_thread::get_id()});
}

PendingCloses::Ticket PendingCloses::add(Entry entry) {
  entries_.emplace(next_key_, std::move(entry));
  return {this, [key = next_key_++](PendingCloses* self) {
            const std::scoped_lock lock(self->mutex_);
            const auto done = self->entries_.extract(key);
            if (done.mapped().socket) self->hangups_->remove(done.mapped().socket.get());
            self->done_.notify_all();
          }};
}

// The usual answer is "none", and its cost must not grow with the number of open files.
PendingCloses::Keys PendingCloses::hung_up() const {
  constexpr std::chrono::milliseconds kNoWait{0};
  std::array<epoll_event, 1> first{};
  if (entries_.empty() || !hangups_ || hangups_->wait(first, kNoWait).empty()) return {};
  std::vector<epoll_event> room(entries_.size());
  Keys keys;
  for (const epoll_event& event : hangups_->wait(room, kNoWait))
    keys.push_back(uint64_t{event.data.u64});
  return keys;
}

// Only calls older than this thread's own count, so that no two calls wait for each other.
PendingCloses::Keys PendingCloses::killed_calls(const GrantedDevice& device) const {
  Keys keys;
  for (const auto& [key, entry] : entries_) {
    if (entry.thread == std::this_thread::get_id()) break;
    if (entry.task != 0 && entry.device == &device &&
        !os::same_address_space(entry.task, entry.task))
      keys.push_back(key);
  }
  return keys;
}

bool PendingCloses::are_done(const Keys& keys) const {
  return std::ranges::none_of(keys, [&](uint64_t key) { return entries_.contains(key); });
}

void PendingCloses::await_files(const GrantedDevice& device) {
  hold_off_waiters().unlock();
  std::unique_lock lock(mutex_);
  Keys keys = hung_up();
  std::erase_if(keys, [&](uint64_t key) { return entries_.at(key).device != &device; });
  done_.wait(lock, [&] { return are_done(keys); });
  lock.unlock();
  if (Executors* executors = device.executors()) executors->sweep();
}

void PendingCloses::await_all(const GrantedDevice& device) {
  hold_off_waiters().unlock();
  std::unique_lock lock(mutex_);
  const auto await_once = [&](Keys keys) {
    std::erase_if(keys, [&](uint64_t key) { return entries_.at(key).overdue; });
    if (done_.wait_for(lock, std::chrono::seconds(5), [&] { return are_done(keys); })) return;
    for (const uint64_t key : keys) {
      if (entries_.contains(key)) entries_.at(key).overdue = true;
    }
  };
  await_once(killed_calls(device));  // first, since such a call can end by making a file
  await_once(hung_up());
  lock.unlock();
  await_files(device);
}

}  // namespace devgate::gate
