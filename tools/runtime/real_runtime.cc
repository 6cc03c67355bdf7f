#include "tools/runtime/real_runtime.h"

#include <sys/mman.h>

#include <sstream>

#include "proxy/os/process.h"
#include "tools/runtime/spec.h"

namespace devgate::runtime {
namespace {

// This program may be installed under the name of the one that it wraps.
bool is_other_program(const std::string& path) {
  std::error_code error;
  return ::access(path.c_str(), X_OK) == 0 &&
         !std::filesystem::equivalent(path, "/proc/self/exe", error);
}

std::string contents_of(const os::UniqueFd& file) {
  ::lseek(file.get(), 0, SEEK_SET);
  std::string text = os::read_all(file.get()).value_or("");
  while (text.ends_with('\n')) text.pop_back();
  return text;
}

Words query_args(const Options& global, const std::string& command, Words operands) {
  Invocation asking{.global = global, .command = command, .operands = std::move(operands)};
  // An engine takes the last error in its log for the cause of a failure.
  for (const char* name : {"log", "log-format", "debug"}) asking.global.erase(name);
  return asking.words();
}

ContainerState state_in(const Json& state) {
  return {text_of(state, "bundle"), text_of(state, "status") == "stopped",
          member_or(0, state, "pid")};
}

}  // namespace

Result<RealRuntime> RealRuntime::find(const Settings& settings) {
  if (!settings.runtime.empty()) {
    if (is_other_program(settings.runtime)) return RealRuntime(settings.runtime);
    return fail(settings.runtime + " is not the path of another runtime");
  }
  // podman gives some commands no PATH.
  const char* given = ::secure_getenv("PATH");
  const std::string search = std::string(given == nullptr ? "" : given) +
                             ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
  for (const char* name : {"/runc", "/crun"}) {
    std::istringstream dirs(search);
    for (std::string dir; std::getline(dirs, dir, ':');) {
      if (dir.starts_with('/') && is_other_program(dir + name)) {
        return RealRuntime(dir + name);
      }
    }
  }
  return fail("neither runc nor crun is installed");
}

Error RealRuntime::become(Words words) const {
  words.insert(words.begin(), path_);
  return {path_ + ": " + describe(os::execute(words))};
}

Result<std::string> RealRuntime::output_of(const Words& words) const {
  const os::UniqueFd output =
      TRY(explain(os::sys_fd(::memfd_create("output", MFD_CLOEXEC)), "memfd"));
  const os::UniqueFd errors =
      TRY(explain(os::sys_fd(::memfd_create("errors", MFD_CLOEXEC)), "memfd"));
  const pid_t child = TRY(explain(sys(::fork()), "fork"));
  if (child == 0) {
    ::dup2(output.get(), STDOUT_FILENO);
    ::dup2(errors.get(), STDERR_FILENO);
    std::ignore = os::write_all(STDERR_FILENO, become(words).message);
    std::_Exit(EXIT_FAILURE);
  }
  if (TRY(explain(os::wait_for_exit(child), path_)) != 0) return fail(contents_of(errors));
  return contents_of(output);
}

// The runtime is asked what it is, since its file may have any name. But under a name such as krun
// or crun-wasm, crun runs the container in something else.
Result<> RealRuntime::check_can_be_guarded() const {
  const std::string file = std::filesystem::path(path_).filename();
  const std::string said = output_of({"--version"}).value_or("");
  const bool plain_crun = !file.starts_with("krun") && !file.starts_with("crun-");
  if (said.starts_with("runc version ") || (said.starts_with("crun version ") && plain_crun))
    return {};
  return fail(path_ +
              " is neither runc nor crun, so the gate may not see its containers' calls; "
              "for gVisor or a micro-VM, use `devgate lend`");
}

Result<ContainerState> RealRuntime::state_of(const std::string& container,
                                             const Options& global) const {
  const std::string said = TRY(output_of(query_args(global, "state", {container})));
  return state_in(TRY(parse_object(said, "the state of " + container)));
}

Result<std::vector<ContainerState>> RealRuntime::containers(const Options& global) const {
  Words words = query_args(global, "list", {});
  words.emplace_back("--format=json");
  std::vector<ContainerState> states;
  for (const Json& state : Json::parse(TRY(output_of(words)))) states.push_back(state_in(state));
  return states;
}

}  // namespace devgate::runtime
