#include "proxy/seccomp/task_memory.h"

#include "proxy/os/cast.h"
#include "proxy/os/files.h"

namespace devgate {
namespace {

bool has_gone(int memory) {
  std::array<std::byte, 1> room{};
  const auto read = read_at(memory, 0, room);  // EIO while the address space lasts
  return read && *read == 0;
}

}  // namespace

SysResult<std::shared_ptr<const TaskMemory::Space>> TaskMemory::space_of(pid_t task, bool fresh) {
  constexpr size_t kMaxCached = 256;
  std::unique_lock lock(mutex_);
  if (const auto cached = cache_.find(task); cached != cache_.end() && !fresh) {
    // A thread's id may have passed to another process while its own lives on.
    const pid_t process = cached->second->process;
    if (task == process || same_address_space(task, process).value_or(false)) return cached->second;
  }
  cache_.erase(task);
  lock.unlock();

  EscortReply reply = TRY(escort_.look_up(escort::Op::kOpenMemory, task));
  auto space = std::make_shared<Space>();
  space->memory = std::move(reply.descriptor);
  space->process = low_int(reply.values[0]);
  space->borrowed = reply.values[1] != 0;
  if (space->borrowed) return space;
  lock.lock();
  if (cache_.size() >= kMaxCached) cache_.clear();
  cache_[task] = space;
  return space;
}

// A descriptor moves nothing once its address space has gone, as after exec.
template <class Move>
SysResult<size_t> TaskMemory::transfer(pid_t task, const Move& move) {
  const SysResult<size_t> moved = move(TRY(space_of(task, false))->memory.get());
  if (!moved || *moved != 0) return moved;
  return move(TRY(space_of(task, true))->memory.get());
}

// A process's id may have passed to another's thread, though not in less time than ids take to
// wrap.
SysResult<pid_t> TaskMemory::process_of(pid_t task) {
  constexpr std::chrono::milliseconds kTooSoonToWrap{10};
  const auto space = TRY(space_of(task, false));
  const auto now = std::chrono::steady_clock::now();
  if (now - space->seen_alive.load() < kTooSoonToWrap) return space->process;
  if (has_gone(space->memory.get())) return TRY(space_of(task, true))->process;
  space->seen_alive = now;
  return space->process;
}

SysResult<bool> TaskMemory::shares_parents_memory(pid_t task) {
  return TRY(space_of(task, true))->borrowed;
}

SysResult<std::function<bool()>> TaskMemory::watch_space(pid_t task) {
  const auto space = TRY(space_of(task, true));
  return [space] { return has_gone(space->memory.get()); };
}

SysResult<std::vector<Area>> TaskMemory::areas(pid_t task, Extent range) {
  const auto space = TRY(space_of(task, false));
  const std::scoped_lock lock(space->maps_mutex);
  // Like the memory descriptor, this one shows nothing once its task or address space has gone.
  if (space->maps) {
    if (auto areas = areas_covering(space->maps.get(), range)) return areas;
  }
  space->maps = TRY(escort_.look_up(escort::Op::kOpenMaps, task)).descriptor;
  return areas_covering(space->maps.get(), range);
}

SysResult<size_t> TaskMemory::read(pid_t task, uint64_t address, std::span<std::byte> to) {
  if (to.empty()) return 0;
  return transfer(task, [&](int memory) { return read_at(memory, address, to); });
}

SysResult<size_t> TaskMemory::write(pid_t task, uint64_t address, std::span<const std::byte> from) {
  if (from.empty()) return 0;
  return transfer(task, [&](int memory) { return write_at(memory, address, from); });
}

}  // namespace devgate
