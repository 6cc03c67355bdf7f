#include "proxy/worker/worker.h"

#include <linux/capability.h>

#include <cstdlib>
#include <set>
#include <thread>

#include "proxy/backend/backends.h"
#include "proxy/executor/nursery.h"
#include "proxy/grpc/door.h"
#include "proxy/os/files.h"
#include "proxy/os/mapping.h"
#include "proxy/os/privileges.h"
#include "proxy/os/socket.h"
#include "proxy/os/userfaultfd.h"
#include "proxy/os/waiting.h"
#include "proxy/seccomp/door.h"
#include "proxy/seccomp/notice.h"
#include "proxy/trace/taped_driver.h"
#include "proxy/worker/jail.h"
#include "proxy/worker/orders.h"
#include "proxy/worker/watchdog.h"

namespace devgate::worker {
namespace {

Result<const Policy*> policy_for(const Device& device, const Catalog& catalog) {
  if (const Policy* policy = catalog.find(device.profile)) return policy;
  return fail("no profile " + device.profile);
}

// Returns the fork server, which is null if no profile asks for executors.
Result<std::unique_ptr<executor::Nursery>> confine(const SandboxRecord& sandbox,
                                                   const Catalog& catalog) {
  std::set<const Policy*> of_hardware;
  std::vector<Device> of_executors;
  for (const Device& device : sandbox.devices) {
    const Policy* policy = TRY(policy_for(device, catalog));
    if (device.model.empty()) of_hardware.insert(policy);
    if (policy->profile.executor) of_executors.push_back(device);
  }
  const std::vector policies(of_hardware.begin(), of_hardware.end());
  uint64_t pinned_bytes = 0;
  for (const Policy* policy : policies) pinned_bytes += policy->quota.pinned_bytes;
  raise_descriptor_limit();
  // Once there are threads, each doubling of the descriptor table takes 10 ms or more, for RCU.
  constexpr int kLastReservedDescriptor = 4095;
  std::ignore = duplicate(kLifeline, kLastReservedDescriptor);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  if (::geteuid() == 0) TRY(enter_jail(sandbox, pinned_bytes, {CAP_SYS_PTRACE}));  // for kcmp alone

  const auto set_up_executor = [&]() -> Result<std::unique_ptr<Backend>> {
    TRY(explain(executor_filter(policies).load(), "loading its seccomp filter"));
    return make_joint_backend(of_executors);
  };
  std::unique_ptr<executor::Nursery> nursery;
  if (!of_executors.empty()) {
    nursery = TRY(
        explain(executor::Nursery::start(kLifeline, set_up_executor), "starting the fork server"));
  }
  TRY(explain(worker_filter(policies).load(), "loading the worker's seccomp filter"));
  return nursery;
}

}  // namespace

Result<> run() {
  const WorkerSpec spec =
      TRY(decode_spec(TRY(explain(read_all(UniqueFd(kSpecFile).get()), "reading the spec"))));
  const std::vector<std::string> profiles = profiles_of(spec.sandbox.devices);
  const bool has_tenants_policy = !spec.trusted_policies.empty();
  auto catalog = TRY(has_tenants_policy
                         ? Catalog::load({spec.sources.profiles, spec.trusted_policies}, profiles)
                         : Catalog::load(spec.sources, profiles));
  const Mapping counters = TRY(explain(
      Mapping::shared(UniqueFd(kCountersFile).get(), 0, sizeof(Counters), kReadWrite), "counters"));
  // Without this device, as without root, adoption has to stop a process's threads.
  UniqueFd userfaultfd_device = open_userfaultfd_device().value_or(UniqueFd());
  TRY(load_models(spec.sandbox.devices));
  const auto nursery = TRY(confine(spec.sandbox, *catalog));
  // A tenant's policy is loaded only now, so that it cannot affect the jail or the filters.
  if (has_tenants_policy) catalog = TRY(Catalog::load(spec.sources, profiles));

  AuditLog audit(UniqueFd(kAuditFile), spec.sandbox.id, *pointer_to<Counters>(counters.address()));
  audit.copy_denials_to(UniqueFd(kDenialsFile));
  const auto model_host = make_model_host();
  trace::Recorder recorder(spec.sandbox);
  Gate gate(audit, recorder.watching(remote_executors([&] { return nursery->start_executor(); })),
            spec.sandbox.policy_digest, &recorder);
  Backends backends(spec.sandbox.devices, *model_host);
  bool driver_is_shared = false;
  for (const Device& device : spec.sandbox.devices) {
    const Policy* policy = TRY(policy_for(device, *catalog));
    driver_is_shared |= policy->profile.executor || policy->profile.hand_over.shared_with_host;
    std::unique_ptr<Backend> backend;
    if (!policy->profile.executor) backend = TRY(backends.of(device));
    TRY(gate.grant(device, *policy, trace::taped(std::move(backend), policy->profile, device)));
  }
  SeccompDoor::Nodes nodes{.known = spec.known_nodes};
  for (const StandInNode& node : spec.stand_in_nodes) nodes.granted.emplace(node.id, node.path);
  Epoll hangups = TRY(explain(Epoll::make(), "epoll"));
  Epoll events = TRY(explain(Epoll::make(), "epoll"));
  SandboxTasks tasks(UniqueFd(kLookupChannel), UniqueFd(kTracerChannel),
                     std::move(userfaultfd_device), std::move(hangups), std::move(events));
  gate.on_first_denial(std::bind_front(&give_notice, std::ref(tasks.escort)));
  RingDoor rings(gate, [&](uint64_t inode) { return tasks.stand_ins.find_by_inode(inode); });
  SeccompDoor door(gate, tasks, rings, std::move(nodes));
  const Epoll connections = TRY(explain(Epoll::make(), "epoll"));

  TRY(start_watchdogs(gate, audit, kListenerChannel));
  std::thread([&] { serve_grpc_door(gate, kGateSocket, connections); }).detach();
  std::thread([&] {
    rings.serve_side_channel(kRingSocket, std::bind_front(&SeccompDoor::serve_entrant, &door));
  }).detach();
  std::thread([&] { serve_orders(gate, audit, recorder, kOrderSocket); }).detach();
  if (spec.sandbox.caller)
    std::thread(&serve_callers_trace, std::ref(recorder), UniqueFd(kTraceSocket), driver_is_shared)
        .detach();
  report_ready(kReadyChannel);

  escort::Answer attached;
  if (auto received = receive_message(kListenerChannel, attached)) {
    if (door.serve(std::move(received->descriptor))) wait_readable(kListenerChannel, kForever);
  }
  audit.flush();
  recorder.finish();
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace devgate::worker
