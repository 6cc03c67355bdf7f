// Each rule of each shipped policy decides a request at the gate. Requests are derived from the
// compiled tables where they can be; a rule that is reported here needs one in rule_requests_*.cc.
#include <sys/mman.h>

#include <filesystem>
#include <set>

#include "policy/review/field_search.h"
#include "policy/review/words.h"
#include "proxy/worker/gate/gate.h"
#include "tests/unit/drivers/rule_requests.h"
#include "tests/unit/support/fakes.h"
#include "tests/unit/support/family_rig.h"
#include "tools/devgate/policy/call.h"

namespace devgate::test {
namespace {

using review::Attempt;

// With an argument that passes, as far as there is one.
Attempt plain_call(const policy::Policy& policy, const policy::Ioctl& ioctl) {
  return cli::parse_call(policy, std::array{ioctl.name}).value().attempt;
}

void add_calls(const policy::Policy& policy, const policy::Ioctl& ioctl, std::string_view id,
               std::vector<Attempt>& attempts) {
  const policy::IoctlRules& rules = policy.ioctls[ioctl.index];
  if (rules.allowed_by.value_or(Rule{}).id == id || rules.denied_by.value_or(Rule{}).id == id)
    attempts.push_back(plain_call(policy, ioctl));
  for (size_t i = 0; i < rules.checks.size(); ++i) {
    if (rules.checks[i].rule.id != id) continue;
    const review::Search search =
        review::find_argument(ioctl, std::span(rules.checks).first(i), &rules.checks[i]);
    if (search.found)
      attempts.push_back({Attempt::Kind::kIoctl, ioctl.index, *search.found, ioctl.on});
  }
}

bool decides_derived_request(const policy::Catalog& catalog, const policy::Policy& policy,
                             std::string_view id) {
  std::vector<Attempt> attempts;
  for (const policy::Ioctl& ioctl : policy.profile.ioctls) add_calls(policy, ioctl, id, attempts);
  for (size_t kind = 0; kind < policy.windows.size(); ++kind) {
    const auto windows = policy.windows[kind].all();
    const auto window =
        std::ranges::find(windows, id, [](const policy::Window& each) { return each.rule.id; });
    if (window == windows.end()) continue;
    const uint64_t start = window->offsets.start;
    attempts.push_back({.kind = Attempt::Kind::kTransfer,
                        .descriptor = kind,
                        .offsets = window->offsets.clipped_to({start, start + 4}),
                        .access = kRead});
  }
  return std::ranges::any_of(attempts, [&](const Attempt& attempt) {
    return cli::submit_to_gate(catalog, policy.profile, attempt).value().rule == id;
  });
}

// The driver is a fake, since a model would carry out thousands of resets.
bool ends_burst(const policy::Policy& policy, const policy::Ioctl& ioctl,
                const policy::Rate& rate) {
  FakeDriver driver;
  ipc::Counters counters;
  gate::AuditLog audit{os::UniqueFd(::memfd_create("audit", MFD_CLOEXEC)), "box", counters};
  gate::Gate gate{audit};
  FakeCaller caller;
  const drivers::Device device{.name = "device", .nodes = {{"/dev/device", ioctl.on}}};
  REQUIRE(gate.grant(device, policy, std::make_unique<FakeBackend>(driver)).has_value());
  REQUIRE(verdict(gate.submit(gate::OpenRequest{"/dev/device", kReadWrite}, caller)) == "ok");

  const std::vector<std::byte> argument = plain_call(policy, ioctl).argument;
  REQUIRE(caller.write(kArgument, argument).has_value());
  const gate::IoctlRequest request{
      caller.files.at(kFirstDeviceFd), ioctl.request,
      ioctl.argument == policy::Argument::kValue ? ioctl.fields[0].load(argument) : kArgument};
  // More than the burst, since the allowance grows meanwhile.
  for (uint64_t call = 0; call <= 2 * rate.count; ++call) {
    const gate::Outcome outcome = gate.submit(request, caller);
    if (!outcome) return outcome.error().rule.id == rate.rule.id;
  }
  return false;
}

bool decides_burst(const policy::Policy& policy, std::string_view id) {
  for (const policy::Ioctl& ioctl : policy.profile.ioctls) {
    for (const size_t index : policy.ioctls[ioctl.index].rates) {
      const policy::Rate& rate = policy.rates[index];
      if (rate.rule.id == id && ends_burst(policy, ioctl, rate)) return true;
    }
  }
  return false;
}

// No verdict names a guard's rule that permits or shapes, so such a rule must be missed when it
// goes.
bool decides_written_request(const policy::Profile& profile, std::string_view id, Trial trial) {
  const std::map<std::string_view, decltype(&try_amd_rule)> families{
      {"amdgpu", &try_amd_rule},
      {"nvidia", &try_nvidia_rule},
      {"tenstorrent", &try_tenstorrent_rule},
      {"upmem", &try_upmem_rule}};
  const auto family = families.find(profile.lineage.front());
  if (family == families.end()) return false;
  const std::string outcome = family->second(id, trial);
  if (outcome.starts_with(fmt::format("{} ", id))) return true;
  trial.overrides.insert(0, fmt::format("{}.remove = ['{}']\n", profile.name, id));
  const std::string without = family->second(id, trial);
  // One refusal in place of another would only show that the request is a poor one.
  return without != outcome && (outcome.starts_with("ok") || without.starts_with("ok"));
}

std::span<const Value> entries_in(const Value& table) {
  return table.entries().value_or(std::span<const Value>());
}

// Rules are known by their places, since ids recur, and a base's rule is the same in each heir.
class Coverage {
 public:
  // The rigs load their family's files themselves, so they are told what `sources` adds to those.
  void add(const policy::Sources& sources, std::string_view named = "",
           const std::string& overrides = "") {
    const auto catalog = policy::Catalog::load(sources).value();
    for (const Value& layer : catalog->layers()) declare(layer);
    const bool compute = named.ends_with("/compute.named.toml");
    const bool has_rigs = named.empty() || compute;
    for (const policy::Policy& policy : catalog->policies()) {
      const policy::Profile& profile = policy.profile;
      if (!review::is_for_devices(profile)) continue;
      const Trial trial{profile.name, compute, overrides};
      for (const auto& [id, rule] : policy.origins.rules) {
        const std::string place = rule.table->place();
        CAPTURE(profile.name, place);
        REQUIRE(declared_.contains(place));
        if (decided_.contains(place)) continue;
        if (decides_derived_request(*catalog, policy, id) || decides_burst(policy, id) ||
            (has_rigs && decides_written_request(profile, id, trial))) {
          decided_.insert(place);
        }
      }
    }
  }

