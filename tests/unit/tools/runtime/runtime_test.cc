// devgate-runtime's reading of command lines, and its checks and edits of specs.

#include <catch2/catch.hpp>
#include <random>

#include "tests/unit/support/temporary_dir.h"
#include "tools/runtime/bit_patterns.h"
#include "tools/runtime/edits.h"
#include "tools/runtime/mount_points.h"
#include "tools/runtime/refusals.h"
#include "tools/runtime/request.h"
#include "tools/runtime/seccomp_profile.h"

namespace devgate::runtime {
namespace {

using Catch::Contains;

// A harmless one, after a JSON merge patch.
Bundle bundle_with(const std::string& patch) {
  Json spec = Json::parse(R"({
    "root": {"path": "bin"},
    "annotations": {"devgate.devices": "a,b c"},
    "process": {"args": ["true"], "env": ["A=image", "B=image"],
                "capabilities": {"bounding": ["CAP_MKNOD", "CAP_SETUID"]}},
    "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}],
              "readonlyPaths": ["/proc/sys"],
              "resources": {"devices": [{"allow": false, "access": "rwm"}]}}})");
  spec.merge_patch(Json::parse(patch));
  return {"/usr", spec};
}

template <class T>
std::string cause_of(const Result<T>& result) {
  return result ? "accepted" : result.error().message;
}

std::string verdict(const std::string& patch) {
  Host host{.node_patterns = {"/dev/accel{n}"},
            .nodes = {{.path = "/dev/accel0", .major_number = 120}}};
  host.keep("/dev", "the host's /dev", false);
  host.keep("/proc", "the host's /proc");
  return cause_of(check_container(bundle_with(patch), host));
}

TEST_CASE("Runtime: each spelling of the bundle is found", "[runtime]") {
  for (const Words& words : std::vector<Words>{
           {"create", "--bundle", "B", "id"},
           {"--root", "run", "-log=create", "--debug", "create", "id", "-b", "B"},
           {"--later-flag", "value", "create", "--pid-file", "--bundle", "-bB", "id"},
           {"--later-switch", "create", "--bundle=A", "--bun", "B", "--", "id"}}) {
    const Invocation call = Invocation::parse(words);
    CHECK(call.command == "create");
    CHECK(call.options.last("bundle") == "B");
    CHECK(call.operands == Words{"id"});
    CHECK(call.untouched == words);
  }
}

TEST_CASE("Runtime: our own flags change nothing of what the real runtime reads", "[runtime]") {
  const Invocation call = Invocation::parse({"--new", "--devgate-tenant=t", "value", "run", "id"});
  CHECK(call.command == "run");
  CHECK(call.words() == Words{"--new", "value", "run", "id"});

  const Invocation shortened = Invocation::parse({"--de", "run", "id"});  // crun's --debug
  CHECK(shortened.own.all.empty());
  CHECK(shortened.command == "run");
}

TEST_CASE("Runtime: what follows the id of an exec is the command's", "[runtime]") {
  const Invocation call = Invocation::parse(
      {"--devgate-tenant", "t", "exec", "-t", "-c", "X", "id", "ls", "-c", "--devgate-tenant=u"});
  CHECK(call.own.last("devgate-tenant") == "t");
  CHECK(call.options.last("cap") == "X");
  CHECK(call.operands == Words{"id", "ls", "-c", "--devgate-tenant=u"});
  CHECK(call.words() == call.untouched);
}

