#include "proxy/hand_over/steps.h"

#include <fmt/core.h>

#include <map>

#include "drivers/families.h"
#include "policy/base/cast.h"
#include "proxy/os/backoff.h"
#include "proxy/os/files.h"

namespace devgate::hand_over {
namespace {

// The files that the steps have opened on one function.
class Session {
 public:
  Session(const drivers::Function& function, const policy::Profile& profile,
          drivers::Backend& backend)
      : function_(function), profile_(profile), backend_(backend) {}
  Session(const Session&) = delete;
  Session(Session&&) = delete;
  Session& operator=(const Session&) = delete;
  Session& operator=(Session&&) = delete;
  ~Session() {
    while (!files_.empty()) files_.pop_back();  // a later file may depend on an earlier one
  }

  SysResult<> perform(const policy::HandOverStep& step) {
    if (step.node) {
      keep(profile_.nodes[*step.node].descriptor,
           TRY(backend_.open(function_.nodes.at(*step.node), kReadWrite)));
      return {};
    }
    const policy::Ioctl& ioctl = profile_.ioctls[step.ioctl];
    std::vector<std::byte> argument = argument_for(step, ioctl);
    uint64_t word = argument.empty() ? 0 : address_of(argument.data());
    if (ioctl.argument == policy::Argument::kValue) word = ioctl.fields[0].load(argument);
    drivers::DriverFile& file = *latest_.at(ioctl.on);
    const int64_t result = TRY(file.ioctl(ioctl.request, word));
    if (ioctl.returns)
      keep(*ioctl.returns, TRY(file.take_descriptor(low_int(as_register(result)))));
    return {};
  }

 private:
  std::vector<std::byte> argument_for(const policy::HandOverStep& step,
                                      const policy::Ioctl& ioctl) const {
    std::vector<std::byte> argument(ioctl.size);
    if (ioctl.argument == policy::Argument::kDeviceName) {
      argument.assign(text_bytes(function_.address).begin(), text_bytes(function_.address).end());
      argument.push_back(std::byte{0});
    }
    for (const auto& [field, value] : step.values) field.store(argument, value);
    if (ioctl.argsz) ioctl.argsz->store(argument, ioctl.size);
    for (const auto& [field, descriptor] : ioctl.descriptors) {
      field.store(argument, as_register(latest_.at(descriptor.kind)->number()));
    }
    return argument;
  }

  void keep(size_t kind, std::unique_ptr<drivers::DriverFile> file) {
    latest_[kind] = files_.emplace_back(std::move(file)).get();
  }

  const drivers::Function& function_;
  const policy::Profile& profile_;
  drivers::Backend& backend_;
  std::vector<std::unique_ptr<drivers::DriverFile>> files_;
  std::map<size_t, drivers::DriverFile*> latest_;  // by kind
};

Result<> run_step(const policy::HandOverStep& step, Session& session,
                  std::chrono::milliseconds release_time) {
  const os::Backoff backoff;
  SysResult<> done = session.perform(step);
  while (!done && done.error().value == step.in_use && backoff.pause(release_time)) {
    done = session.perform(step);
  }
  if (done || done.error().value == step.tolerated) return {};
  const std::string cause = fmt::format("`{}` failed: {}", step.name, describe(done.error()));
  if (done.error().value != step.in_use) return fail(cause);
  return fail(fmt::format("a descriptor or mapping of it survives ({})", cause));
}

}  // namespace

Result<> run_steps(const drivers::Device& device, const policy::Policy& policy,
                   drivers::Backend& backend, const ReportStep& report,
                   std::chrono::milliseconds release_time) {
  const policy::Profile& profile = policy.profile;
  const std::vector<policy::HandOverStep>& steps = profile.hand_over.steps;
  const os::UniqueFd empty_file = TRY(explain(os::make_memfd("devgate-empty", 0), "memfd"));
  size_t done = 0;
  for (const drivers::Function& function : device.functions) {
    Session session(function, profile, backend);
    for (const policy::HandOverStep& step : steps) {
      report(fmt::format("step {} of {}: {}", ++done, steps.size() * device.functions.size(),
                         step.name));
      TRY(step.routine.empty()
              ? run_step(step, session, release_time)
              : drivers::run_routine(step.routine, {backend, policy, function, report,
                                                    !device.model.empty(), empty_file.get()}));
    }
    report("closing it");
  }
  return {};
}

}  // namespace devgate::hand_over
