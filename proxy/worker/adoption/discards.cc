#include "proxy/worker/adoption/discards.h"

#include <set>

#include "policy/base/cast.h"
#include "proxy/os/waiting.h"

namespace devgate::adoption {

SysResult<> Discards::add(const std::shared_ptr<const Source>& source) {
  const std::scoped_lock lock(mutex_);
  if (!epoll_) {
    const auto epoll = std::make_shared<const os::Epoll>(TRY(os::Epoll::make()));
    TRY(os::start_thread([this, epoll] { serve(*epoll); }));
    epoll_ = epoll;
  }
  const int descriptor = source->userfaultfd.descriptor();
  sources_[descriptor] = source;
  // By edges, since a page fault that waits for a Barrier keeps the descriptor readable. Such a
  // fault is read only while a discard waits behind it.
  return epoll_->add(descriptor, EPOLLIN | EPOLLET, as_register(descriptor));
}

// Returns false if the source has no discard. This takes none of the process's locks, since their
// holder may be waiting for the discarding thread to stop.
bool Discards::serve_one_of(int descriptor) {
  std::unique_lock lock(mutex_);
  const auto source = sources_[descriptor].lock();
  lock.unlock();
  return source && source->userfaultfd.release_discard([&] {
    std::ignore = tracer_.tell_tracer(tracer::Op::kRepeatDiscards, source->process,
                                      {source->code, source->pages});
  });
}

// The sources take turns, so that a busy one holds up no other.
void Discards::serve(const os::Epoll& epoll) {
  std::set<int> busy;
  for (std::array<epoll_event, 16> room{};;) {
    const auto timeout = busy.empty() ? os::kForever : std::chrono::milliseconds(0);
    for (const epoll_event& event : epoll.wait(room, timeout)) busy.insert(low_int(event.data.u64));
    std::erase_if(busy, [this](int descriptor) { return !serve_one_of(descriptor); });
  }
}

}  // namespace devgate::adoption
