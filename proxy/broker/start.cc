#include "proxy/broker/start.h"

#include "proxy/broker/view.h"
#include "proxy/ipc/supervisor_protocol.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate::broker {
namespace {

struct StartupFds {
  os::UniqueFd spec;
  os::UniqueFd counters;
  os::UniqueFd gate_socket;
  os::UniqueFd ring_socket;
  os::UniqueFd config;
  os::UniqueFd control_socket;
  os::UniqueFd peer_socket;
  os::UniqueFd worker_socket;
  os::UniqueFd denials;
  os::UniqueFd trace_socket;
  std::vector<os::UniqueFd> memory_attributes;
  os::SocketPair listener;
  os::SocketPair lookups;
  os::SocketPair tracer;
  os::SocketPair exit_pipe;
};

SysResult<os::UniqueFd> supervisor_config(const ipc::SandboxRecord& sandbox, bool will_attach) {
  constexpr uint32_t kCommandSeconds = 10;
  constexpr uint32_t kContainerSeconds = 60;
  supervisor::SupervisorConfig config{.has_peer = sandbox.caller ? 1U : 0U,
                                      .peer_uid = sandbox.caller.value_or(0)};
  if (!sandbox.container.empty()) {
    config.attach_seconds = kContainerSeconds;
    config.for_container = 1;
  } else if (will_attach) {
    config.attach_seconds = kCommandSeconds;
  }
  std::string stated(text_in(bytes_of(config)));
  for (const std::string& cgroup : sandbox.cgroups) stated += cgroup + "\n";
  return os::memfd_holding(stated);
}

SysResult<StartupFds> make_startup_fds(const ipc::SandboxDir& dir, const ipc::WorkerSpec& spec,
                                       bool will_attach) {
  StartupFds fds;
  fds.spec = TRY(os::memfd_holding(ipc::encode(spec)));
  fds.counters = TRY(os::open_file(dir.counters(), O_RDWR | O_CREAT, 0600));
  const ipc::Counters zero;
  TRY(os::write_at(fds.counters.get(), 0, bytes_of(zero)));
  // The directory's mode guards these sockets. They are open to whoever is given a bind mount.
  fds.gate_socket = TRY(os::listen_at(dir.gate_socket(), SOCK_STREAM | SOCK_NONBLOCK, 0666));
  fds.ring_socket = TRY(os::listen_at(dir.ring_socket(), SOCK_SEQPACKET, 0666));
  const mode_t peer_mode = spec.sandbox.caller ? 0666 : 0600;
  fds.peer_socket = TRY(os::listen_at(dir.peer_socket(), SOCK_SEQPACKET, peer_mode));
  fds.config = TRY(supervisor_config(spec.sandbox, will_attach));
  fds.control_socket = TRY(os::listen_at(dir.control_socket(), SOCK_SEQPACKET, 0600));
  fds.worker_socket = TRY(os::listen_at(dir.worker_socket(), SOCK_SEQPACKET, 0600));
  fds.trace_socket = TRY(os::listen_at(dir.trace_socket(), SOCK_SEQPACKET, peer_mode));
  TRY(os::write_file(dir.denials(), "", O_CREAT));
  fds.denials = TRY(os::open_file(dir.denials(), O_WRONLY | O_APPEND));
  for (const drivers::Device& device : spec.sandbox.devices) {
    if (device.memory_attribute.empty()) continue;
    const std::string path = dir.view() / "sys" / device.memory_attribute;
    fds.memory_attributes.push_back(TRY(os::open_file(path, O_WRONLY)));
    TRY(os::set_mode(fds.memory_attributes.back().get(), 0444));
  }
  for (os::SocketPair* pair : {&fds.listener, &fds.lookups, &fds.tracer, &fds.exit_pipe}) {
    *pair = TRY(os::make_channel());
  }
  return fds;
}

struct Starting {
  os::Child child;
  os::UniqueFd ready;
};

// `inherited` is in the order of the program's Inherited list, after the ready channel.
Result<Starting> start(const std::string& name, std::vector<int> inherited) {
  const std::string program = TRY(os::find_program(name));
  os::SocketPair ready = TRY(explain(os::make_channel(), "socketpair"));
  inherited.insert(inherited.begin(), ready.far.get());
  os::Child child = TRY(explain(os::spawn(program, inherited), program));
  return Starting{std::move(child), std::move(ready.near)};
}

}  // namespace

Result<> start_processes(const ipc::SandboxDir& dir, const ipc::WorkerSpec& spec, int audit_log,
                         std::span<const int> locks, bool will_attach) {
  StartupFds fds = TRY(explain(make_startup_fds(dir, spec, will_attach), dir.path.native()));
  if (spec.sandbox.caller) TRY(allow_traversal(dir, *spec.sandbox.caller));
  std::vector<int> for_worker{fds.spec.get(),          audit_log,
                              fds.counters.get(),      fds.gate_socket.get(),
                              fds.ring_socket.get(),   fds.listener.near.get(),
                              fds.lookups.near.get(),  fds.tracer.near.get(),
                              fds.worker_socket.get(), fds.exit_pipe.near.get(),
                              fds.denials.get(),       fds.trace_socket.get()};
  for (const os::UniqueFd& file : fds.memory_attributes) for_worker.push_back(file.get());
  const Starting worker = TRY(start("devgate-worker", std::move(for_worker)));

  std::vector<int> inherited{fds.config.get(),         fds.control_socket.get(),
                             fds.peer_socket.get(),    fds.listener.far.get(),
                             fds.lookups.far.get(),    fds.tracer.far.get(),
                             worker.child.pidfd.get(), fds.exit_pipe.far.get()};
  inherited.insert(inherited.end(), locks.begin(), locks.end());
  const Result<Starting> supervisor = start("devgate-escort", std::move(inherited));
  fds = {};

  Result<> started = os::await_ready(worker.ready.get(), "the worker");
  if (started) {
    started = supervisor ? os::await_ready(supervisor->ready.get(), "the supervisor")
                         : fail(supervisor.error().message);
  }
  if (started) return {};
  // Each process ends when the other does, and the directory can be removed only after both.
  std::ignore = os::signal_process(worker.child.pidfd.get(), SIGKILL);
  os::wait_readable(worker.child.pidfd.get(), os::kForever);
  if (supervisor) os::wait_readable(supervisor->child.pidfd.get(), os::kForever);
  return started;
}

}  // namespace devgate::broker
