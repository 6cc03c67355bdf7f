#include "drivers/hand_over.h"
#include "policy/review/report.h"
#include "policy/rules/canonical_policy.h"
#include "proxy/ipc/container_paths.h"
#include "proxy/ipc/sandbox_dir.h"
#include "tools/devgate/policy/commands.h"
#include "tools/devgate/policy/find_sandbox.h"
#include "tools/devgate/policy/load.h"

namespace devgate::cli {
namespace {

// Shows the broker's report for the sandbox, since a reload may have applied only in part.
Result<int> show_in_force(const common::Arguments& arguments) {
  TRY(common::at_most_one_of(arguments, {"--sandbox", "--policy"}));
  const bool json = arguments.has("--json");
  const std::string path =
      arguments.has("--sandbox")
          ? TRY(find_sandbox(arguments.one("--sandbox"), arguments.has("--no-daemon")))
                .policy_report(json)
          : std::filesystem::path(ipc::own_sandbox_dir()) / ipc::policy_report_name(json);
  const auto text = os::read_file(AT_FDCWD, path);
  if (arguments.has("--html") || (!text && !arguments.has("--sandbox")))
    return fail("name a device: a profile such as tpu-v4, a model, a node or a PCI address");
  common::print(TRY(explain(text, path)));
  return common::kNoFindings;
}

Result<int> show(const common::Arguments& arguments) {
  TRY(common::at_most_one_of(arguments, {"--json", "--html"}));
  TRY(common::at_most_one_of(arguments, {"DEVICE", "--sandbox"}));
  if (!arguments.has("DEVICE")) return show_in_force(arguments);
  const auto catalog = TRY(compile(TRY(chosen_sources(arguments))));
  std::vector<const policy::Policy*> policies;
  std::vector<std::string> profiles;
  for (const std::string& spec : arguments.all("DEVICE")) {
    policies.push_back(TRY(policy_for(spec, *catalog)));
    profiles.push_back(policies.back()->profile.name);
  }
  const review::PolicyReporter reporter(
      policies, policy::digest_of(policy::canonicalize(*catalog, profiles)),
      review::PolicyReporter::Audience::kOperator, &drivers::describe_memory);
  if (const std::string path = arguments.one("--html"); !path.empty()) {
    const os::UniqueFd page =
        TRY(explain(os::open_file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666), path));
    TRY(explain(os::write_all(page.get(), reporter.html()), path));
  } else {
    common::print(arguments.has("--json") ? reporter.json() : reporter.text());
  }
  return common::kNoFindings;
}

}  // namespace

common::Command show_command() {
  return {"show",
          "Show all that a device's policy allows, and why",
          {{"DEVICE", "DEVICE",
            "A profile, a model, a node or a PCI address (default: this sandbox's)", true},
           {"--sandbox", "ID", "Show the policy in force in this running sandbox or container"},
           policy_option(),
           profiles_option(),
           {"--html", "FILE", "Write an HTML page, with a map of each BAR"},
           common::no_daemon_option(),
           common::json_option()},
          &show,
          "Example:\n  devgate policy show wormhole --policy compute"};
}

}  // namespace devgate::cli
