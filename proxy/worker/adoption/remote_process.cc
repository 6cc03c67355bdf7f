#include "proxy/worker/adoption/remote_process.h"

#include <linux/mempolicy.h>

#include "proxy/os/waiting.h"
#include "proxy/worker/gate/request.h"

namespace devgate::adoption {
namespace {

using tracer::Op;

constexpr std::chrono::seconds kStopDeadline{10};
constexpr uint64_t kNodeBits = (sizeof(MemoryPolicy::nodes) * 8) + 1;  // the kernel drops the last

// Until the extra thread exits, the program has a thread that it did not start, and unshare and
// setns fail. The wait is bounded, since a profiler that has attached can keep the thread.
void await_end_of(pid_t thread) {
  os::poll_until(std::chrono::seconds(1),
                 [&] { return os::same_address_space(thread, thread) == fail(ESRCH); });
}

}  // namespace

Checked<> RemoteProcess::send_into_stub() {
  task::TrappedCall& call = thread_.trapped();
  const std::optional<Installation>& known = space_.stub;
  // The tracer would redirect the steps of any stub but the one that it injected.
  if ((!known || !known->injected) && is_made_from_stub(call, spaces_.memory())) {
    call.answer(stub::kAsk);
    return {};
  }
  {
    task::PtraceSession session(call.tracer(), call.task());
    TRY(gate::or_refuse(call.seize(session), rules::kUnavailable.with(EPERM), task::kCannotTrace));
    const task::TracerClient::Args place =
        known ? task::TracerClient::Args{known->code, known->pages, known->injected ? 1U : 0U}
              : task::TracerClient::Args{0, 0, 1};
    TRY(gate::or_refuse(session.ask(Op::kRedirect, place), rules::kUnavailable,
                        "starting the stub"));
  }
  call.answer(0);
  return {};
}

Checked<> RemoteProcess::enter() {
  if (installation_ != nullptr) return {};
  if (space_.memory->borrowed) {
    return refuse(rules::kUnavailable.with(EBUSY),
                  "the caller shares its parent's memory, as after vfork");
  }
  task::TrappedCall& call = thread_.trapped();
  const bool injected =
      !space_.stub && !call.stub_request() && !is_made_from_stub(call, spaces_.memory());
  if (!call.stub_request()) {
    TRY(send_into_stub());
    TRY(gate::or_refuse(thread_.await_request(), rules::kBadAddress, "waiting for the stub"));
  }
  const os::Notification request = call.stub_request().value_or(os::Notification{});
  frame_ = TRY(gate::or_refuse(thread_.load<stub::Frame>(frame_in(request)), rules::kBadAddress,
                               "reading the stub's frame"));
  if (!space_.stub) {
    space_.stub = Installation{
        request.rip - stub::offset_of(stub::kAfterRequest), frame_.pages, injected,
        PieceTable(std::make_shared<WatchPage>(space_.memory, frame_.pages, injected))};
  }
  installation_ = &*space_.stub;
  thread_.use(frame_.pages);
  return {};
}

void RemoteProcess::inherit(const RemoteProcess& parent) {
  frame_ = parent.frame_;
  thread_.use(frame_.pages);
  space_.reserved_so_far = parent.space_.reserved_so_far;
}

RemoteProcess::~RemoteProcess() {
  std::ignore = thread_.flush();
  if (installation_ == nullptr) return;
  std::ignore = piece_table().watch().want_forks(piece_table().has_inheritable());
  if (!is_traced()) return;
  // These fail only if the process has gone.
  task::TracerClient& tracer = thread_.trapped().tracer();
  if (piece_table().empty()) {
    installation_->followed = false;
    std::ignore = tracer.tell_tracer(Op::kUnfollow, space_.memory->process);
  } else {
    std::ignore = tracer.tell_tracer(Op::kAttach, task());
  }
}

// unshare(CLONE_VM) does nothing in a lone task, and fails in any other.
const StubThread::Posted& RemoteProcess::ask_if_alone() {
  if (!alone_) alone_ = thread_.post(SYS_unshare, {CLONE_VM});
  return *alone_;
}

SysResult<> RemoteProcess::stop_siblings(Op op) {
  const task::TrappedCall& call = thread_.trapped();
  SysResult<> stopped;
  const bool in_time = os::poll_until(kStopDeadline, [&] {
    const std::vector<pid_t> waiting(call.waiting().begin(), call.waiting().end());
    stopped = call.tracer().stop_siblings(op, task(), waiting);
    return stopped != fail(EAGAIN);
  });
  if (in_time) return stopped;
  return fail(ETIMEDOUT);
}

SysResult<> RemoteProcess::watch_all_threads() {
  if (!is_traced() || installation_->followed) return {};
  if (!is_alone()) TRY(stop_siblings(Op::kAttachSiblings));
  installation_->followed = true;
  return {};
}

SysResult<> RemoteProcess::with_seized_thread(
    const std::function<void(task::PtraceSession&)>& work) {
  constexpr uint64_t kFlags =
      CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_UNTRACED;
  // A sampling profiler attaches to each thread that it finds, and can get there first.
  constexpr int kAttempts = 20;
  SysResult<> seized = fail(EPERM);
  for (int attempt = 0; attempt < kAttempts && seized == fail(EPERM); ++attempt) {
    seized = fail(ESRCH);
    TRY(thread_.clone({SYS_clone, {kFlags}}, [&](task::TrappedCall call) {
      {
        task::PtraceSession session(call.tracer(), call.task());
        seized = call.seize(session);
        if (seized) work(session);
      }
      call.answer(stub::kExitThread);
      await_end_of(call.task());
    }));
  }
  return seized;
}

SysResult<std::vector<Piece>> RemoteProcess::pieces_in(Extent range) {
  const std::vector<Piece> recorded = piece_table().overlapping(range);
  if (recorded.empty()) return {};
  const std::vector<os::Area> areas = TRY(spaces_.memory().areas_overlapping(
      task(), {recorded.front().addresses.start, recorded.back().addresses.end}));
  std::vector<Piece> found;
  for (const Piece& piece : recorded) {
    // A huge page cannot be cut.
    const uint64_t first = range.start - (range.start % piece.page_size);
    const uint64_t last = range.end - (range.end % piece.page_size);
    std::vector<Piece> parts;
    uint64_t done = piece.addresses.start;
    auto area = std::ranges::upper_bound(areas, done, {}, [](auto& a) { return a.addresses.end; });
    for (; area != areas.end() && area->addresses.start < piece.addresses.end; ++area) {
      if (!piece.is_shown_by(*area)) continue;
      Piece shown = piece.clipped_to(area->addresses);
      shown.protection = area->protection();
      if (done < shown.addresses.start)
        post_unmap(piece.clipped_to({done, shown.addresses.start}).original_addresses());
      done = shown.addresses.end;
      for (const Extent bounds : {Extent{0, first}, {first, last}, {last, kAllAddresses.end}}) {
        if (shown.addresses.overlaps(bounds)) parts.push_back(shown.clipped_to(bounds));
      }
    }
    if (done < piece.addresses.end)
      post_unmap(piece.clipped_to({done, piece.addresses.end}).original_addresses());
    piece_table().replace(piece, parts);
    std::ranges::copy_if(parts, std::back_inserter(found),
                         [&](const Piece& part) { return part.addresses.overlaps(range); });
  }
  return found;
}

SysResult<std::vector<uint64_t>> RemoteProcess::reserve(size_t count, Extent like,
                                                        uint64_t page_size) {
  const uint64_t unit =
      std::max(page_size, like.length() < kTransparentHugePage ? kPageSize : kTransparentHugePage);
  const uint64_t stride = like.length() + unit - kPageSize;
  const uint64_t hint =
      stub::kSpareAddresses.start + (space_.reserved_so_far % stub::kSpareAddresses.length);
  space_.reserved_so_far += count * stride;
  const uint64_t given =
      TRY(thread_.call(SYS_mmap, {hint, count * stride, PROT_NONE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, as_register(-1)}));
  std::vector<uint64_t> starts;
  for (uint64_t room = given; starts.size() < count; room += stride) {
    const uint64_t start = starts.emplace_back(room + ((like.start - room) % unit));
    if (room < start) post_unmap({room, start});
    if (start + like.length() < room + stride) post_unmap({start + like.length(), room + stride});
  }
  return starts;
}

// When part of a private mapping of huge pages moves, Linux forgets the reservations of the rest,
// and the pool never gets them back. A change of protection makes that part a mapping of its own.
void RemoteProcess::post_split(Extent range, int protection) {
  for (const int step : {protection == PROT_READ ? PROT_NONE : PROT_READ, protection}) {
    thread_.post(SYS_mprotect, {range.start, range.length(), as_register(step)});
  }
}

// An smaps descriptor works only while the thread that it was opened for lives.
SysResult<os::AreaDetails> RemoteProcess::details_at(uint64_t address) {
  if (auto details = os::details_at(space_.smaps.get(), address)) return details;
  space_.smaps = TRY(thread_.trapped().tracer().look_up(Op::kOpenSmaps, task())).descriptor;
  return os::details_at(space_.smaps.get(), address);
}

SysResult<RemoteProcess::AskedSettings> RemoteProcess::ask_settings(Extent range) {
  const uint64_t answers = TRY(thread_.put(MemoryPolicy{}));
  thread_.post(SYS_get_mempolicy,
               {answers + offsetof(MemoryPolicy, mode), answers + offsetof(MemoryPolicy, nodes),
                kNodeBits, range.start, MPOL_F_ADDR});
  // This msync fails on locked memory, and does nothing to any other.
  return AskedSettings{
      range, answers,
      thread_.post(SYS_msync, {range.start, range.length(), MS_ASYNC | MS_INVALIDATE})};
}

SysResult<Settings> RemoteProcess::take_settings(const AskedSettings& asked) {
  const bool locked = asked.synced.get() == fail(EBUSY);
  Settings settings{.policy = TRY(thread_.load<MemoryPolicy>(asked.answers))};
  if (!locked) return settings;
  settings.lock_flags = TRY(details_at(asked.range.start)).has(" lf") ? MLOCK_ONFAULT : 0;
  thread_.post(SYS_munlock, {asked.range.start, asked.range.length()});
  return settings;
}

void RemoteProcess::post_policy(Extent range, const Settings& settings) {
  // The default takes no nodes, but still has to replace a policy that was there.
  const bool has_nodes = settings.policy.mode != MPOL_DEFAULT;
  const uint64_t nodes = has_nodes ? thread_.put(settings.policy.nodes).value_or(0) : 0;
  thread_.post(SYS_mbind,
               {range.start, range.length(), as_register(settings.policy.mode), nodes, kNodeBits});
}

void RemoteProcess::post_lock(Extent range, const Settings& settings) {
  if (!settings.lock_flags) return;
  thread_.post(SYS_mlock2, {range.start, range.length(), *settings.lock_flags});
}

}  // namespace devgate::adoption
