#include "proxy/worker/adoption/spaces.h"

#include <thread>

namespace devgate::adoption {

SysResult<std::shared_ptr<Space>> Spaces::of(pid_t task) {
  const pid_t process = TRY(memory_.process_of(task));
  const std::scoped_lock lock(mutex_);
  if (const auto known = by_process_.find(process);
      known != by_process_.end() && !known->second->memory->has_gone()) {
    return known->second;
  }
  auto space = std::make_shared<Space>(TRY(memory_.open(task)));
  if (space->memory->borrowed) return space;  // only the parent's Space is kept
  if (!is_looking_) TRY(os::start_thread([this] { prune_exited(); }));
  is_looking_ = true;
  return by_process_[space->memory->process] = std::move(space);
}

// Nothing says when a process exits or execs, and its adopted memory lasts until it is forgotten.
void Spaces::prune_exited() {
  for (;;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    std::vector<std::shared_ptr<Space>> gone;  // freed outside the lock, since that can take long
    const std::scoped_lock lock(mutex_);
    std::erase_if(by_process_, [&](const auto& entry) {
      return entry.second->memory->has_gone() && (gone.push_back(entry.second), true);
    });
    is_looking_ = !by_process_.empty();
    if (!is_looking_) return;
  }
}

}  // namespace devgate::adoption
