#include "proxy/tracer/sandbox.h"

namespace devgate::tracer {

Sandbox::Sandbox(Kind kind, os::Task init)
    : kind_(kind),
      init_(std::move(init)),
      pid_namespace_(init_.pid_namespace()),
      at_start_(init_.credentials()) {}

// When a container is attached, its init is still the runtime, with all of root's rights. By the
// time of the first exec process, init has dropped them, and none of the tenant's code has run.
SysResult<> Sandbox::admit_exec_process() {
  if (kind_ != Kind::kContainer) return fail(EPERM);
  const std::scoped_lock lock(mutex_);
  if (!capabilities_) capabilities_ = TRY(init_.credentials()).bounding;
  return {};
}

SysResult<os::Task> Sandbox::member(pid_t id) const {
  os::Task task = TRY(os::Task::open(id));
  const os::Credentials credentials = TRY(task.credentials());
  if (TRY(task.pid_namespace()) != TRY(pid_namespace_) || !credentials.filtered ||
      credentials.process == ::getpid()) {
    return fail(EPERM);
  }
  const std::scoped_lock lock(mutex_);
  const bool belongs = kind_ == Kind::kLaunched
                           ? credentials.users == TRY(at_start_).users
                           : capabilities_ && (credentials.permitted & ~*capabilities_) == 0;
  if (!belongs) return fail(EPERM);
  return task;
}

}  // namespace devgate::tracer
