#include "drivers/hand_over.h"
#include "policy/outline.h"
#include "policy/review/portrait.h"
#include "proxy/broker/folder.h"
#include "proxy/launch/container_paths.h"
#include "tools/policy/commands.h"
#include "tools/policy/load.h"
#include "tools/policy/running.h"

namespace devgate {
namespace {

// Shows the broker's report for the sandbox, since a reload may have applied only in part.
Result<int> show_in_force(const Arguments& arguments) {
  TRY(at_most_one_of(arguments, {"--sandbox", "--policy"}));
  const bool json = arguments.has("--json");
  const std::string path =
      arguments.has("--sandbox")
          ? TRY(find_sandbox(arguments.one("--sandbox"), arguments.has("--no-daemon")))
                .portrait(json)
          : std::filesystem::path(kContainerRunFolder) / portrait_name(json);
  const auto text = read_file(AT_FDCWD, path);
  if (arguments.has("--html") || (!text && !arguments.has("--sandbox")))
    return fail("name a device: a profile such as tpu-v4, a model, a node or a PCI address");
  print(TRY(explain(text, path)));
  return kNoFindings;
}

Result<int> show(const Arguments& arguments) {
  TRY(at_most_one_of(arguments, {"--json", "--html"}));
  TRY(at_most_one_of(arguments, {"DEVICE", "--sandbox"}));
  if (!arguments.has("DEVICE")) return show_in_force(arguments);
  const auto catalog = TRY(compile(TRY(chosen_sources(arguments))));
  std::vector<const Policy*> policies;
  std::vector<std::string> profiles;
  for (const std::string& spec : arguments.all("DEVICE")) {
    policies.push_back(TRY(policy_for(spec, *catalog)));
    profiles.push_back(policies.back()->profile.name);
  }
  const review::Portraits portraits(policies, digest_of(outline_of(*catalog, profiles)),
                                    review::Portraits::For::kOperator, &describe_memory);
  if (const std::string path = arguments.one("--html"); !path.empty()) {
    const UniqueFd page = TRY(explain(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666), path));
    TRY(explain(write_all(page.get(), portraits.html()), path));
  } else {
    print(arguments.has("--json") ? portraits.json() : portraits.text());
  }
  return kNoFindings;
}

}  // namespace

Command show_command() {
  return {"show",
          "Show all that a device's policy allows, and why",
          {{"DEVICE", "DEVICE",
            "A profile, a model, a node or a PCI address (default: this sandbox's)", true},
           {"--sandbox", "ID", "Show the policy in force in this running sandbox or container"},
           policy_option(),
           profiles_option(),
           {"--html", "FILE", "Write an HTML page, with a map of each BAR"},
           no_daemon_option(),
           json_option()},
          &show,
          "Example:\n  devgate policy show wormhole --policy compute"};
}

}  // namespace devgate
