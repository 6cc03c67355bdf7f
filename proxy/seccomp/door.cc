#include "proxy/seccomp/door.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <thread>

#include "proxy/os/cast.h"

namespace devgate {
namespace {

std::optional<Request> request_on(FileRef file, const Notification& call) {
  const auto& args = call.args;
  switch (call.call) {
    case SYS_ioctl:
      return IoctlRequest{std::move(file), low_word(args[1]), args[2]};
    case SYS_pread64:
    case SYS_pwrite64:
      return TransferRequest{std::move(file), call.call == SYS_pwrite64, args[3], args[2], args[1]};
    case SYS_mmap:
      return MapRequest{.file = std::move(file),
                        .offset = args[5],
                        .length = args[1],
                        .access = {(args[2] & PROT_READ) != 0, (args[2] & PROT_WRITE) != 0},
                        .executable = (args[2] & PROT_EXEC) != 0,
                        .direct = true};
    default:
      return std::nullopt;
  }
}

// With its terminator. Most paths are short, so a little is read first.
SysResult<std::vector<std::byte>> read_path(TaskMemory& memory, pid_t task, uint64_t address) {
  for (const size_t limit : {size_t{256}, size_t{PATH_MAX}}) {
    std::vector<std::byte> path(limit);
    path.resize(TRY(memory.read(task, address, path)));
    const auto end = std::ranges::find(path, std::byte{0});
    if (end == path.end()) continue;
    path.erase(std::next(end), path.end());
    return path;
  }
  return fail(ENAMETOOLONG);
}

}  // namespace

SeccompDoor::SeccompDoor(Gate& gate, SandboxTasks& tasks, std::map<FileId, std::string> nodes,
                         UniqueFd listener)
    : gate_(gate), tasks_(tasks), nodes_(std::move(nodes)), listener_(std::move(listener)) {
  std::thread([this] { tasks_.stand_ins.serve_closes(); }).detach();
  if (!add_thread()) std::abort();
}

bool SeccompDoor::add_thread() {
  const size_t thread = threads_++;
  if (thread >= tasks_.waiting.by_thread.size()) return false;
  ++idle_;
  try {
    std::thread([this, thread] { serve(thread); }).detach();
  } catch (const std::system_error&) {
    --idle_;
    return false;
  }
  return true;
}

// The thread that receives a call also makes it. One is always left to receive the next, so a call
// that blocks holds up no other.
void SeccompDoor::serve(size_t thread) {
  while (const auto notification = listener_.receive()) {
    if (tasks_.escort.serve_helper(listener_, *notification)) continue;
    const bool overloaded = --idle_ == 0 && !add_thread();
    TrappedCall call(listener_, *notification, tasks_.escort, tasks_.waiting, thread);
    route(call, overloaded);
    in_flight_.end(thread);
    ++idle_;
  }
}

void SeccompDoor::route(TrappedCall& call, bool overloaded) {
  const Notification& trapped = call.notification();
  const auto& args = trapped.args;
  if (trapped.call == SYS_open) {
    route_open(call, AT_FDCWD, args[0], low_int(args[1]), overloaded);
    return;
  }
  if (trapped.call == SYS_openat) {
    route_open(call, low_int(args[0]), args[1], low_int(args[2]), overloaded);
    return;
  }
  const int number = low_int(args[trapped.call == SYS_mmap ? 4 : 0]);
  const FileRef file = tasks_.stand_ins.find(call.task(), number).value_or(nullptr);
  const auto request = file ? request_on(file, trapped) : std::nullopt;
  if (!request) {
    call.not_ours();
  } else if (overloaded) {
    call.answer(-ENOMEM);
  } else {
    submit(call, *request, file->device(), true);
  }
}

// Should the path change before the kernel reads it again, a stand-in node just fails to open.
void SeccompDoor::route_open(TrappedCall& call, int folder, uint64_t path, int flags,
                             bool overloaded) {
  const auto found = read_path(tasks_.memory, call.task(), path).and_then([&](const auto& text) {
    return tasks_.escort.look_up(escort::Op::kFindNode, call.task(),
                                 {as_register(folder), (flags & O_NOFOLLOW) == 0 ? 1U : 0U}, text);
  });
  const auto node = found ? nodes_.find({found->values[0], found->values[1]}) : nodes_.end();
  if (node == nodes_.end() || !call.still_waiting()) {
    call.not_ours();
  } else if (overloaded) {
    call.answer(-ENOMEM);
  } else {
    const int mode = flags & O_ACCMODE;
    const Access access{mode == O_RDONLY || mode == O_RDWR, mode == O_WRONLY || mode == O_RDWR};
    submit(call, OpenRequest{node->second, access},
           *find_node(gate_.devices(), node->second).device, (flags & O_CLOEXEC) != 0);
  }
}

void SeccompDoor::submit(TrappedCall& call, const Request& request, const GrantedDevice& device,
                         bool close_on_exec) {
  if (std::holds_alternative<OpenRequest>(request)) in_flight_.await_orphans(device);
  in_flight_.begin(call.thread(), call.task(), device);
  tasks_.stand_ins.settle(device);
  TaskCaller caller(call, tasks_, close_on_exec);
  const Outcome outcome = gate_.submit(request, caller);
  if (!outcome && outcome.error().rule.error == EINTR && caller.was_signalled()) {
    call.answer_interrupted();
  } else {
    call.answer(outcome ? *outcome : -outcome.error().rule.error);
  }
}

}  // namespace devgate
