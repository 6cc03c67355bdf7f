#include "proxy/worker/gate/gate.h"

#include "drivers/families.h"
#include "proxy/worker/gate/update_counters.h"

namespace devgate::gate {
namespace {

std::string_view device_of(const FileRef& file) { return file->device().description().name; }

Subject subject_of(const OpenRequest& request, Devices devices) {
  const GrantedDevice* device = find_node(devices, request.path).device;
  return {device == nullptr ? "" : std::string_view(device->description().name), "open"};
}

Subject subject_of(const IoctlRequest& request, Devices /*devices*/) {
  return {device_of(request.file), "ioctl"};
}

Subject subject_of(const TransferRequest& request, Devices /*devices*/) {
  if (request.is_undecodable()) return {device_of(request.file), "access"};
  return {device_of(request.file), request.write ? "write" : "read"};
}

Subject subject_of(const MapRequest& request, Devices /*devices*/) {
  return {device_of(request.file), "mmap"};
}

Subject subject_of(const AllocateRequest& request, Devices /*devices*/) {
  return {device_of(request.file), "allocate"};
}

Subject subject_of(const FileRequest& request, Devices /*devices*/) {
  return {device_of(request.file), request.name()};
}

// The backend of a device that only executors may open. A guard that tries gets ENODEV.
class NoBackend final : public drivers::Backend {
 public:
  SysResult<std::unique_ptr<drivers::DriverFile>> open(const std::string& /*node*/,
                                                       Access /*access*/) override {
    return fail(ENODEV);
  }
};

}  // namespace

Result<std::shared_ptr<drivers::Guard>> Gate::guard_for(const policy::Policy& policy) {
  if (common_guards_.contains(&policy)) return common_guards_.at(&policy);
  std::shared_ptr<drivers::Guard> guard = TRY(drivers::make_guard(policy));
  if (guard && guard->serves_all()) common_guards_[&policy] = guard;
  return guard;
}

Result<> Gate::grant(drivers::Device device, const policy::Policy& policy,
                     std::unique_ptr<drivers::Backend> backend) {
  std::shared_ptr<drivers::Guard> guard = TRY(guard_for(policy));
  Executors* executors = nullptr;
  if (policy.profile.executor) {
    if (!make_executor_) return fail(policy.profile.name + ": this gate cannot start executors");
    executors = &executors_.try_emplace(&policy, policy.profile, make_executor_).first->second;
    if (guard) executors->add_guard(guard);
    backend = std::make_unique<NoBackend>();
  }
  Meters& meters = meters_.try_emplace(&policy, &audit_.counters().pinned_bytes).first->second;
  revisions_.front().add(policy::changeable_part(policy), policy, nullptr);
  devices_.push_back(std::make_unique<GrantedDevice>(devices_.size(), std::move(device), policy,
                                                     std::move(backend), std::move(guard), meters,
                                                     executors, pending_closes_));
  devices_.back()->set_observer(observer_);
  return {};
}

Result<> Gate::revise(const policy::Catalog& catalog, std::string digest, bool within_first) {
  for (const auto& device : devices_) {
    const policy::Profile& profile = device->policy().profile;
    const policy::Policy* wanted = catalog.find(profile.name);
    if (wanted == nullptr || !std::ranges::equal(wanted->profile.ioctls, profile.ioctls, {},
                                                 &policy::Ioctl::name, &policy::Ioctl::name)) {
      return fail(profile.name + ": the profile has changed");
    }
  }
  Revision& next = revisions_.emplace_back(std::move(digest));
  for (const auto& device : devices_) {
    const policy::Policy& first = device->policy();
    const policy::Policy& wanted = *catalog.find(first.profile.name);
    const auto alike = static_cast<size_t>(std::ranges::count_if(
        devices_, [&](const auto& other) { return &other->policy() == &first; }));
    next.add(
        within_first ? policy::stricter_of(wanted, first, alike) : policy::changeable_part(wanted),
        first, &revision_.load()->of(device->index()));
  }
  revision_ = &next;
  return {};
}

Checked<Charge> Gate::take_descriptor(const GrantedDevice& device) const {
  Subject unused;
  return Grants{devices_, *revision_.load(), unused}.take_descriptor(device);
}

Outcome Gate::submit(const Request& request, Caller& original_caller) {
  const LatencySample sample(audit_.counters());
  if (const auto* open = std::get_if<OpenRequest>(&request)) {
    if (const GrantedDevice* device = find_node(devices_, open->path).device)
      pending_closes_.await_all(*device);
  }
  const auto observed =
      observer_ == nullptr ? nullptr : observer_->observe(request, original_caller);
  Caller& caller = observed ? *observed : original_caller;
  Outcome answer = std::visit(
      [&](const auto& asked) -> Outcome {
        Subject subject = subject_of(asked, devices_);
        const Grants grants{devices_, *revision_.load(), subject};
        subject.policy = grants.revision.digest();
        auto admitted = admit(asked, caller, grants);
        if (!admitted) {
          // Only an ioctl has anywhere to put a status.
          if (!std::holds_alternative<IoctlRequest>(request)) admitted.error().rule.status = 0;
          caller.on_refused(admitted.error());
          const bool first = audit_.denied(subject, admitted.error());
          if (first && first_denial_) first_denial_(subject, admitted.error(), original_caller);
          return tl::unexpected(std::move(admitted).error());
        }
        const Rule rule = admitted->rule;
        if (!caller.on_allowed(rule)) return from_driver<int64_t>(fail(ECANCELED));
        Outcome outcome = forward(std::move(*admitted), caller);
        audit_.allowed(subject, rule, outcome ? nullptr : &outcome.error());
        return outcome;
      },
      request);
  if (!answer && answer.error().rule.status != 0) return 0;
  return answer;
}

}  // namespace devgate::gate