  size_t decided() const { return decided_.size(); }

  std::set<std::string> idle() const {
    std::set<std::string> names;
    for (const auto& [place, name] : declared_) {
      if (!decided_.contains(place)) names.insert(name);
    }
    return names;
  }

 private:
  // From the file, since a rule that every heir replaces is in no device's policy.
  void declare(const Value& layer) {
    for (const Value& section : entries_in(layer)) {
      for (const Value& kind : entries_in(section)) {
        for (const Value& rule : entries_in(kind)) {
          if (rule.find("reason") == nullptr) continue;
          declared_[rule.place()] =
              fmt::format("{}: {}.{}.{}", rule.file(), section.key(), kind.key(), rule.key());
        }
      }
    }
  }

  std::map<std::string, std::string> declared_;  // names by place
  std::set<std::string> decided_;
};

TEST_CASE("rule coverage: each rule of each shipped policy decides a request", "[coverage]") {
  Coverage coverage;
  coverage.add(drivers::built_in_sources());
  for (const Source& named : drivers::named_policies()) {
    policy::Sources sources =
        family_sources(std::filesystem::path(named.name).parent_path().filename());
    sources.policies.push_back(named);
    coverage.add(sources, named.name);
  }
  const std::set<std::string> idle = coverage.idle();
  CAPTURE(idle);
  CHECK(idle.empty());
  CHECK(coverage.decided() > 0);
}

TEST_CASE("rule coverage: an idle rule of any kind is reported", "[coverage]") {
  const std::string overrides = R"(
[tenstorrent]
allow.denied = { reason = "r", ioctls = ["TENSTORRENT_IOCTL_RESET_DEVICE"] }
deny.export-too = { reason = "r", ioctls = ["TENSTORRENT_IOCTL_EXPORT_TLB_DMABUF"] }
require.wider = { reason = "r", ioctls = ["TENSTORRENT_IOCTL_PIN_PAGES"], field = "flags", mask = 0xff }
rate.unreached = { reason = "r", ioctls = ["TENSTORRENT_IOCTL_MAP_PEER_BAR"], count = 1, seconds = 1 }
window.guarded = { reason = "r", region = "bar0", mode = "checked", access = "read", ranges = [[0, 4]] }
guard.all-dram = { reason = "r", check = "target", tiles = ["dram"], access = "read-write" }
)";
  policy::Sources sources = family_sources("tenstorrent");
  sources.policies.push_back({"site.toml", "version = 1\n" + overrides});
  Coverage coverage;
  coverage.add(sources, "", overrides);
  CHECK(coverage.idle() ==
        std::set<std::string>{
            "site.toml: tenstorrent.allow.denied",
            "site.toml: tenstorrent.require.wider",
            "site.toml: tenstorrent.rate.unreached",
            "site.toml: tenstorrent.window.guarded",
            "site.toml: tenstorrent.guard.all-dram",
            // These have requests, which the added rules now decide.
            "drivers/tenstorrent/tenstorrent.policy.toml: tenstorrent.deny.export",
            "drivers/tenstorrent/blackhole.policy.toml: blackhole.guard.dram",
            "drivers/tenstorrent/wormhole.policy.toml: wormhole.guard.dram",
        });
}

}  // namespace
}  // namespace devgate::test
