#include "proxy/adoption/discards.h"

#include "proxy/os/cast.h"
#include "proxy/os/waiting.h"

namespace devgate::adoption {

SysResult<> Discards::add(const std::shared_ptr<const Source>& source) {
  const std::scoped_lock lock(mutex_);
  if (!epoll_) {
    const auto epoll = std::make_shared<const Epoll>(TRY(Epoll::make()));
    TRY(start_thread([this, epoll] { serve(*epoll); }));
    epoll_ = epoll;
  }
  const int descriptor = source->userfaultfd.descriptor();
  sources_[descriptor] = source;
  // A page fault that waits for a Hold makes it readable too, and is left unread.
  return epoll_->add(descriptor, EPOLLIN | EPOLLET, as_register(descriptor));
}

std::shared_ptr<const Discards::Source> Discards::find(int descriptor) {
  const std::scoped_lock lock(mutex_);
  return sources_[descriptor].lock();
}

// It takes no lock of the process's, whose holder may be waiting for the same thread to stop.
void Discards::serve(const Epoll& epoll) {
  for (std::array<epoll_event, 16> room{};;) {
    for (const epoll_event& event : epoll.wait(room, kForever)) {
      const auto source = find(low_int(event.data.u64));
      while (source && source->userfaultfd.has_waiting_discard()) {
        std::ignore = escort_.tell_tracer(escort::Op::kRepeatDiscards, source->process,
                                          {source->code, source->pages});
        source->userfaultfd.release_oldest_discard();
      }
    }
  }
}

}  // namespace devgate::adoption
