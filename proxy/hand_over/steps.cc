#include "proxy/hand_over/steps.h"

#include <fmt/core.h>

#include <map>

#include "drivers/families.h"
#include "proxy/lease/patience.h"
#include "proxy/os/cast.h"
#include "proxy/os/files.h"

namespace devgate {
namespace {

// The files that the steps have opened on one function.
class Session {
 public:
  Session(const Function& function, const Profile& profile, Backend& backend)
      : function_(function), profile_(profile), backend_(backend) {}
  Session(const Session&) = delete;
  Session(Session&&) = delete;
  Session& operator=(const Session&) = delete;
  Session& operator=(Session&&) = delete;
  ~Session() {
    while (!files_.empty()) files_.pop_back();  // a later file may depend on an earlier one
  }

  SysResult<> perform(const HandOverStep& step) {
    if (step.node) {
      keep(profile_.nodes[*step.node].descriptor,
           TRY(backend_.open(function_.nodes.at(*step.node), kReadWrite)));
      return {};
    }
    const Ioctl& ioctl = profile_.ioctls[step.ioctl];
    std::vector<std::byte> argument = argument_for(step, ioctl);
    uint64_t word = argument.empty() ? 0 : address_of(argument.data());
    if (ioctl.argument == Argument::kValue) word = ioctl.fields[0].load(argument);
    DriverFile& file = *latest_.at(ioctl.on);
    const int64_t result = TRY(file.ioctl(ioctl.request, word));
    if (ioctl.returns)
      keep(*ioctl.returns, TRY(file.take_descriptor(low_int(as_register(result)))));
    return {};
  }

 private:
  std::vector<std::byte> argument_for(const HandOverStep& step, const Ioctl& ioctl) const {
    std::vector<std::byte> argument(ioctl.size);
    if (ioctl.argument == Argument::kDeviceName) {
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

  void keep(size_t kind, std::unique_ptr<DriverFile> file) {
    latest_[kind] = files_.emplace_back(std::move(file)).get();
  }

  const Function& function_;
  const Profile& profile_;
  Backend& backend_;
  std::vector<std::unique_ptr<DriverFile>> files_;
  std::map<size_t, DriverFile*> latest_;  // by kind
};

Result<> run_step(const HandOverStep& step, Session& session, std::chrono::milliseconds lingering) {
  const Patience patience;
  SysResult<> done = session.perform(step);
  while (!done && done.error().value == step.in_use && patience.pause(lingering)) {
    done = session.perform(step);
  }
  if (done || done.error().value == step.tolerated) return {};
  const std::string cause = fmt::format("`{}` failed: {}", step.name, describe(done.error()));
  if (done.error().value != step.in_use) return fail(cause);
  return fail(fmt::format("a descriptor or mapping of it survives ({})", cause));
}

}  // namespace

Result<> run_steps(const Device& device, const Policy& policy, Backend& backend,
                   const ReportStep& report, std::chrono::milliseconds lingering) {
  const Profile& profile = policy.profile;
  const std::vector<HandOverStep>& steps = profile.hand_over.steps;
  const UniqueFd empty_file = TRY(explain(make_memfd("devgate-empty", 0), "memfd"));
  size_t done = 0;
  for (const Function& function : device.functions) {
    Session session(function, profile, backend);
    for (const HandOverStep& step : steps) {
      report(fmt::format("step {} of {}: {}", ++done, steps.size() * device.functions.size(),
                         step.name));
      TRY(step.routine.empty()
              ? run_step(step, session, lingering)
              : run_routine(step.routine, {backend, policy, function, report, !device.model.empty(),
                                           empty_file.get()}));
    }
    report("closing it");
  }
  return {};
}

}  // namespace devgate
