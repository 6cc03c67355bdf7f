// Guards the runtime's exec, update and checkpoint commands.
#include "tools/runtime/commands.h"
#include "tools/runtime/guarded_bundle.h"
#include "tools/runtime/refusals.h"

namespace devgate::runtime {
namespace {

// Gives a path at which the real runtime reads exactly what we checked. No file is left behind.
Result<std::string> pass_on(const Json& object) {
  os::UniqueFd file = TRY(explain(os::memfd_holding(object.dump()), "memfd"));
  TRY(explain(sys(::fcntl(file.get(), F_SETFD, 0)), "fcntl"));
  return "/proc/self/fd/" + std::to_string(file.release());
}

Result<> guard_exec(Invocation& call, const std::string& guarded) {
  Grant grant = TRY(read_grant(guarded));
  const Json first = member(TRY(read_object(guarded + "/config.json")), "process");
  // The release that started the container chose where it has devgate's files.
  grant.shown_enter = member(first, "args").at(0).get<std::string>();
  Words variables;
  for (const Option& option : call.options.all) {
    if (option.name == "cap") TRY(check_capability(option.value));
    if (option.name == "env" && !option.value.empty()) variables.push_back(option.value);
  }
  if (const std::string file = call.options.last("process").value_or(""); !file.empty()) {
    Json process = TRY(read_object(file));
    TRY(check_process(process));
    guard_process(process, grant);
    // A process that names no AppArmor profile gets the first one's.
    if (needs_no_new_privileges(first) && needs_no_new_privileges(process))
      process["noNewPrivileges"] = true;
    call.options.replace("process", TRY(pass_on(process)));
    return {};
  }
  // The process comes from the guarded spec, but crun drops its variables if it is given any.
  if (!variables.empty()) std::ranges::copy(variables_of(grant), std::back_inserter(variables));
  call.options.erase("env");  // runc takes only one spelling of a flag
  for (const std::string& variable : variables) call.options.add("env", variable);
  if (needs_no_new_privileges(first)) call.options.replace("no-new-privs", "");
  Words& operands = call.operands;
  if (operands.size() > 1 && operands[1] == "--") operands.erase(std::next(operands.begin()));
  if (operands.size() == 1) return fail("it has no command");
  operands.insert(std::next(operands.begin()), {grant.shown_enter.native(), "--"});
  return {};
}

Result<> guard_update(Invocation& call, const std::string& guarded) {
  const std::string file = call.options.last("resources").value_or("");
  if (file.empty()) return {};
  Json resources = TRY(
      file == "-" ? parse_object(TRY(explain(os::read_all(STDIN_FILENO), "stdin")), "the resources")
                  : read_object(file));
  // containerd's CRI repeats the rules with every change of CPUs or memory.
  const Json spec = TRY(read_object(guarded + "/config.json"));
  if (member(resources, "devices") == member(spec, "linux", "resources", "devices"))
    resources.erase("devices");
  // Even a list of denials is refused, since it would replace the list that we checked.
  if (!member(resources, "devices").empty()) return fail("an update may not change its devices");
  call.options.replace("resources", TRY(pass_on(resources)));
  return {};
}

Result<> guard_change(Invocation& call, const std::string& guarded) {
  if (call.command == "checkpoint") return fail("a device's state cannot be checkpointed");
  TRY(check_all_known(call.options));
  return call.command == "exec" ? guard_exec(call, guarded) : guard_update(call, guarded);
}

}  // namespace

Result<Words> prepare_change(Invocation call, const RealRuntime& real) {
  if (call.operands.empty()) return call.untouched;
  const std::string container = call.operands[0];
  const ContainerState state = TRY(real.state_of(container, call.global));
  if (!is_guarded_bundle(state.bundle)) return call.untouched;
  if (const Result<> guarded = guard_change(call, state.bundle); !guarded) {
    return fail("refused " + call.command + " in " + container + ": " + guarded.error().message);
  }
  return call.words();
}

}  // namespace devgate::runtime
