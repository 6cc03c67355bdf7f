#include <fmt/core.h>

#include <charconv>

#include "drivers/families.h"
#include "drivers/review.h"
#include "policy/review/words.h"
#include "proxy/broker/source_files.h"
#include "tools/devgate/policy/check_report.h"
#include "tools/devgate/policy/commands.h"
#include "tools/devgate/policy/load.h"

namespace devgate::cli {
namespace {

using namespace review;
using Findings = std::vector<CheckFinding>;

// A reader's message starts with FILE:LINE:COLUMN, where it knows them.
CheckFinding finding_of(const Error& error, const policy::Sources& sources,
                        const std::string& file) {
  CheckFinding finding{&kInvalid, Severity::kError, file, 1, 1, error.message, error.suggestion};
  for (const auto* list : {&sources.profiles, &sources.policies}) {
    for (const Source& source : *list) {
      if (!error.message.starts_with(source.name + ":")) continue;
      std::string_view rest = std::string_view(error.message).substr(source.name.size() + 1);
      for (uint32_t* number : {&finding.line, &finding.column}) {
        const auto [end, failure] = std::from_chars(rest.begin(), rest.end(), *number);
        if (failure == std::errc{} && end != rest.end()) rest = {std::next(end), rest.end()};
        *number = std::max(*number, 1U);
      }
      finding.file = source.name;
      finding.message = rest.substr(rest.starts_with(' ') ? 1 : 0);
      return finding;
    }
  }
  return finding;
}

std::vector<Finding> dangers_in(const policy::Policy& base, const policy::Policy& policy) {
  std::vector<Finding> findings;
  // A profile's first policy has no base to be compared with.
  if (base.origins.rules.empty()) return findings;
  for (const Widening& widening : widenings_between(base, policy)) {
    if (!widening.is_dangerous) continue;
    std::string message =
        fmt::format("{} {}", widening.is_certain ? "allows" : "may allow", widening.what);
    if (!widening.example.empty()) message += fmt::format(", such as {}", widening.example);
    if (const Rule& rule = widening.was_refused_by; base.origins.rules.contains(rule.id))
      message += fmt::format(". Rule '{}' refused that: {}", rule.id, rule.reason);
    findings.push_back({&kDangerous, widening.origin, std::move(message)});
  }
  return findings;
}

// Findings that `base` has too are left out.
std::vector<Finding> review_policy(const policy::Policy& policy, const policy::Policy* base) {
  std::vector<Finding> findings = findings_in(policy);
  if (base == nullptr) return findings;
  for (const Finding& old : findings_in(*base)) {
    const bool is_first_policy = base->origins.rules.empty();
    std::erase_if(findings, [&](const Finding& each) {
      return !is_first_policy && each.message == old.message;
    });
  }
  // Denying an ioctl is no fault, though the base's rules that check it then never match.
  std::erase_if(findings, [&](const Finding& each) {
    if (each.kind != &kNeverMatches || !each.message.starts_with("rule ")) return false;
    const Value* beneath = origin_of(*base, each.origin->key());
    return beneath != nullptr && beneath->place() == each.origin->place();
  });
  for (Finding& danger : dangers_in(*base, policy)) findings.push_back(std::move(danger));
  return findings;
}

// A base profile's rule is unused only if it is unused in each profile that inherits it.
bool is_of_use_elsewhere(const Finding& finding,
                         const std::map<const policy::Policy*, std::vector<Finding>>& all) {
  if (finding.kind != &kNeverMatches || !finding.message.starts_with("rule ")) return false;
  return std::ranges::any_of(all, [&](const auto& entry) {
    const auto is_the_same = [&](const Finding& other) {
      return other.kind == finding.kind && other.origin == finding.origin;
    };
    return origin_of(*entry.first, finding.origin->key()) == finding.origin &&
           std::ranges::none_of(entry.second, is_the_same);
  });
}

void add(const Finding& finding, const policy::Policy& policy, const std::string& file,
         Findings& findings) {
  CheckFinding placed{finding.kind, finding.kind->severity, file, 1, 1, finding.message};
  if (const Value* origin = finding.origin) {
    placed.file = origin->file();
    placed.line = std::max(origin->line(), 1U);
    placed.column = std::max(origin->column(), 1U);
  }
  auto twin = std::ranges::find_if(findings, [&](const CheckFinding& other) {
    return other.file == placed.file && other.line == placed.line &&
           other.message == placed.message;
  });
  if (twin == findings.end()) twin = findings.insert(twin, std::move(placed));
  twin->profiles.insert(policy.profile.name);
}

Findings check_sources(const policy::Sources& sources, const policy::Catalog* base,
                       const std::string& file) {
  const auto catalog = compile(sources);
  if (!catalog) return {finding_of(catalog.error(), sources, file)};
  std::map<const policy::Policy*, std::vector<Finding>> by_policy;
  for (const policy::Policy& policy : (*catalog)->policies()) {
    if (!is_for_devices(policy.profile) || policy.origins.rules.empty()) continue;
    by_policy[&policy] =
        review_policy(policy, base == nullptr ? nullptr : base->find(policy.profile.name));
  }
  Findings findings;
  for (const auto& [policy, found] : by_policy) {
    for (const Finding& finding : found) {
      if (!is_of_use_elsewhere(finding, by_policy)) add(finding, *policy, file, findings);
    }
  }
  return findings;
}

Findings check_policy(policy::Sources sources, const policy::Catalog& base, Source file) {
  const std::string name = file.name;
  sources.policies.push_back(std::move(file));
  return check_sources(sources, &base, name);
}

// The named policies are meant to allow more, so their dangerous permissions are only notes.
Findings check_shipped(const policy::Sources& sources) {
  Findings findings = check_sources(sources, nullptr, "(the default policies)");
  const auto base = compile(sources);
  for (const Source& named : base ? drivers::named_policies() : std::vector<Source>()) {
    for (CheckFinding& finding : check_policy(sources, **base, named)) {
      if (finding.kind == &kDangerous) finding.severity = Severity::kNote;
      findings.push_back(std::move(finding));
    }
  }
  return findings;
}

Result<Findings> check_files(policy::Sources sources, std::span<const std::string> names) {
  std::vector<Source> policies;
  for (const std::string& name : names) {
    (name.ends_with(".profile.toml") ? sources.profiles : policies)
        .push_back(TRY(broker::read_policy_source(name)));
  }
  const auto base = compile(sources);
  if (!base) return Findings{finding_of(base.error(), sources, names[0])};
  Findings findings;
  for (Source& policy : policies) {
    for (CheckFinding& finding : check_policy(sources, **base, std::move(policy)))
      findings.push_back(std::move(finding));
  }
  return findings;
}

Result<Severity> read_threshold(const common::Arguments& arguments) {
  if (!arguments.has("--fail-on")) return Severity::kWarning;
  for (const Severity severity : {Severity::kNote, Severity::kWarning, Severity::kError}) {
    if (name_of(severity) == arguments.one("--fail-on")) return severity;
  }
  return fail("--fail-on: expected note, warning or error");
}

Result<int> check(const common::Arguments& arguments) {
  TRY(common::at_most_one_of(arguments, {"--json", "--sarif"}));
  if (arguments.has("--policy") && !arguments.has("FILE"))
    return fail("--policy names a policy to apply first; name the file to check as an argument");
  const Severity threshold = TRY(read_threshold(arguments));
  const policy::Sources sources = TRY(chosen_sources(arguments));
  Findings findings = arguments.has("FILE") ? TRY(check_files(sources, arguments.all("FILE")))
                                            : check_shipped(sources);
  std::ranges::stable_sort(findings, [](const CheckFinding& one, const CheckFinding& other) {
    return std::tie(other.severity, one.file, one.line) <
           std::tie(one.severity, other.file, other.line);
  });
  if (arguments.has("--sarif")) {
    common::print(findings_as_sarif(findings));
  } else {
    common::print(arguments.has("--json") ? findings_as_json(findings)
                                          : findings_as_text(findings));
  }
  return !findings.empty() && findings[0].severity >= threshold ? common::kFindings
                                                                : common::kNoFindings;
}

}  // namespace

common::Command check_command() {
  return {"check",
          "Find errors, rules that never match, and dangerous permissions",
          {{"FILE", "FILE",
            "Policies, each checked alone, and profiles (default: the shipped ones)", true},
           {"--policy", "FILE", "A policy to apply before each file (repeatable)", true},
           profiles_option(),
           {"--fail-on", "LEVEL",
            "The lowest severity that exits with 1: note, warning (the default) or error"},
           {"--sarif", "", "Print SARIF 2.1.0"},
           common::json_option()},
          &check,
          "Example:\n  devgate policy check lab.policy.toml"};
}

}  // namespace devgate::cli
