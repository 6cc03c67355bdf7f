// One client of the gRPC or ring frontend, with the handles that it holds.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <variant>

#include "proxy/os/mapping.h"
#include "proxy/worker/gate/request.h"

namespace devgate::frontend {

struct CheckedMapping {
  gate::FileRef file;
  Extent offsets;
  Access access;
  Charge charge;
};

struct DmaBuffer {
  gate::Allowance allowance;
  os::UniqueFd memfd;
  os::Mapping memory;
  uint64_t address = 0;  // as the client names it
};

struct EventFile {
  gate::Allowance allowance;
  os::UniqueFd eventfd;
};

inline tl::unexpected<Refusal> bad_handle(int64_t handle) {
  return refuse(rules::kBadDescriptor, "handle=" + std::to_string(handle));
}

class Connection {
 public:
  using Held = std::variant<gate::FileRef, std::shared_ptr<CheckedMapping>,
                            std::shared_ptr<DmaBuffer>, std::shared_ptr<EventFile>>;

  // `ticket` is from PendingCloses. Calls in progress keep this object, and so that, alive.
  Connection(pid_t process, std::shared_ptr<void> ticket)
      : process_(process), ticket_(std::move(ticket)) {}

  // For a client whose exit nothing would report.
  static std::shared_ptr<Connection> without_handles(pid_t process, pid_t inner_pid);

  pid_t process() const { return process_; }
  pid_t inner_pid() const { return inner_pid_; }  // 0 if unknown
  gate::ClientLiveness liveness() const;          // it ends at `close`

  SysResult<int32_t> add(Held held);
  // Closes every handle, and makes later calls of `add` fail.
  void close();
  bool remove(int32_t handle);
  bool holds(int32_t handle) const;

  // Null if the handle is closed or of another kind.
  template <class T>
  std::shared_ptr<T> find(int32_t handle) const {
    const std::scoped_lock lock(mutex_);
    const auto entry = handles_.find(handle);
    const auto* held =
        entry == handles_.end() ? nullptr : std::get_if<std::shared_ptr<T>>(&entry->second);
    return held == nullptr ? nullptr : *held;
  }

  // The buffer that holds all of `addresses`, or null.
  std::shared_ptr<DmaBuffer> buffer_holding(Extent addresses) const;

 private:
  pid_t process_;
  pid_t inner_pid_ = 0;
  std::shared_ptr<void> ticket_;
  mutable std::mutex mutex_;
  std::map<int32_t, Held> handles_;
  std::map<uint64_t, std::weak_ptr<DmaBuffer>> buffers_;  // by address
  std::shared_ptr<std::atomic<bool>> closed_ = std::make_shared<std::atomic<bool>>();
  int32_t last_handle_ = 0;  // never reused
  uint64_t next_address_ = uint64_t{1} << 32;
};

}  // namespace devgate::frontend
