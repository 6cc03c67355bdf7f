#include "proxy/worker/frontend/seccomp/frontend.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <thread>

#include "drivers/api/node_path.h"
#include "policy/base/cast.h"
#include "proxy/worker/adoption/memory_calls.h"

namespace devgate::frontend {
namespace {

std::optional<gate::Request> request_on(gate::FileRef file, const os::Notification& call) {
  const auto& args = call.args;
  switch (call.call) {
    case SYS_ioctl:
      return gate::IoctlRequest{std::move(file), low_word(args[1]), args[2]};
    case SYS_pread64:
    case SYS_pwrite64:
      return gate::TransferRequest{std::move(file), call.call == SYS_pwrite64, args[3], args[2],
                                   args[1]};
    case SYS_mmap:
      return gate::MapRequest{.file = std::move(file),
                              .offset = args[5],
                              .length = args[1],
                              .access = {(args[2] & PROT_READ) != 0, (args[2] & PROT_WRITE) != 0},
                              .executable = (args[2] & PROT_EXEC) != 0,
                              .direct = true,
                              .emulated = (args[3] & ring::kMapChecked) != 0,
                              .shared = (args[3] & MAP_SHARED) != 0};
    default:
      return std::nullopt;
  }
}

const policy::Ioctl* ioctl_of(const gate::Request& request) {
  const auto* call = std::get_if<gate::IoctlRequest>(&request);
  if (call == nullptr) return nullptr;
  return call->file->policy().profile.find_ioctl(call->file->kind(), call->request);
}

// Returns the path with its terminator. Most paths are short, so a short read is tried first.
SysResult<std::vector<std::byte>> read_path(task::TaskMemory& memory, pid_t task,
                                            uint64_t address) {
  for (const size_t limit : {size_t{256}, size_t{PATH_MAX}}) {
    std::vector<std::byte> path(limit);
    path.resize(TRY(memory.peek(task, address, path)));
    const auto end = std::ranges::find(path, std::byte{0});
    if (end == path.end()) continue;
    path.erase(std::next(end), path.end());
    return path;
  }
  return fail(ENAMETOOLONG);
}

// A trapped ioctl does not bring the socket's flags along, so the tracer is asked for them.
void follow_socket_before_ioctl(const task::TrappedCall& call, const gate::FileRef& file,
                                gate::Gate& gate, TaskCaller& caller) {
  if ((file->traits().ignored_flags & O_NONBLOCK) != 0) return;
  if (const auto flag = caller.is_nonblocking(low_int(call.notification().args[0])))
    follow_nonblocking(*flag, file, gate, caller);
}

// `interrupted` is as in FileCall.
void answer(task::TrappedCall& call, TaskCaller& caller, const gate::Outcome& outcome,
            bool restarts, uint64_t interrupted) {
  const int error = outcome ? 0 : outcome.error().rule.error;
  const uint8_t raised = 1;
  if (error == EINTR && interrupted != 0) std::ignore = caller.write(interrupted, bytes_of(raised));
  if (error == EINTR && caller.was_signalled() && restarts) {
    call.answer_restartable();
  } else {
    call.answer(outcome.value_or(-error));
  }
}

}  // namespace

SeccompFrontend::SeccompFrontend(gate::Gate& gate, SandboxTasks& tasks, RingFrontend& rings,
                                 Nodes nodes)
    : gate_(gate),
      tasks_(tasks),
      rings_(rings),
      nodes_(std::move(nodes)),
      listeners_(tasks.waiting.size(), std::bind_front(&SeccompFrontend::handle, this)) {
  std::thread([this] { tasks_.proxy_fds.serve_closes(); }).detach();
}

Checked<> SeccompFrontend::serve_exec_process(os::UniqueFd listener) {
  if (const auto vetted = tasks_.tracer.check_listener(listener.get()); !vetted) {
    return vetted.error() == Errno{EBADF}
               ? refuse(rules::kBadDescriptor.with(EBADF), "not a seccomp listener")
               : refuse(rules::kUnavailable.with(EPERM), "no container is attached");
  }
  if (const auto served = serve(std::move(listener)); !served) {
    return refuse(rules::kUnavailable.with(served.error().value), "too many listeners or threads");
  }
  return {};
}

void SeccompFrontend::handle(const os::Listener& listener, const os::Notification& notification,
                             Listeners::ThreadInfo thread_info) {
  if (tasks_.tracer.serve_helper(listener, notification)) return;
  if (tasks_.spaces.requests().deliver(listener, notification)) return;
  task::TrappedCall call(listener, notification, tasks_.tracer, tasks_.waiting, thread_info.thread);
  // The tracer counts a waiting task as stopped, so the kernel must not run the task's call while
  // its memory is being replaced.
  const auto pass_through = [&] {
    tasks_.memory.while_not_replaced(call.task(), [&] { call.pass_through(); });
  };
  std::string path;
  if (notification.call == SYS_ioctl && low_word(notification.args[1]) == ring::kOpenRingRequest) {
    if (const auto given = open_ring(call); !given) call.answer(-given.error().value);
  } else if (adoption::is_stub_request(notification)) {
    call.answer(thread_info.overloaded ? -ENOMEM
                                       : adoption::serve_memory_call(call, tasks_.spaces));
  } else if (const auto asked = FileCall::in(notification)) {
    if (!serve_file_call(call, *asked, thread_info.overloaded)) pass_through();
  } else if (auto routed = route(call, path); !routed) {
    pass_through();
  } else if (thread_info.overloaded) {
    call.answer(-ENOMEM);
  } else {
    submit(call, std::move(*routed));
  }
}

SysResult<> SeccompFrontend::open_ring(task::TrappedCall& call) {
  // After a vfork child's ring was removed, the parent would go on using it.
  if (TRY(tasks_.memory.open(call.task()))->borrowed) return fail(EBUSY);
  const pid_t process = TRY(tasks_.memory.process_of(call.task()));
  const os::UniqueFd memfd = TRY(
      rings_.open_for(process, TaskCaller(call, tasks_).inner_pid(), call.notification().args[2]));
  return call.answer_with_descriptor(memfd.get(), true);
}

std::optional<SeccompFrontend::Routed> SeccompFrontend::route(task::TrappedCall& call,
                                                              std::string& path) {
  const os::Notification& trapped = call.notification();
  const auto& args = trapped.args;
  if (trapped.call == SYS_open) return route_open(call, AT_FDCWD, args[0], low_int(args[1]), path);
  if (trapped.call == SYS_openat) {
    return route_open(call, low_int(args[0]), args[1], low_int(args[2]), path);
  }
  const int number = low_int(args[trapped.call == SYS_mmap ? 4 : 0]);
  const gate::FileRef file = tasks_.proxy_fds.find(call.task(), number).value_or(nullptr);
  auto request = file ? request_on(file, trapped) : std::nullopt;
  if (!request) return std::nullopt;
  return Routed{std::move(*request), &file->device()};
}

// If the path changes before the kernel rereads it, the kernel can only reach a placeholder node,
// which fails to open.
std::optional<SeccompFrontend::Routed> SeccompFrontend::route_open(task::TrappedCall& call, int dir,
                                                                   uint64_t address, int flags,
                                                                   std::string& path) {
  const auto text = read_path(tasks_.memory, call.task(), address);
  if (!text) return std::nullopt;
  const auto found =
      tasks_.tracer.look_up(tracer::Op::kFindNode, call.task(),
                            {as_register(dir), (flags & O_NOFOLLOW) == 0 ? 1U : 0U}, *text);
  if (!call.still_waiting()) return std::nullopt;
  if (found) {
    const auto node = nodes_.granted.find({found->values[0], found->values[1]});
    if (node == nodes_.granted.end()) return std::nullopt;
    path = node->second;
  } else {
    // The kernel would say ENOENT too, but the gate records why.
    path = pointer_to<char>(address_of(text->data()));
    const auto fits = [&](const std::string& known) {
      return drivers::matches_node_pattern(known, path);
    };
    if (std::ranges::none_of(nodes_.known, fits) ||
        gate::find_node(gate_.devices(), path).device != nullptr)
      return std::nullopt;
  }
  return open_of(path, flags);
}

SeccompFrontend::Routed SeccompFrontend::open_of(const std::string& path, int flags) const {
  return {gate::OpenRequest{path, os::access_of_open(flags), flags},
          gate::find_node(gate_.devices(), path).device};
}

std::optional<Description> SeccompFrontend::describe_file(os::FileId id) {
  auto node = nodes_.granted.find(id);
  if (node == nodes_.granted.end()) {
    const gate::FileRef file = tasks_.proxy_fds.find_by_inode(id.inode);
    if (!file || id.device != 0) return std::nullopt;
    node = std::ranges::find(nodes_.granted, file->name(),
                             [](const auto& entry) { return entry.second; });
    if (node == nodes_.granted.end()) return describe_returned(*file);
  }
  return describe_node(*gate::find_node(gate_.devices(), node->second).node, node->first);
}

bool SeccompFrontend::serve_file_call(task::TrappedCall& call, const FileCall& asked,
                                      bool overloaded) {
  TaskCaller caller(call, tasks_);
  const auto& args = asked.args;
  if (asked.number == SYS_fstat) {
    const auto description = describe_file({args[0], args[1]});
    if (description) call.answer(caller.write(args[2], bytes_of(*description)) ? 0 : -EFAULT);
    return description.has_value();
  }
  gate::FileRef file = tasks_.proxy_fds.find(call.task(), asked.descriptor).value_or(nullptr);
  const auto node = nodes_.granted.find({args[0], args[1]});
  // A process that the tracer does not serve gets no device.
  const bool opens = asked.number == SYS_openat && node != nodes_.granted.end() && caller.process();
  if (!file && !opens && asked.number != SYS_close) return false;

  if (overloaded) {
    call.answer(-ENOMEM);
  } else if (opens) {
    Routed routed = open_of(node->second, low_int(args[2]));
    routed.interrupted = asked.interrupted;
    submit(call, std::move(routed));
  } else if (asked.number == SYS_close) {
    file = nullptr;
    for (const auto& device : gate_.devices()) gate_.pending_closes().await_files(*device);
    call.answer(0);
  } else if (auto request = request_for(asked, file)) {
    if (asked.number == SYS_read || asked.number == SYS_write)
      follow_nonblocking((args[2] & O_NONBLOCK) != 0, file, gate_, caller);
    const gate::GrantedDevice* device = &std::exchange(file, nullptr)->device();
    submit(call, {std::move(*request), device, asked.interrupted});
  } else {
    const auto ticket = gate_.pending_closes().watch_call(call.task(), file->device());
    const SysResult<int64_t> result = serve_without_gate(asked, *file, gate_, call, caller);
    file = nullptr;  // before the answer, after which the program may close the file
    answer(call, caller, gate::from_driver(result), true, asked.interrupted);
  }
  return true;
}

void SeccompFrontend::submit(task::TrappedCall& call, Routed routed) {
  const policy::Ioctl* ioctl = ioctl_of(routed.request);
  // The stub blocks signals, but a call that sleeps must be interruptible.
  const bool may_sleep = ioctl != nullptr && ioctl->blocking != policy::Blocking::kNever;
  if (may_sleep && adoption::is_made_from_stub(call, tasks_.memory)) {
    routed.request = {};
    call.answer(stub::kCallItself);
    return;
  }
  gate::PendingCloses::Ticket ticket;
  if (routed.device != nullptr)
    ticket = gate_.pending_closes().watch_call(call.task(), *routed.device);
  const bool restarts = ioctl == nullptr || ioctl->blocking == policy::Blocking::kRestarts;
  const auto* open = std::get_if<gate::OpenRequest>(&routed.request);
  const auto open_flags = open == nullptr ? std::nullopt : std::optional(open->flags);
  TaskCaller caller(call, tasks_);
  if (may_sleep)
    follow_socket_before_ioctl(call, std::get<gate::IoctlRequest>(routed.request).file, gate_,
                               caller);
  const gate::Outcome outcome = gate_.submit(routed.request, caller);
  routed.request = {};  // before the answer, after which the program may close the file

  gate::FileRef file = caller.take_received();
  if (!file) {
    answer(call, caller, outcome, restarts, routed.interrupted);
    return;
  }
  const bool close_on_exec =
      open_flags ? (*open_flags & O_CLOEXEC) != 0 : file->was_made_close_on_exec();
  const auto given = tasks_.proxy_fds.create(std::move(file), [&](int descriptor) {
    return call.answer_with_descriptor(descriptor, close_on_exec);
  });
  if (!given) call.answer(-given.error().value);
}

}  // namespace devgate::frontend