TEST_CASE("Runtime: a container that could get round the gate is refused", "[runtime]") {
  const auto [patch, reason] = GENERATE(table<std::string, std::string>({
      {"{}", "accepted"},
      {R"({"annotations": {"io.podman.annotations.privileged": "TRUE"}})", "privileged"},
      {R"({"annotations": {"run.oci.seccomp_bpf_data": ""}})", "changes how the runtime"},
      {R"({"annotations": {"org.systemd.property.DeviceAllow": ""}})", "changes how the runtime"},
      {R"({"process": {"args": []}})", "no command"},
      {R"({"root": {"path": "/"}})", "the host's /dev"},
      {R"({"linux": {"namespaces": [{"type": "mount"}]}})", "no pid namespace"},
      {R"({"linux": {"namespaces": [{"type": "pid"}]}})", "no mount namespace"},
      {R"({"linux": {"namespaces": [{"type": "pid", "path": "/x"}]}})", "joins an existing pid"},
      {R"({"linux": {"readonlyPaths": null}})", "/proc/sys is writable"},
      {R"({"linux": {"resources": null}})", "does not deny by default"},
      {R"({"linux": {"devices": [{"path": "/dev/accel9"}]}})", "real node /dev/accel9"},
      {R"({"linux": {"devices": [{"type": "u", "major": 120}]}})", "real node /dev/accel0"},
      {R"({"linux": {"devices": [{"type": "b", "major": 120}]}})", "accepted"},
      {R"({"mounts": [{"type": "bind", "source": "../dev/"}]})", "the host's /dev"},
      {R"({"mounts": [{"type": "bind", "source": "/dev/null"}]})", "accepted"},
      {R"({"mounts": [{"options": ["rbind"], "source": "/proc/self"}]})", "the host's /proc"},
      {R"({"mounts": [{"type": "devtmpfs", "destination": "/x"}]})", "mounts devtmpfs"},
      {R"({"mounts": [{"type": "sysfs", "destination": "/sys/../x"}]})", "mounts sysfs at /x"},
      {R"({"mounts": [{"type": "proc", "destination": "proc/"}]})", "accepted"},
      {R"({"mounts": [{"type": "cgroup2", "options": ["ro", "rw"]}]})", "cgroups are writable"},
  }));
  CAPTURE(patch);
  CHECK_THAT(verdict(patch), Contains(reason));
}

TEST_CASE("Runtime: the device cgroup's rules are read in order", "[runtime]") {
  const auto [rules, reason] = GENERATE(table<std::string, std::string>({
      {R"({"allow": true, "type": "c", "access": "m"})", "accepted"},
      {R"({"allow": true, "type": "c", "major": 136, "access": "rwm"})", "accepted"},
      {R"({"allow": true, "type": "c", "major": 120, "minor": 1, "access": "rw"})", "accepted"},
      {R"({"allow": true}, {"allow": false, "access": "rwm"})", "accepted"},
      {R"({"allow": true}, {"allow": false, "access": "w"})", "does not deny"},
      {R"({"allow": true, "type": "a", "major": 1, "access": "m"})", "does not deny"},
      {R"({"allow": true, "type": "b", "major": -1, "access": "r"})", "does not deny"},
      {R"({"allow": true, "type": "c", "major": 120, "access": "r"})", "allows /dev/accel0"},
  }));
  CAPTURE(rules);
  const std::string first = R"({"linux": {"resources": {"devices": [{"access": "rwm"}, )";
  CHECK_THAT(verdict(first + rules + "]}}}"), Contains(reason));
}

TEST_CASE("Runtime: dangerous capabilities are refused in every set", "[runtime]") {
  for (const char* set : {"bounding", "effective", "inheritable", "permitted", "ambient"}) {
    for (const char* name :
         {"CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_SYS_RAWIO", "CAP_SYS_MODULE", "CAP_SYS_BOOT",
          "CAP_DAC_READ_SEARCH", "CAP_CHECKPOINT_RESTORE", "CAP_BPF", "CAP_PERFMON",
          "CAP_MAC_ADMIN", "CAP_MAC_OVERRIDE", "cap_sys_admin", "21"}) {
      Json process = bundle_with("{}").spec["process"];
      process["capabilities"][set].push_back(name);
      CHECK_THAT(cause_of(check_process(process)), Contains(name));
    }
  }
}

TEST_CASE("Runtime: a worker's uid is refused", "[runtime]") {
  CHECK(verdict(R"({"process": {"user": {"uid": 1899999999}}})") == "accepted");
  CHECK_THAT(verdict(R"({"process": {"user": {"uid": 1900000000}}})"),
             Contains("reserved for devgate"));
}

