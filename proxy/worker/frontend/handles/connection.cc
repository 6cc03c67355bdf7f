#include "proxy/worker/frontend/handles/connection.h"

#include <limits>

namespace devgate::frontend {

SysResult<int32_t> Connection::add(Held held) {
  const std::scoped_lock lock(mutex_);
  if (*closed_ || last_handle_ == std::numeric_limits<int32_t>::max()) return fail(EMFILE);
  if (const auto* buffer = std::get_if<std::shared_ptr<DmaBuffer>>(&held)) {
    // An unused page follows each buffer, so that an overrun reaches no other buffer.
    const auto next = checked_add(next_address_, (*buffer)->memory.bytes().size() + kPageSize);
    if (!next) return fail(ENOMEM);
    (*buffer)->address = std::exchange(next_address_, *next);
    buffers_.emplace((*buffer)->address, *buffer);
  }
  handles_.emplace(++last_handle_, std::move(held));
  return last_handle_;
}

std::shared_ptr<Connection> Connection::without_handles(pid_t process, pid_t inner_pid) {
  auto connection = std::make_shared<Connection>(process, nullptr);
  connection->inner_pid_ = inner_pid;
  connection->close();
  return connection;
}

gate::ClientLiveness Connection::liveness() const {
  return {process_, this, [closed = closed_] { return closed->load(); }};
}

void Connection::close() {
  std::unique_lock lock(mutex_);
  *closed_ = true;
  const auto held = std::exchange(handles_, {});
  lock.unlock();
}

bool Connection::remove(int32_t handle) {
  std::unique_lock lock(mutex_);
  const auto entry = handles_.extract(handle);
  if (!entry) return false;
  if (const auto* buffer = std::get_if<std::shared_ptr<DmaBuffer>>(&entry.mapped())) {
    buffers_.erase((*buffer)->address);
  }
  lock.unlock();  // a driver's release may take seconds
  return true;
}

bool Connection::holds(int32_t handle) const {
  const std::scoped_lock lock(mutex_);
  return handles_.contains(handle);
}

std::shared_ptr<DmaBuffer> Connection::buffer_holding(Extent addresses) const {
  const std::scoped_lock lock(mutex_);
  const auto next = buffers_.upper_bound(addresses.start);
  if (next == buffers_.begin()) return nullptr;
  auto buffer = std::prev(next)->second.lock();
  if (!buffer || addresses.end - buffer->address > buffer->memory.bytes().size()) return nullptr;
  return buffer;
}

}  // namespace devgate::frontend
