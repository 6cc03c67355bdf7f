// What an engine hands the runtime: a spec, and then a command line with a NUL before each word.
#include <ranges>

#include "proxy/ipc/container_paths.h"
#include "tests/fuzz/fuzz.h"
#include "tools/runtime/edits.h"
#include "tools/runtime/pod.h"
#include "tools/runtime/refusals.h"
#include "tools/runtime/request.h"

namespace devgate::runtime {
namespace {

void check_command_line(const Words& words) {
  const Invocation call = Invocation::parse(words);
  // What the real runtime gets must mean to us what we checked.
  if (call.command.empty() ||
      std::ranges::any_of(call.options.all, [](const Option& option) { return !option.known; }))
    return;
  REQUIRE(Invocation::parse(call.words()).command == call.command);
}

void check_spec(const Bundle& bundle, const Host& host) {
  const auto request = request_of(bundle, "one", {.trust_annotations = true});
  if (request && is_in_pod(bundle.spec))
    REQUIRE(request->devices == allocated_devices(bundle.spec));
  if (!check_container(bundle, host)) return;
  const auto spec = guarded_spec(bundle, {{"/run/box"}, {"/dev/accel0"}}, "/bin/self", "/guarded");
  if (!spec) return;
  REQUIRE(member(*spec, "process", "args").at(0) == ipc::kContainerEnter);
  REQUIRE((member(*spec, "process", "noNewPrivileges") == true ||
           !text_of(*spec, "process", "apparmorProfile").empty()));
  REQUIRE(member(*spec, "process", "capabilities").dump().find("SYS_ADMIN\"]") ==
          std::string::npos);
  REQUIRE(member(*spec, "linux", "seccomp").is_object());
  REQUIRE(allocated_devices(*spec).empty());
}

TEST_CASE("oci") {
  const Host host = Host::probe("/run/devgate/admin.sock").value();
  test::fuzz([&](test::Input& input) {
    Words words;
    for (const auto& word : std::views::split(input.rest(), '\0'))
      words.emplace_back(word.begin(), word.end());
    if (words.empty()) return;
    check_command_line({std::next(words.begin()), words.end()});
    const auto spec = parse_object(words[0], "config.json");
    try {
      if (spec) check_spec({"/usr", *spec}, host);
    } catch (const Json::exception&) {
      return;  // the runtime reports a malformed spec so
    }
  });
}

}  // namespace
}  // namespace devgate::runtime