TEST_CASE("Runtime: a request comes from annotations and the operator", "[runtime]") {
  const Bundle bundle =
      bundle_with(R"({"annotations": {"devgate.tenant": "t", "devgate.policy": "compute"}})");
  const broker::SandboxRequest annotated = request_of(bundle, "id", {}).value();
  CHECK(annotated.devices == Words{"a", "b", "c"});
  CHECK((annotated.tenant == "t" && annotated.tenant_is_annotated));
  CHECK_THAT(annotated.sources.policies.at(0).name, Contains("compute"));
  const broker::SandboxRequest flagged =
      request_of(bundle, "id", {.tenant = "u", .devices = "z"}).value();
  CHECK(flagged.devices == Words{"z", "a", "b", "c"});
  CHECK((flagged.tenant == "u" && !flagged.tenant_is_annotated));

  const Bundle misspelt = bundle_with(R"({"annotations": {"devgate.polcy": "compute"}})");
  CHECK_THAT(cause_of(request_of(misspelt, "id", {})), Contains("unknown annotation"));
  const Bundle doubtful = bundle_with(R"({"annotations": {"io.container.manager": ""}})");
  CHECK_THAT(cause_of(request_of(doubtful, "id", {})), Contains("cannot tell"));
  CHECK(request_of(doubtful, "id", {.trust_annotations = true}));
}

TEST_CASE("Runtime: the edits give placeholders and hooks and keep the rest", "[runtime]") {
  const Bundle bundle = bundle_with(R"({"later": 1, "hooks": {"createRuntime": [{"path": "/x"}]},
      "mounts": [{"destination": "/sys"}, {"destination": "/sys/fs/cgroup"}]})");
  const Grant grant{.dir = {"/box"}, .nodes = {"/dev/accel0"}, .environment = {{"A", "policy"}}};
  const Json spec = guarded_spec(bundle, grant, "/self", "/usr/.devgate-box").value();
  CHECK(spec["later"] == 1);
  CHECK(spec["root"]["path"] == "/usr/bin");
  CHECK(spec["process"]["args"] == Words{"/dev/devgate-bin/enter", "--", "true"});
  const Json& variables = spec["process"]["env"];
  CHECK((lists(variables, "A=policy") && lists(variables, "B=image")));
  CHECK(!lists(variables, "A=image"));
  const Json& mounts = spec["mounts"];
  CHECK(mounts[0]["source"] == "/box/view/sys");
  CHECK(mounts[1]["destination"] == "/sys/fs/cgroup");
  CHECK(mounts[2]["source"] == "/box/view/dev/accel0");
  CHECK(lists(mounts[2]["options"], "nodev"));
  const Json& hooks = spec["hooks"];
  CHECK(hook_operands(hooks["createRuntime"][0]) == Words{"attach", "/box"});
  CHECK(hooks["createRuntime"][1]["path"] == "/x");
  CHECK(!(hooks["createRuntime"][0]["env"].empty() || hooks["poststop"][0]["env"].empty()));
}

TEST_CASE("Runtime: only an AppArmor profile leaves no_new_privs to devgate-enter", "[runtime]") {
  const auto is_set_for = [](const std::string& process) {
    const Bundle bundle = bundle_with(R"({"process": )" + process + "}");
    return member_or(false, guarded_spec(bundle, {{"/box"}}, "/self", "/guarded").value(),
                     "process", "noNewPrivileges");
  };
  CHECK(is_set_for("{}"));
  CHECK(is_set_for(R"({"apparmorProfile": "unconfined"})"));
  CHECK_FALSE(is_set_for(R"({"apparmorProfile": "usual"})"));
  CHECK(is_set_for(R"({"apparmorProfile": "usual", "noNewPrivileges": true})"));
}

