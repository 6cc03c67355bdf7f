// The policies and the device that a command line names.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "policy/catalog.h"
#include "policy/review/draft.h"
#include "tools/command/command.h"

namespace devgate {

Option profiles_option();
Option policy_option();

// The standard sources, then those of --profiles, then each --policy.
Result<Sources> chosen_sources(const Arguments& arguments);
// Adds policies on top of `sources`. Each name is a file or a shipped policy.
Result<Sources> with_policies(Sources sources, std::span<const std::string> names);
Sources with_draft(Sources sources, const review::Draft& draft);

// Compiles as a broker does, so the guard rules are checked too.
Result<std::unique_ptr<const Catalog>> compile(const Sources& sources,
                                               std::span<const std::string> only = {});

// Says which other profiles a section for this one applies to. Empty if none.
std::string note_on_heirs(const std::string& profile, const Catalog& catalog);

// `spec` is a profile, a model, or a node or PCI address of this host.
Result<const Policy*> policy_for(const std::string& spec, const Catalog& catalog);

}  // namespace devgate
