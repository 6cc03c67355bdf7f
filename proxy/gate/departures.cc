#include "proxy/gate/departures.h"

#include <algorithm>
#include <chrono>

#include "proxy/os/files.h"
#include "proxy/os/socket.h"

namespace devgate {

std::shared_ptr<void> Departures::watch(int socket) {
  auto copy = duplicate(socket);
  if (!copy) return nullptr;
  const std::scoped_lock lock(mutex_);
  sockets_.insert(copy->get());
  return {this, [kept = std::move(*copy)](Departures* self) {
            const std::scoped_lock leaving(self->mutex_);
            self->sockets_.erase(kept.get());
            self->done_.notify_all();
          }};
}

void Departures::await() {
  std::unique_lock lock(mutex_);
  const auto are_done = [&] { return std::ranges::none_of(sockets_, &has_closed); };
  // Past this a driver is stuck, and later opens do not wait for it again.
  if (!done_.wait_for(lock, std::chrono::seconds(5), are_done))
    std::erase_if(sockets_, &has_closed);
}

}  // namespace devgate
