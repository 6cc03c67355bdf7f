#include "proxy/worker/executor/link.h"

#include <poll.h>
#include <sys/socket.h>

#include "proxy/os/files.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate::executor {

Link::Lane::~Lane() {
  constexpr size_t kMaxIdle = 8;
  if (!state_.socket || !reusable_) return;
  const std::scoped_lock lock(link_->mutex_);
  if (!link_->ended_ && link_->idle_.size() < kMaxIdle) link_->idle_.push_back(std::move(state_));
}

SysResult<Reply> Link::Lane::ask(const RequestMessage& request, int descriptor) {
  constexpr int64_t kMaxErrno = 4095;
  const int socket = state_.socket.get();
  const bool was_reusable = std::exchange(reusable_, false);
  if (!os::send_message(socket, request, descriptor)) return fail(EBADF);
  // An interrupt may arrive after the call that it was meant for, so the lane is then not reused.
  bool interrupted = false;
  for (pollfd answered{socket, POLLIN, 0}; ::poll(&answered, 1, -1) < 0 && errno == EINTR;) {
    interrupted = true;
    std::ignore =
        os::send_message(link_->control_.get(), Control{state_.id, Control::Kind::kInterrupt});
  }
  ReplyMessage answer;
  auto received = os::receive_message(socket, answer);
  if (!received) return fail(received.error() == Errno{EMFILE} ? EMFILE : EBADF);
  reusable_ = was_reusable && !interrupted;
  if (answer.error < 0 || answer.error > kMaxErrno) return fail(EPROTO);
  if (answer.error != 0) return fail(static_cast<int>(answer.error));
  return Reply{answer.object, answer.value, std::move(received->descriptor)};
}

void Link::release(uint64_t object) {
  if (ask({.op = Op::kRelease, .object = object})) return;
  const std::scoped_lock lock(mutex_);
  unreleased_.push_back(object);
}

SysResult<Link::Lane> Link::lane() {
  Lane lane = TRY(any_lane());
  std::unique_lock lock(mutex_);
  const std::vector<uint64_t> objects = std::exchange(unreleased_, {});
  lock.unlock();
  // On a lane that works, this fails only if the executor has gone.
  for (const uint64_t object : objects) TRY(lane.ask({.op = Op::kRelease, .object = object}));
  return lane;
}

SysResult<Link::Lane> Link::any_lane() {
  std::unique_lock lock(mutex_);
  if (ended_) return fail(EBADF);
  if (idle_.empty()) {
    const uint64_t id = ++lanes_made_;
    lock.unlock();
    return add_lane(id);
  }
  LaneState state = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();
  return Lane(*this, std::move(state));
}

SysResult<Link::Lane> Link::add_lane(uint64_t id) {
  os::SocketPair sockets = TRY(os::make_channel());
  const os::UniqueFd memfd = TRY(os::make_memfd("devgate-lane", kLaneBytes));
  os::Mapping memory = TRY(os::Mapping::shared(memfd.get(), 0, kLaneBytes, kReadWrite));
  if (!os::send_message(control_.get(), Control{id}, sockets.far.get())) return fail(EBADF);
  sockets.far = {};
  Lane lane(*this, {id, std::move(sockets.near), std::move(memory)});
  const auto set_up = lane.ask({Op::kSetUp}, memfd.get());
  lane.reusable_ = lane.reusable_ && set_up;
  if (!set_up) return tl::unexpected(set_up.error());
  lane.state_.remote_address = set_up->value;
  return lane;
}

bool Link::has_exited() const { return os::has_hung_up(control_.get()); }

// A process's descriptors close after its address space and driver context have gone, so the
// hang-up shows that both are freed.
bool Link::end(std::chrono::milliseconds limit) {
  {
    const std::scoped_lock lock(mutex_);
    ended_ = true;
    idle_.clear();
  }
  ::shutdown(control_.get(), SHUT_WR);
  return os::wait_readable(control_.get(), limit);
}

}  // namespace devgate::executor
