#include "proxy/escort/sandbox.h"

#include <algorithm>

namespace devgate::escort {
namespace {

bool are_all(const Credentials::Ids& ids, uint32_t wanted) {
  return std::ranges::all_of(ids, [&](uint32_t id) { return id == wanted; });
}

}  // namespace

SysResult<> check_owner(const Task& task, const Credentials& credentials,
                        const std::optional<Owner>& owner) {
  if (!owner) return {};
  if (!are_all(credentials.users, owner->user) || !are_all(credentials.groups, owner->group)) {
    return fail(EPERM);
  }
  // Whoever made a user namespace has every capability in it.
  if (credentials.permitted != 0 && TRY(task.user_namespace_owner()) != owner->user) {
    return fail(EPERM);
  }
  return {};
}

bool Sandbox::Adopted::includes(const Credentials& task) const {
  if (!task.filtered) return false;
  if (kind == Kind::kLaunched) return task.users == users;
  return capabilities && (task.permitted & ~*capabilities) == 0;
}

SysResult<> Sandbox::adopt(Task init, Kind kind, const std::optional<Owner>& owner) {
  const Credentials credentials = TRY(init.credentials());
  TRY(check_owner(init, credentials, owner));
  UniqueFd file = TRY(open_at(init.folder(), "ns/pid", O_RDONLY));
  const FileId id = id_of(TRY(status_of(file.get())));
  // Only the death of a namespace's first process takes all the others along.
  if (id == TRY(TRY(Task::open(::getpid())).pid_namespace()) || !TRY(init.is_init())) {
    return fail(ECHILD);
  }
  const std::scoped_lock lock(mutex_);
  if (adopted_) return fail(EBUSY);
  adopted_ = Adopted{std::move(init), std::move(file), id, kind, owner, credentials.users, {}};
  return {};
}

// When a container is adopted, its init is still the runtime, with all of root's rights. By the
// first entry it has dropped them, and none of the tenant's code has run.
SysResult<> Sandbox::admit_entrant() {
  const std::scoped_lock lock(mutex_);
  if (!adopted_ || adopted_->kind != Kind::kContainer) return fail(EPERM);
  if (!adopted_->capabilities) adopted_->capabilities = TRY(adopted_->init.credentials()).bounding;
  return {};
}

SysResult<Task> Sandbox::member(pid_t id) const {
  Task task = TRY(Task::open(id));
  const FileId found = TRY(task.pid_namespace());
  const Credentials credentials = TRY(task.credentials());
  const std::scoped_lock lock(mutex_);
  if (!adopted_ || adopted_->pid_namespace != found || !adopted_->includes(credentials)) {
    return fail(EPERM);
  }
  TRY(check_owner(task, credentials, adopted_->owner));
  return task;
}

}  // namespace devgate::escort
