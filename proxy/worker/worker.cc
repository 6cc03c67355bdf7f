#include "proxy/worker/worker.h"

#include <linux/capability.h>

#include <cstdlib>
#include <limits>
#include <set>
#include <thread>

#include "proxy/jail/jail.h"
#include "proxy/os/files.h"
#include "proxy/os/mapping.h"
#include "proxy/os/privileges.h"
#include "proxy/os/socket.h"
#include "proxy/os/userfaultfd.h"
#include "proxy/os/waiting.h"
#include "proxy/worker/backend/backends.h"
#include "proxy/worker/control.h"
#include "proxy/worker/executor/fork_server.h"
#include "proxy/worker/executor/remote_executor.h"
#include "proxy/worker/frontend/grpc/frontend.h"
#include "proxy/worker/frontend/seccomp/frontend.h"
#include "proxy/worker/frontend/seccomp/print_denial.h"
#include "proxy/worker/trace/logged_driver.h"
#include "proxy/worker/watchdog.h"

namespace devgate::worker {
namespace {

Result<const policy::Policy*> policy_for(const drivers::Device& device,
                                         const policy::Catalog& catalog) {
  if (const policy::Policy* policy = catalog.find(device.profile)) return policy;
  return fail("no profile " + device.profile);
}

// Returns the fork server, which is null if no profile asks for executors.
Result<std::unique_ptr<executor::ForkServer>> confine(const ipc::SandboxRecord& sandbox,
                                                      const policy::Catalog& catalog) {
  std::vector<const policy::Policy*> of_hardware;
  std::vector<drivers::Device> of_executors;
  for (const drivers::Device& device : sandbox.devices) {
    const policy::Policy* policy = TRY(policy_for(device, catalog));
    if (device.model.empty()) of_hardware.push_back(policy);
    if (policy->profile.executor) of_executors.push_back(device);
  }
  const std::set distinct(of_hardware.begin(), of_hardware.end());
  const std::vector policies(distinct.begin(), distinct.end());
  const uint64_t pinned_bytes = policy::total_pinned_bytes(of_hardware);
  os::raise_descriptor_limit();
  // Once there are threads, each doubling of the descriptor table takes 10 ms or more, for RCU.
  constexpr int kLastReservedDescriptor = 4095;
  std::ignore = os::duplicate(kExitPipe, kLastReservedDescriptor);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  if (::geteuid() == 0)
    TRY(jail::enter_jail(sandbox, pinned_bytes, {CAP_SYS_PTRACE}));  // for kcmp alone

  const auto set_up_executor = [&]() -> Result<std::unique_ptr<drivers::Backend>> {
    TRY(explain(jail::executor_filter(policies).load(), "loading its seccomp filter"));
    return backend::make_joint_backend(of_executors);
  };
  std::unique_ptr<executor::ForkServer> fork_server;
  if (!of_executors.empty()) {
    fork_server = TRY(explain(executor::ForkServer::start(kExitPipe, set_up_executor),
                              "starting the fork server"));
  }
  TRY(explain(jail::worker_filter(policies).load(), "loading the worker's seccomp filter"));
  return fork_server;
}

// The text is padded until it is cut, so that no reader finds the end of a longer number behind it.
void rewrite_attribute(int file, uint64_t value) {
  std::string text = std::to_string(value) + '\n';
  const off_t length = std::ssize(text);
  text.resize(std::numeric_limits<uint64_t>::digits10 + 2, '\n');
  if (os::write_at(file, 0, std::as_bytes(std::span(text))))
    std::ignore = ::ftruncate(file, length);
}

void connect_memory_attributes(const gate::Gate& gate) {
  int file = kFirstMemoryAttribute;
  for (const auto& device : gate.devices()) {
    if (device->description().memory_attribute.empty()) continue;
    device->guard()->report_memory_to(device->description(),
                                      std::bind_front(&rewrite_attribute, file++));
  }
}

}  // namespace

Result<> run() {
  const ipc::WorkerSpec spec = TRY(ipc::decode_spec(
      TRY(explain(os::read_all(os::UniqueFd(kSpecFile).get()), "reading the spec"))));
  const std::vector<std::string> profiles = ipc::profiles_of(spec.sandbox.devices);
  const bool has_tenants_policy = !spec.trusted_policies.empty();
  auto catalog =
      TRY(has_tenants_policy
              ? policy::Catalog::load({spec.sources.profiles, spec.trusted_policies}, profiles)
              : policy::Catalog::load(spec.sources, profiles));
  const os::Mapping counters = TRY(explain(
      os::Mapping::shared(os::UniqueFd(kCountersFile).get(), 0, sizeof(ipc::Counters), kReadWrite),
      "counters"));
  // Without this device, as without root, adoption has to stop a process's threads.
  os::UniqueFd userfaultfd_device = os::open_userfaultfd_device().value_or(os::UniqueFd());
  TRY(backend::load_models(spec.sandbox.devices));
  const auto fork_server = TRY(confine(spec.sandbox, *catalog));
  // A tenant's policy is loaded only now, so that it cannot affect the jail or the filters.
  if (has_tenants_policy) catalog = TRY(policy::Catalog::load(spec.sources, profiles));

  gate::AuditLog audit(os::UniqueFd(kAuditFile), spec.sandbox.id,
                       *pointer_to<ipc::Counters>(counters.address()));
  audit.copy_denials_to(os::UniqueFd(kDenialsFile));
  const auto model_host = backend::make_model_host();
  trace::Recorder recorder(spec.sandbox);
  gate::Gate gate(
      audit,
      recorder.watching(executor::remote_executors([&] { return fork_server->start_executor(); })),
      spec.sandbox.policy_digest, &recorder);
  backend::Backends backends(spec.sandbox.devices, *model_host);
  bool driver_is_shared = false;
  for (const drivers::Device& device : spec.sandbox.devices) {
    const policy::Policy* policy = TRY(policy_for(device, *catalog));
    driver_is_shared |= policy->profile.executor || policy->profile.hand_over.shared_with_host;
    std::unique_ptr<drivers::Backend> backend;
    if (!policy->profile.executor) backend = TRY(backends.of(device));
    TRY(gate.grant(device, *policy,
                   trace::with_reply_log(std::move(backend), policy->profile, device)));
  }
  connect_memory_attributes(gate);
  frontend::SeccompFrontend::Nodes nodes{.known = spec.known_nodes};
  for (const ipc::PlaceholderNode& node : spec.stand_in_nodes)
    nodes.granted.emplace(node.id, node.path);
  os::Epoll hangups = TRY(explain(os::Epoll::make(), "epoll"));
  os::Epoll events = TRY(explain(os::Epoll::make(), "epoll"));
  frontend::SandboxTasks tasks(os::UniqueFd(kLookupChannel), os::UniqueFd(kTracerChannel),
                               std::move(userfaultfd_device), std::move(hangups),
                               std::move(events));
  gate.on_first_denial(std::bind_front(&frontend::print_denial, std::ref(tasks.tracer)));
  frontend::RingFrontend rings(
      gate, [&](uint64_t inode) { return tasks.proxy_fds.find_by_inode(inode); });
  frontend::SeccompFrontend frontend(gate, tasks, rings, std::move(nodes));
  const os::Epoll connections = TRY(explain(os::Epoll::make(), "epoll"));

  TRY(start_watchdogs(gate, audit, kListenerChannel));
  std::thread([&] { frontend::serve_grpc_frontend(gate, kGateSocket, connections); }).detach();
  std::thread([&] {
    rings.serve_side_channel(
        kRingSocket, std::bind_front(&frontend::SeccompFrontend::serve_exec_process, &frontend));
  }).detach();
  std::thread([&] { serve_control(gate, audit, recorder, kWorkerSocket); }).detach();
  if (spec.sandbox.caller)
    std::thread(&serve_peer_trace, std::ref(recorder), os::UniqueFd(kTraceSocket), driver_is_shared)
        .detach();
  os::report_ready(kReadyChannel);

  ipc::ReplyMessage attached;
  if (auto received = os::receive_message(kListenerChannel, attached)) {
    if (frontend.serve(std::move(received->descriptor)))
      os::wait_readable(kListenerChannel, os::kForever);
  }
  audit.flush();
  recorder.finish();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace devgate::worker
