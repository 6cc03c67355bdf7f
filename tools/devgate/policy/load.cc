#include "tools/devgate/policy/load.h"

#include <fmt/format.h>

#include "drivers/discovery/discovery.h"
#include "proxy/broker/source_files.h"

namespace devgate::cli {

common::Option profiles_option() {
  return {"--profiles", "DIR", "A directory of more profiles and their policies"};
}

common::Option policy_option() {
  return {
      "--policy", "FILE",
      "A policy file to apply over the defaults, or a shipped policy such as compute (repeatable)",
      true};
}

Result<policy::Sources> chosen_sources(const common::Arguments& arguments) {
  policy::Sources sources = TRY(broker::standard_sources());
  if (arguments.has("--profiles")) TRY(broker::add_dir(arguments.one("--profiles"), sources));
  return with_policies(std::move(sources), arguments.all("--policy"));
}

policy::Sources with_draft(policy::Sources sources, const review::Draft& draft) {
  sources.policies.push_back(draft.source());
  return sources;
}

Result<policy::Sources> with_policies(policy::Sources sources, std::span<const std::string> names) {
  for (const std::string& name : names)
    sources.policies.push_back(TRY(broker::read_policy_source(name)));
  return sources;
}

Result<std::unique_ptr<const policy::Catalog>> compile(const policy::Sources& sources,
                                                       std::span<const std::string> only) {
  auto catalog = TRY(policy::Catalog::load(sources, only));
  for (const policy::Policy& policy : catalog->policies()) TRY(drivers::check_rules(policy));
  return catalog;
}

std::string note_on_derived_profiles(const std::string& profile, const policy::Catalog& catalog) {
  std::vector<std::string_view> derived;
  for (const policy::Policy& policy : catalog.policies()) {
    if (policy.profile.name != profile && std::ranges::count(policy.profile.lineage, profile) > 0)
      derived.push_back(policy.profile.name);
  }
  if (derived.empty()) return "";
  return fmt::format("Rules for {} also apply to {}.", profile, fmt::join(derived, ", "));
}

Result<const policy::Policy*> policy_for(const std::string& spec, const policy::Catalog& catalog) {
  const drivers::Model* model = drivers::find_model(spec.substr(0, spec.find('#')));
  const policy::Policy* named = catalog.find(model == nullptr ? spec : model->profile);
  if (named != nullptr && !named->profile.match.is_base_of_branches()) return named;
  // Any other word may be a UUID, and is not an error of discovery's if it is none.
  const auto listings = drivers::look_up(spec, catalog);
  if (!listings && (named != nullptr || spec.find_first_of("/.") != std::string::npos))
    return tl::unexpected(listings.error());
  for (const drivers::Listing& listing : listings.value_or(std::vector<drivers::Listing>())) {
    if (const policy::Policy* policy = catalog.find(listing.device.profile)) return policy;
  }
  if (named != nullptr)
    return fail(
        fmt::format("{0}: none on this host; name its driver's branch, as {0}-BRANCH", spec));
  std::vector<std::string_view> names;
  for (const policy::Policy& policy : catalog.policies()) names.push_back(policy.profile.name);
  return fail(fmt::format("{}: neither a model, a device of this host nor a profile ({})", spec,
                          fmt::join(names, ", ")));
}

}  // namespace devgate::cli
