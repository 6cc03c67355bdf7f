// The policies and the device that a command line names.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "policy/review/draft.h"
#include "policy/rules/catalog.h"
#include "tools/common/command.h"

namespace devgate::cli {

common::Option profiles_option();
common::Option policy_option();

// The standard sources, then those of --profiles, then each --policy.
Result<policy::Sources> chosen_sources(const common::Arguments& arguments);
// Adds policies on top of `sources`. Each name is a file or a shipped policy.
Result<policy::Sources> with_policies(policy::Sources sources, std::span<const std::string> names);
policy::Sources with_draft(policy::Sources sources, const review::Draft& draft);

// Compiles as a broker does, so the guard rules are checked too.
Result<std::unique_ptr<const policy::Catalog>> compile(const policy::Sources& sources,
                                                       std::span<const std::string> only = {});

// Says which other profiles a section for this one applies to. Empty if none.
std::string note_on_derived_profiles(const std::string& profile, const policy::Catalog& catalog);

// `spec` is a profile, a model, or a node or PCI address of this host.
Result<const policy::Policy*> policy_for(const std::string& spec, const policy::Catalog& catalog);

}  // namespace devgate::cli