TEST_CASE("Runtime: a mount point is sought as the container would resolve it", "[runtime]") {
  namespace fs = std::filesystem;
  const test::TemporaryDir root;
  const auto place = [&](const std::string& mounts) {
    return free_mount_point("/run/devgate", root.path(), Json::parse(mounts)).value_or("none");
  };
  CHECK(place("[]") == "/run/devgate");
  SECTION("a link stays within the root") {
    fs::create_symlink("../../../usr/bin/", root.path() / "run");
    CHECK(place("[]") == "/usr/bin/devgate");
    CHECK(place(R"([{"destination": "/usr", "type": "proc"}])") == "none");
    CHECK(place(R"([{"destination": "/run", "type": "tmpfs"}])") == "/usr/bin/devgate");
  }
  SECTION("a file is in the way, unless a tmpfs hides it") {
    fs::create_directory(root.path() / "run");
    REQUIRE(os::write_file(root.path() / "run/devgate", "", O_CREAT));
    CHECK(place("[]") == "none");
    CHECK(place(R"([{"destination": "/run", "type": "tmpfs"}])") == "/run/devgate");
    CHECK(place(R"([{"destination": "/run", "type": "tmpfs", "options": ["tmpcopyup"]}])") ==
          "none");
  }
  SECTION("/run is a file") {
    REQUIRE(os::write_file(root.path() / "run", "", O_CREAT));
    CHECK(place("[]") == "none");
  }
}

TEST_CASE("Runtime: taking one bit pattern from another leaves just the rest", "[runtime]") {
  std::mt19937_64 random(Catch::rngSeed());
  constexpr uint64_t kValues = 64;
  const auto any_pattern = [&] {
    const uint64_t mask = random() % kValues;
    return BitPattern{mask, random() & mask};
  };
  for (int round = 0; round < 100; ++round) {
    const BitPattern from = any_pattern();
    const BitPattern unwanted = any_pattern();
    const BitPatterns left = without({from}, unwanted);
    for (uint64_t value = 0; value < kValues; ++value) {
      REQUIRE(std::ranges::count_if(left, [&](BitPattern one) { return one.holds(value); }) ==
              (from.holds(value) && !unwanted.holds(value) ? 1 : 0));
    }
  }
}

TEST_CASE("Runtime: a number that does not fit is refused, not cut to fit", "[runtime]") {
  const auto merging = [](const std::string& condition) {
    return cause_of(with_our_denials(Json::parse(
        R"({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["clone"],
            "action": "SCMP_ACT_ERRNO", "args": [{"op": "SCMP_CMP_EQ", )" +
        condition + "}]}]}")));
  };
  CHECK(merging(R"("value": 18446744073709551615)") == "accepted");
  for (const char* condition : {R"("value": 21000857798196887257.8)", R"("value": -1)",
                                R"("value": 1.5)", R"("value": true)", R"("index": 4294967296)"})
    CHECK_THROWS_WITH(merging(condition), Contains("is not a whole number in range"));
}

TEST_CASE("Runtime: a profile that cannot be merged safely is refused", "[runtime]") {
  const auto merging = [](const std::string& more) {
    return cause_of(with_our_denials(Json::parse(
        R"({"defaultAction": "SCMP_ACT_KILL", "syscalls": [
            {"names": ["seccomp", "socket", "sendmsg"], "action": "SCMP_ACT_ALLOW"})" +
        more + "]}")));
  };
  const std::string enough = R"(, {"names": ["connect"], "action": "SCMP_ACT_LOG"})";
  CHECK_THAT(merging(""), Contains("denies connect"));
  CHECK(merging(enough) == "accepted");
  CHECK_THAT(merging(enough + R"(,
      {"names": ["ioctl"], "action": "SCMP_ACT_ALLOW", "args": [{"op": "SCMP_CMP_LT", "value": 9}]},
      {"names": ["ioctl"], "action": "SCMP_ACT_ERRNO", "args": [{"op": "SCMP_CMP_EQ"}]})"),
             Contains("both allows and denies ioctl"));
  CHECK_THAT(cause_of(with_our_denials({{"listenerPath", "/x"}})), Contains("listener"));
}

}  // namespace
}  // namespace devgate::runtime
