#include "client/preload/checked_mappings.h"

#include <fcntl.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <span>

#include "client/preload/proxy_fd.h"

namespace devgate::preload {
namespace {

// Signal handlers read entries without a lock, and retry if `changes` has changed meanwhile.
struct Entry {
  std::atomic<uint64_t> start;
  std::atomic<uint64_t> end;    // zero if the entry is free
  std::atomic<uint64_t> shift;  // offset minus address
  std::atomic<uint64_t> inode;
  int descriptor;
};

std::array<Entry, 1024> entries;
std::atomic<size_t> used;
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
std::atomic<uint64_t> changes;  // odd while a change is under way
uint64_t holders_signal_mask;

uint64_t swap_signal_mask(uint64_t mask) {
  uint64_t before = 0;
  ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &before, sizeof(mask));
  return before;
}

void lock() {
  const uint64_t before = swap_signal_mask(~uint64_t{0});
  ::pthread_mutex_lock(&mutex);
  holders_signal_mask = before;
}

void unlock() {
  const uint64_t before = holders_signal_mask;
  ::pthread_mutex_unlock(&mutex);
  swap_signal_mask(before);
}

std::span<Entry> in_use() { return {entries.data(), used.load()}; }

// The program may have closed the entry's descriptor, and reused its number.
bool has_descriptor(const Entry& entry) { return proxy_fd_inode(entry.descriptor) == entry.inode; }

bool add(const CheckedMapping& mapping, int descriptor) {
  constexpr int kOutOfTheWay = 768;
  auto* entry = std::ranges::find_if(entries, [](const Entry& other) { return other.end == 0; });
  if (entry == entries.end()) return false;
  int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, kOutOfTheWay);
  if (copy < 0) copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (copy < 0) return false;
  entry->descriptor = copy;
  entry->inode = mapping.inode;
  entry->shift = mapping.offset - mapping.start;
  entry->start = mapping.start;
  entry->end = mapping.end;
  used = std::max(used.load(), static_cast<size_t>(entry - entries.begin()) + 1);
  return true;
}

// Adds the part [from, from + length) of `entry` again, at `to`.
void add_part(const Entry& entry, uint64_t from, uint64_t to, uint64_t length) {
  if (has_descriptor(entry))
    add({to, to + length, from + entry.shift, entry.inode}, entry.descriptor);
}

}  // namespace

TableChange::TableChange() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  ::pthread_once(&once, [] { ::pthread_atfork(lock, unlock, unlock); });
  lock();
  ++changes;
}

TableChange::~TableChange() {
  ++changes;
  unlock();
}

bool remember_mapping(const TableChange& /*change*/, const CheckedMapping& mapping,
                      int descriptor) {
  return add(mapping, descriptor);
}

void forget_mappings(const TableChange& /*change*/, uint64_t start, uint64_t end) {
  for (Entry& entry : in_use()) {
    if (entry.end <= start || end <= entry.start) continue;
    if (entry.start < start) {
      if (end < entry.end) add_part(entry, end, end, entry.end - end);
      entry.end = start;
    } else if (end < entry.end) {
      entry.start = end;
    } else {
      entry.end = 0;
      if (has_descriptor(entry)) ::syscall(SYS_close, entry.descriptor);
    }
  }
}

void copy_mapping(const TableChange& /*change*/, uint64_t from, uint64_t to, uint64_t length) {
  for (const Entry& entry : in_use()) {
    if (entry.start <= from && from < entry.end)
      add_part(entry, from, to, std::min(length, entry.end - from));
  }
}

std::optional<CheckedMapping> mapping_at_or_after(uint64_t address) {
  for (;; ::sched_yield()) {
    const uint64_t before = changes;
    std::optional<CheckedMapping> best;
    for (const Entry& entry : in_use()) {
      const CheckedMapping mapping{entry.start, entry.end, entry.start + entry.shift, entry.inode};
      if (address < mapping.end && (!best || mapping.start < best->start)) best = mapping;
    }
    if (before % 2 == 0 && changes == before) return best;
  }
}

}  // namespace devgate::preload
