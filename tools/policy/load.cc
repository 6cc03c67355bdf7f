#include "tools/policy/load.h"

#include <fmt/format.h>

#include "drivers/discovery.h"
#include "proxy/broker/source_files.h"

namespace devgate {

Option profiles_option() {
  return {"--profiles", "DIR", "A directory of more profiles and their policies"};
}

Option policy_option() {
  return {
      "--policy", "FILE",
      "A policy file to apply over the defaults, or a shipped policy such as compute (repeatable)",
      true};
}

Result<Sources> chosen_sources(const Arguments& arguments) {
  Sources sources = TRY(standard_sources());
  if (arguments.has("--profiles")) TRY(add_folder(arguments.one("--profiles"), sources));
  return with_policies(std::move(sources), arguments.all("--policy"));
}

Sources with_draft(Sources sources, const review::Draft& draft) {
  sources.policies.push_back(draft.source());
  return sources;
}

Result<Sources> with_policies(Sources sources, std::span<const std::string> names) {
  for (const std::string& name : names) sources.policies.push_back(TRY(read_policy_source(name)));
  return sources;
}

Result<std::unique_ptr<const Catalog>> compile(const Sources& sources,
                                               std::span<const std::string> only) {
  auto catalog = TRY(Catalog::load(sources, only));
  for (const Policy& policy : catalog->policies()) TRY(check_rules(policy));
  return catalog;
}

std::string note_on_heirs(const std::string& profile, const Catalog& catalog) {
  std::vector<std::string_view> heirs;
  for (const Policy& policy : catalog.policies()) {
    if (policy.profile.name != profile && std::ranges::count(policy.profile.lineage, profile) > 0)
      heirs.push_back(policy.profile.name);
  }
  if (heirs.empty()) return "";
  return fmt::format("Rules for {} also apply to {}.", profile, fmt::join(heirs, ", "));
}

Result<const Policy*> policy_for(const std::string& spec, const Catalog& catalog) {
  const Model* model = find_model(spec.substr(0, spec.find('#')));
  const Policy* named = catalog.find(model == nullptr ? spec : model->profile);
  if (named != nullptr && !named->profile.match.is_base_of_branches()) return named;
  // Any other word may be a UUID, and is not an error of discovery's if it is none.
  const auto listings = look_up(spec, catalog);
  if (!listings && (named != nullptr || spec.find_first_of("/.") != std::string::npos))
    return tl::unexpected(listings.error());
  for (const Listing& listing : listings.value_or(std::vector<Listing>())) {
    if (const Policy* policy = catalog.find(listing.device.profile)) return policy;
  }
  if (named != nullptr)
    return fail(
        fmt::format("{0}: none on this host; name its driver's branch, as {0}-BRANCH", spec));
  std::vector<std::string_view> names;
  for (const Policy& policy : catalog.policies()) names.push_back(policy.profile.name);
  return fail(fmt::format("{}: neither a model, a device of this host nor a profile ({})", spec,
                          fmt::join(names, ", ")));
}

}  // namespace devgate
