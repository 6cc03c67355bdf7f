// A process whose mappings the worker changes, through the thread that made a trapped call.
#pragma once

#include <functional>
#include <optional>

#include "policy/base/rule.h"
#include "proxy/worker/adoption/spaces.h"
#include "proxy/worker/adoption/stub_thread.h"

namespace devgate::adoption {

inline constexpr Extent kAllAddresses{0, ~uint64_t{0}};
inline constexpr uint64_t kTransparentHugePage = uint64_t{2} << 20;
inline constexpr int kMadvCollapse = 25;  // older headers lack it

// The arguments of an mremap that moves a mapping over whatever is at `to`.
inline stub::Arguments moving(Extent from, uint64_t to, uint64_t flags = 0) {
  return {from.start, from.length(), from.length(), MREMAP_MAYMOVE | MREMAP_FIXED | flags, to};
}

// Like `moving`, but an empty mapping stays behind, so that no other thread is given those
// addresses. Huge pages do not allow that, so for them the other threads must be stopped.
inline stub::Arguments moving_aside(const Piece& piece, uint64_t to) {
  return moving(piece.addresses, to, piece.is_huge() ? 0 : MREMAP_DONTUNMAP);
}

// A NUMA policy, as mbind sets it.
struct MemoryPolicy {
  int mode = 0;
  std::array<uint64_t, 16> nodes{};
};

// The settings that a program can change on a piece without its original being changed too.
struct Settings {
  MemoryPolicy policy;
  std::optional<uint64_t> lock_flags;  // for mlock2
};

// Hold the space's mutex for as long as this lives.
class RemoteProcess {
 public:
  RemoteProcess(task::TrappedCall& call, Spaces& spaces, Space& space)
      : spaces_(spaces), space_(space), thread_(call, spaces.requests(), *space.memory) {}
  RemoteProcess(const RemoteProcess&) = delete;
  RemoteProcess& operator=(const RemoteProcess&) = delete;
  ~RemoteProcess();

  // Brings the thread into the stub, if it is not there. Call it before the methods below.
  Checked<> enter();
  // Replaces `enter` in the child of a fork, which has its parent's stub and frame.
  void inherit(const RemoteProcess& parent);

  Spaces& spaces() const { return spaces_; }
  Space& space() const { return space_; }
  StubThread& thread() { return thread_; }
  pid_t task() const { return thread_.trapped().task(); }
  const stub::Frame& frame() const { return frame_; }
  const Installation& installation() const { return *installation_; }
  PieceTable& piece_table() const { return installation_->piece_table; }
  bool is_traced() const { return installation_->injected; }

  // Whether no other task uses this address space.
  bool is_alone() { return ask_if_alone().get().has_value(); }
  // Call this early, to save a round trip.
  const StubThread::Posted& ask_if_alone();

  // Has the tracer follow every thread, if the process has no hooks. Call it before adopting.
  SysResult<> watch_all_threads();
  // Waits until the tracer has stopped all other threads. `op` is kAttachSiblings or kFreeze.
  SysResult<> stop_siblings(tracer::Op op);

  // Runs `work` on a new thread, which the tracer can seize even under a debugger.
  SysResult<> with_seized_thread(const std::function<void(task::PtraceSession&)>& work);

  // The pieces in `range`, cut to it and to the areas that show them. Those that the program has
  // unmapped are forgotten.
  SysResult<std::vector<Piece>> pieces_in(Extent range);

  // Reserves `count` free ranges away from the program's own, and returns their starts. Each has
  // the length of `like`, and the same offset within a huge page.
  SysResult<std::vector<uint64_t>> reserve(size_t count, Extent like, uint64_t page_size);
  void post_unmap(Extent range) { thread_.post(SYS_munmap, {range.start, range.length()}); }
  // Call this before moving the program's huge pages. It leaves them with `protection`.
  void post_split(Extent range, int protection);

  SysResult<os::AreaDetails> details_at(uint64_t address);
  struct AskedSettings {
    Extent range;
    uint64_t answers = 0;  // the address of the MemoryPolicy
    StubThread::Posted synced;
  };
  SysResult<AskedSettings> ask_settings(Extent range);
  // Also unlocks the range, since the kernel miscounts a locked range that is moved aside.
  SysResult<Settings> take_settings(const AskedSettings& asked);
  SysResult<Settings> take_settings(Extent range) {
    return take_settings(TRY(ask_settings(range)));
  }
  void post_policy(Extent range, const Settings& settings);
  void post_lock(Extent range, const Settings& settings);

 private:
  Checked<> send_into_stub();

  Spaces& spaces_;
  Space& space_;
  StubThread thread_;
  stub::Frame frame_;
  Installation* installation_ = nullptr;  // null in a child, and before `enter`
  std::optional<StubThread::Posted> alone_;
};

}  // namespace devgate::adoption
