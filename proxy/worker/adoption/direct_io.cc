#include "proxy/worker/adoption/direct_io.h"

#include <algorithm>
#include <thread>

namespace devgate::adoption {
namespace {

constexpr std::chrono::seconds kLongestWait{10};
constexpr size_t kStallsBeforeGivingUp = 50;

// UFFDIO_MOVE, which older headers lack.
struct UffdioMove {
  static constexpr uint64_t kFeature = uint64_t{1} << 16;
  static constexpr uint64_t kAllowSourceHoles = 2;

  uint64_t dst = 0, src = 0, len = 0, mode = kAllowSourceHoles;
  int64_t move = 0;
};
constexpr uint64_t kUffdioMove = _IOWR(UFFDIO, 0x05, UffdioMove);

SysResult<bool> has_aio_context(RemoteProcess& process) {
  const auto areas =
      TRY(process.spaces().memory().areas_overlapping(process.task(), kAllAddresses));
  return std::ranges::any_of(areas, &os::Area::aio_ring);
}

}  // namespace

SysResult<Barrier::Scope> barrier_for_direct_io(RemoteProcess& process, Barrier::Scope usual) {
  task::TracerClient& tracer = process.thread().trapped().tracer();
  if (TRY(tracer.look_up(tracer::Op::kHasDirectDescriptor, process.task())).values[0] == 0) {
    return usual;
  }
  if (TRY(has_aio_context(process))) return fail(EBUSY);
  return Barrier::Scope::kEverything;
}

PageMover::PageMover(RemoteProcess& process)
    : process_(process),
      descriptor_(process.thread().post(SYS_userfaultfd, {O_CLOEXEC | UFFD_USER_MODE_ONLY})) {}

void PageMover::post_prepare(Extent room, int protection) {
  StubThread& thread = process_.thread();
  room_ = room;
  protection_ = as_register(protection);
  const auto descriptor = descriptor_.get();
  const auto api = thread.put(uffdio_api{UFFD_API, UffdioMove::kFeature});
  const auto range =
      thread.put(uffdio_register{{room.start, room.length()}, UFFDIO_REGISTER_MODE_MISSING});
  if (!descriptor || !api || !range) return;
  thread.post(SYS_munlock, {room.start, room.length()});  // in case of mlockall
  thread.post(SYS_mprotect, {room.start, room.length(), protection_});
  thread.then(SYS_ioctl, {*descriptor, UFFDIO_API, *api});
  registered_ = thread.then(SYS_ioctl, {*descriptor, UFFDIO_REGISTER, *range});
}

SysResult<StubThread::Posted> PageMover::then_take_from(uint64_t from) {
  request_ = TRY(
      process_.thread().put(UffdioMove{room_.start + done_, from + done_, room_.length() - done_}));
  return process_.thread().then(SYS_ioctl, {TRY(descriptor_.get()), kUffdioMove, request_});
}

SysResult<> PageMover::finish(uint64_t from, SysResult<uint64_t> attempt) {
  StubThread& thread = process_.thread();
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  // The destination needs the pages' protection key, which is too slow to look up every time.
  if (attempt == fail(EINVAL)) {
    const uint64_t key = TRY(process_.details_at(from)).protection_key;
    thread.post(SYS_pkey_mprotect, {room_.start, room_.length(), protection_, key});
    attempt = TRY(then_take_from(from)).get();
  }
  for (size_t stalls = 0; !attempt;) {
    const int64_t moved = TRY(thread.load<UffdioMove>(request_)).move;
    done_ += std::min(room_.length() - done_, as_register(std::max<int64_t>(moved, 0)));
    const bool may_pass = attempt.error() == Errno{EBUSY} || attempt.error() == Errno{EAGAIN};
    if (moved <= 0) ++stalls;
    // A huge page that a child still shares in part never moves.
    const bool gives_up = stalls == kStallsBeforeGivingUp && has_aio_context(process_) == false;
    if (!may_pass || gives_up || std::chrono::steady_clock::now() > deadline) {
      thread.post(stub::kCopy, {from, room_.start, done_});
      return gives_up ? fail(ECANCELED) : tl::unexpected(attempt.error());
    }
    if (stalls > 1 && moved <= 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
    // Pages that have been shared since a fork count as busy too, and so can a whole huge page
    // whose first part was. MADV_COLD splits that.
    thread.post(SYS_madvise, {from + done_, kPageSize, MADV_COLD});
    thread.post(SYS_madvise, {from + done_, room_.length() - done_, MADV_POPULATE_WRITE});
    attempt = TRY(then_take_from(from)).get();
  }
  return {};
}

PageMover::~PageMover() {
  if (!room_.empty()) process_.post_unmap(room_);
  if (const auto descriptor = descriptor_.get()) process_.thread().post(SYS_close, {*descriptor});
}

}  // namespace devgate::adoption
