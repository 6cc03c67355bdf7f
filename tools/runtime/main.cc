// devgate-runtime: an OCI runtime that guards the containers that ask for devices, and leaves the
// rest of the work to runc or crun.
#include <array>
#include <ctime>

#include "policy/base/spelling.h"
#include "proxy/os/print_error.h"
#include "proxy/os/process.h"
#include "tools/runtime/commands.h"
#include "tools/runtime/hook_args.h"
#include "tools/runtime/spec.h"

namespace devgate::runtime {
namespace {

std::string log_line(const std::string& message, bool as_json) {
  const time_t now = std::time(nullptr);
  tm parts{};
  std::array<char, 32> buffer{};
  const std::string time(buffer.data(), std::strftime(buffer.data(), buffer.size(), "%FT%TZ",
                                                      ::gmtime_r(&now, &parts)));
  const std::string quoted = Json(message).dump();
  if (as_json) return R"({"level":"error","msg":)" + quoted + R"(,"time":")" + time + "\"}\n";
  return "time=\"" + time + "\" level=error msg=" + quoted + "\n";
}

// containerd's shim looks for errors only in the log. conmon reads the log or standard error.
int report(const Error& error, const Options& global) {
  const std::string message = printable(std::string(kProgram) + ": " + full_message(error));
  os::print_error(message);
  std::string log = global.last("log").value_or("");
  constexpr std::string_view kFile = "file:";
  if (log.starts_with(kFile)) log.erase(0, kFile.size());
  if (log.starts_with("journald:") || log.starts_with("syslog:")) return EXIT_FAILURE;
  if (const auto file = os::open_file(log, O_WRONLY | O_APPEND | O_CREAT, 0644)) {
    std::ignore =
        os::write_all(file->get(), log_line(message, global.last("log-format") == "json"));
  }
  return EXIT_FAILURE;
}

Result<Words> prepare(const Invocation& call, const Settings& settings, const RealRuntime& real) {
  const std::string& command = call.command;
  if (command == "create" || command == "run" || command == "restore") {
    return prepare_start(call, settings, real);
  }
  if (command == "exec" || command == "update" || command == "checkpoint") {
    return prepare_change(call, real);
  }
  return call.untouched;
}

Result<> run(const Invocation& call) try {
  if (call.command == kHookCommand) return run_hook(call);
  const Settings settings = TRY(load_settings(call.own));
  const RealRuntime real = TRY(RealRuntime::find(settings));
  return tl::unexpected(real.become(TRY(prepare(call, settings, real))));
} catch (const Json::exception& error) {
  return fail(std::string("the spec is malformed: ") + error.what());
}

}  // namespace
}  // namespace devgate::runtime

int main(int count, char** words) try {
  using namespace devgate::runtime;
  devgate::os::fill_standard_streams();
  const Invocation call = Invocation::parse({std::next(words), std::next(words, count)});
  const devgate::Result<> done = run(call);
  return done ? EXIT_SUCCESS : report(done.error(), call.global);
} catch (const std::exception& error) {
  devgate::os::print_error(error.what());
  return EXIT_FAILURE;
}
