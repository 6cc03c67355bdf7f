// The worker's end of one executor's sockets. Once the executor has gone, every call gives EBADF.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include "proxy/os/fd.h"
#include "proxy/os/mapping.h"
#include "proxy/worker/executor/protocol.h"

namespace devgate::executor {

struct Reply {
  uint64_t object = 0;
  uint64_t value = 0;
  os::UniqueFd descriptor;
};

class Link {
  struct LaneState {
    uint64_t id = 0;
    os::UniqueFd socket;
    os::Mapping memory;
    uint64_t remote_address = 0;
  };

 public:
  // One thread's exclusive use of a lane.
  class Lane {
   public:
    Lane(Link& link, LaneState state) : link_(&link), state_(std::move(state)) {}
    Lane(Lane&&) = default;
    Lane& operator=(Lane&&) = delete;
    Lane(const Lane&) = delete;
    Lane& operator=(const Lane&) = delete;
    ~Lane();

    std::span<std::byte> data() const { return state_.memory.bytes(); }
    uint64_t remote_address() const { return state_.remote_address; }

    // A signal to this thread is forwarded to the executor's thread that makes the call.
    SysResult<Reply> ask(const RequestMessage& request, int descriptor = -1);

   private:
    friend class Link;
    Link* link_;
    LaneState state_;
    bool reusable_ = true;
  };

  explicit Link(os::UniqueFd control) : control_(std::move(control)) {}

  SysResult<Lane> lane();
  SysResult<Reply> ask(const RequestMessage& request, int descriptor = -1) {
    return TRY(lane()).ask(request, descriptor);
  }

  // If no lane is available, the release is deferred. It still runs before any later request.
  void release(uint64_t object);

  bool has_exited() const;
  // Tells the executor to exit, and returns whether it did so within `limit`.
  bool end(std::chrono::milliseconds limit);

 private:
  SysResult<Lane> any_lane();
  SysResult<Lane> add_lane(uint64_t id);

  os::UniqueFd control_;
  std::mutex mutex_;
  std::vector<LaneState> idle_;
  std::vector<uint64_t> unreleased_;
  uint64_t lanes_made_ = 0;
  bool ended_ = false;
};

// Owns an object in the executor, and releases it on destruction.
class Remote {
 public:
  Remote(std::shared_ptr<Link> link, uint64_t id) : link_(std::move(link)), id_(id) {}
  Remote(Remote&&) = default;
  Remote& operator=(Remote&&) = delete;
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote() {
    if (link_) link_->release(id_);
  }

  const std::shared_ptr<Link>& link() const { return link_; }
  uint64_t id() const { return id_; }

 private:
  std::shared_ptr<Link> link_;
  uint64_t id_;
};

}  // namespace devgate::executor
