#include "proxy/adoption/direct_io.h"

#include <algorithm>
#include <thread>

namespace devgate::adoption {
namespace {

constexpr std::chrono::seconds kLongestWait{10};

// UFFDIO_MOVE, which older headers lack.
struct UffdioMove {
  static constexpr uint64_t kFeature = uint64_t{1} << 16;
  static constexpr uint64_t kAllowSourceHoles = 2;

  uint64_t dst = 0, src = 0, len = 0, mode = kAllowSourceHoles;
  int64_t move = 0;
};
constexpr uint64_t kUffdioMove = _IOWR(UFFDIO, 0x05, UffdioMove);

}  // namespace

SysResult<Hold::Against> hold_against_direct_io(RemoteProcess& process, Hold::Against usual) {
  EscortClient& escort = process.thread().trapped().escort();
  if (TRY(escort.look_up(escort::Op::kHasDirectDescriptor, process.task())).values[0] == 0) {
    return usual;
  }
  const auto areas = TRY(process.spaces().memory().areas_overlapping(process.task(), kAllAddresses));
  if (std::ranges::any_of(areas, &Area::aio_ring)) return fail(EBUSY);
  return Hold::Against::kEverything;
}

SysResult<> PageMover::prepare(Extent range, int protection) {
  StubThread& thread = process_.thread();
  descriptor_ = TRY(thread.call(SYS_userfaultfd, {O_CLOEXEC | UFFD_USER_MODE_ONLY}));
  thread.post(SYS_ioctl, {*descriptor_, UFFDIO_API,
                          TRY(thread.put(uffdio_api{UFFD_API, UffdioMove::kFeature}))});
  const uint64_t start = TRY(process_.reserve(range));
  room_ = {start, start + range.length()};
  thread.post(SYS_munlock, {start, range.length()});  // in case of mlockall
  thread.post(SYS_mprotect, {start, range.length(), as_register(protection)});
  const uffdio_register room{{start, range.length()}, UFFDIO_REGISTER_MODE_MISSING};
  TRY(thread.call(SYS_ioctl, {*descriptor_, UFFDIO_REGISTER, TRY(thread.put(room))}));
  return {};
}

SysResult<uint64_t> PageMover::take_from(uint64_t from) {
  StubThread& thread = process_.thread();
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  bool owns_pages = false;
  for (uint64_t done = 0;;) {
    const uint64_t left = room_.length() - done;
    const uint64_t asked = TRY(thread.put(UffdioMove{room_.start + done, from + done, left}));
    const auto moved = thread.call(SYS_ioctl, {descriptor_.value_or(0), kUffdioMove, asked});
    if (moved) break;
    done += std::min(left, as_register(std::max<int64_t>(TRY(thread.load<UffdioMove>(asked)).move, 0)));
    const bool busy = moved.error() == Errno{EBUSY};
    if ((!busy && moved.error() != Errno{EAGAIN}) || std::chrono::steady_clock::now() > deadline) {
      close();
      thread.post_copy(from, room_.start, done);
      return tl::unexpected(moved.error());
    }
    // Pages that are shared since a fork count as busy too.
    if (busy && !std::exchange(owns_pages, true)) {
      thread.post(SYS_madvise, {from + done, room_.length() - done, MADV_POPULATE_WRITE});
    } else if (busy) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
  close();
  return room_.start;
}

void PageMover::close() {
  if (const auto open = std::exchange(descriptor_, {})) process_.thread().post(SYS_close, {*open});
}

PageMover::~PageMover() {
  close();
  if (!room_.empty()) process_.post_unmap(room_);
}

}  // namespace devgate::adoption
