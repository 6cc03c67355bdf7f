#include "proxy/worker/task/task_memory.h"

#include "policy/base/cast.h"
#include "proxy/os/files.h"

namespace devgate::task {

bool TaskMemory::Space::has_gone() const {
  std::array<std::byte, 1> room{};
  const auto read = os::read_at(memory.get(), 0, room);  // EIO while the address space lasts
  return read && *read == 0;
}

SysResult<std::shared_ptr<const TaskMemory::Space>> TaskMemory::space_of(pid_t task, bool fresh) {
  constexpr size_t kMaxCached = 256;
  std::unique_lock lock(mutex_);
  if (const auto cached = cache_.find(task); cached != cache_.end() && !fresh) {
    // A thread's id may have been reused in another process while the first process lives on.
    const pid_t process = cached->second->process;
    if (task == process || os::same_address_space(task, process).value_or(false))
      return cached->second;
  }
  cache_.erase(task);
  lock.unlock();

  TracerReply reply = TRY(tracer_.look_up(tracer::Op::kOpenMemory, task));
  auto space = std::make_shared<Space>();
  space->memory = std::move(reply.descriptor);
  space->process = low_int(reply.values[0]);
  space->borrowed = reply.values[1] != 0;
  lock.lock();
  space->replacing = replacing_[space->process].lock();
  if (!space->replacing) space->replacing = std::make_shared<std::shared_mutex>();
  std::erase_if(replacing_, [](const auto& entry) { return entry.second.expired(); });
  replacing_[space->process] = space->replacing;
  if (space->borrowed) return space;
  if (cache_.size() >= kMaxCached) cache_.clear();
  cache_[task] = space;
  return space;
}

SysResult<std::shared_ptr<const TaskMemory::Space>> TaskMemory::current(pid_t task) {
  auto space = TRY(space_of(task, false));
  return space->has_gone() ? open(task) : space;
}

// A memory descriptor transfers nothing once its address space has gone, as after exec.
template <class Move>
SysResult<size_t> TaskMemory::transfer(pid_t task, const Move& move) {
  const auto attempt = [&](bool fresh) -> SysResult<size_t> {
    const auto space = TRY(space_of(task, fresh));
    const std::shared_lock lock(*space->replacing);
    return move(*space);
  };
  const SysResult<size_t> moved = attempt(false);
  return !moved || *moved != 0 ? moved : attempt(true);
}

// The maps descriptor also shows nothing once its task or address space has gone.
template <class Query>
auto TaskMemory::query_maps(pid_t task, const Space& space, const Query& query)
    -> decltype(query(0)) {
  const std::scoped_lock lock(space.maps_mutex);
  if (space.maps) {
    if (auto answer = query(space.maps.get())) return answer;
  }
  space.maps = TRY(tracer_.look_up(tracer::Op::kOpenMaps, task)).descriptor;
  return query(space.maps.get());
}

// /proc/PID/mem ignores page protection, so the protection is checked first.
SysResult<size_t> TaskMemory::accessible(pid_t task, const Space& space, Extent range,
                                         Access access) {
  return query_maps(task, space,
                    [&](int maps) { return os::accessible_length(maps, range, access); });
}

// A process's id may have been reused by another process's thread, but not sooner than ids can
// wrap.
SysResult<pid_t> TaskMemory::process_of(pid_t task) {
  constexpr std::chrono::milliseconds kTooSoonToWrap{10};
  const auto space = TRY(space_of(task, false));
  const auto now = std::chrono::steady_clock::now();
  if (now - space->seen_alive.load() < kTooSoonToWrap) return space->process;
  if (space->has_gone()) return TRY(space_of(task, true))->process;
  space->seen_alive = now;
  return space->process;
}

void TaskMemory::while_not_replaced(pid_t task, const std::function<void()>& work) {
  const auto space = space_of(task, false);
  std::shared_lock<std::shared_mutex> lock;
  if (space) lock = std::shared_lock(*(*space)->replacing);
  work();
}

SysResult<std::vector<os::Area>> TaskMemory::areas(pid_t task, Extent range) {
  return query_maps(task, *TRY(space_of(task, false)),
                    [&](int maps) { return os::areas_covering(maps, range); });
}

SysResult<std::vector<os::Area>> TaskMemory::areas_overlapping(pid_t task, Extent range) {
  return query_maps(task, *TRY(space_of(task, false)),
                    [&](int maps) { return os::areas_in(maps, range); });
}

SysResult<size_t> TaskMemory::peek(pid_t task, uint64_t address, std::span<std::byte> to) {
  return transfer(task,
                  [&](const Space& space) { return os::read_at(space.memory.get(), address, to); });
}

SysResult<size_t> TaskMemory::read(pid_t task, uint64_t address, std::span<std::byte> to) {
  if (to.empty()) return 0;
  const auto range = Extent::of(address, to.size());
  if (!range) return fail(EFAULT);
  return transfer(task, [&](const Space& space) -> SysResult<size_t> {
    const size_t length = TRY(accessible(task, space, *range, kRead));
    return os::read_at(space.memory.get(), address, to.first(length));
  });
}

SysResult<size_t> TaskMemory::write(pid_t task, uint64_t address, std::span<const std::byte> from) {
  if (from.empty()) return 0;
  const auto range = Extent::of(address, from.size());
  if (!range) return fail(EFAULT);
  return transfer(task, [&](const Space& space) -> SysResult<size_t> {
    const size_t length = TRY(accessible(task, space, *range, kReadWrite));
    return os::write_at(space.memory.get(), address, from.first(length));
  });
}

}  // namespace devgate::task
