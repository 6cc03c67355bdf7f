#include "proxy/broker/start.h"

#include <array>

#include "proxy/escort/protocol.h"
#include "proxy/os/socket.h"
#include "proxy/os/waiting.h"

namespace devgate {
namespace {

struct Wiring {
  UniqueFd spec;
  UniqueFd counters;
  UniqueFd gate_socket;
  UniqueFd ring_socket;
  UniqueFd terms;
  UniqueFd control_socket;
  UniqueFd caller_socket;
  UniqueFd order_socket;
  UniqueFd denials;
  UniqueFd trace_socket;
  SocketPair listener;
  SocketPair lookups;
  SocketPair tracer;
  SocketPair lifeline;
};

SysResult<UniqueFd> terms_for_escort(const SandboxRecord& sandbox, bool will_attach) {
  constexpr uint32_t kCommandSeconds = 10;
  constexpr uint32_t kContainerSeconds = 60;
  escort::Terms terms{.has_caller = sandbox.caller ? 1U : 0U, .caller = sandbox.caller.value_or(0)};
  if (!sandbox.container.empty()) {
    terms.attach_seconds = kContainerSeconds;
    terms.for_container = 1;
  } else if (will_attach) {
    terms.attach_seconds = kCommandSeconds;
  }
  std::string stated(text_in(bytes_of(terms)));
  for (const std::string& cgroup : sandbox.cgroups) stated += cgroup + "\n";
  return memfd_holding(stated);
}

SysResult<Wiring> make_wiring(const SandboxFolder& folder, const WorkerSpec& spec,
                              bool will_attach) {
  Wiring wiring;
  wiring.spec = TRY(memfd_holding(encode(spec)));
  wiring.counters = TRY(open_file(folder.counters(), O_RDWR | O_CREAT, 0600));
  const Counters zero;
  TRY(write_at(wiring.counters.get(), 0, bytes_of(zero)));
  // The directory's mode guards these sockets. They are open to whoever is given a bind mount.
  wiring.gate_socket = TRY(listen_at(folder.gate_socket(), SOCK_STREAM | SOCK_NONBLOCK, 0666));
  wiring.ring_socket = TRY(listen_at(folder.ring_socket(), SOCK_SEQPACKET, 0666));
  const mode_t callers_mode = spec.sandbox.caller ? 0666 : 0600;
  wiring.caller_socket = TRY(listen_at(folder.caller_socket(), SOCK_SEQPACKET, callers_mode));
  wiring.terms = TRY(terms_for_escort(spec.sandbox, will_attach));
  wiring.control_socket = TRY(listen_at(folder.control_socket(), SOCK_SEQPACKET, 0600));
  wiring.order_socket = TRY(listen_at(folder.order_socket(), SOCK_SEQPACKET, 0600));
  wiring.trace_socket = TRY(listen_at(folder.trace_socket(), SOCK_SEQPACKET, callers_mode));
  TRY(write_file(folder.denials(), "", O_CREAT));
  wiring.denials = TRY(open_file(folder.denials(), O_WRONLY | O_APPEND));
  for (SocketPair* pair : {&wiring.listener, &wiring.lookups, &wiring.tracer, &wiring.lifeline}) {
    *pair = TRY(make_channel());
  }
  return wiring;
}

struct Starting {
  Child child;
  UniqueFd ready;
};

// `inherited` is in the order of the program's Inherited list, after the ready channel.
Result<Starting> start(const std::string& name, std::vector<int> inherited) {
  const std::string program = TRY(find_program(name));
  SocketPair ready = TRY(explain(make_channel(), "socketpair"));
  inherited.insert(inherited.begin(), ready.far.get());
  Child child = TRY(explain(spawn(program, inherited), program));
  return Starting{std::move(child), std::move(ready.near)};
}

}  // namespace

Result<> start_processes(const SandboxFolder& folder, const WorkerSpec& spec, int audit_log,
                         std::span<const int> locks, bool will_attach) {
  Wiring wiring = TRY(explain(make_wiring(folder, spec, will_attach), folder.path.native()));
  if (spec.sandbox.caller) TRY(let_in(folder, *spec.sandbox.caller));
  const Starting worker =
      TRY(start("devgate-worker",
                {wiring.spec.get(), audit_log, wiring.counters.get(), wiring.gate_socket.get(),
                 wiring.ring_socket.get(), wiring.listener.near.get(), wiring.lookups.near.get(),
                 wiring.tracer.near.get(), wiring.order_socket.get(), wiring.lifeline.near.get(),
                 wiring.denials.get(), wiring.trace_socket.get()}));

  std::vector<int> inherited{wiring.terms.get(),         wiring.control_socket.get(),
                             wiring.caller_socket.get(), wiring.listener.far.get(),
                             wiring.lookups.far.get(),   wiring.tracer.far.get(),
                             worker.child.pidfd.get(),   wiring.lifeline.far.get()};
  inherited.insert(inherited.end(), locks.begin(), locks.end());
  const Result<Starting> escort = start("devgate-escort", std::move(inherited));
  wiring = {};

  Result<> started = await_ready(worker.ready.get(), "the worker");
  if (started) {
    started =
        escort ? await_ready(escort->ready.get(), "the supervisor") : fail(escort.error().message);
  }
  if (started) return {};
  // Each process ends when the other does, and the directory can be removed only after both.
  std::ignore = signal_process(worker.child.pidfd.get(), SIGKILL);
  wait_readable(worker.child.pidfd.get(), kForever);
  if (escort) wait_readable(escort->child.pidfd.get(), kForever);
  return started;
}

}  // namespace devgate
