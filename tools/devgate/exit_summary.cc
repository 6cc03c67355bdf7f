#include "tools/devgate/exit_summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "policy/base/text.h"

namespace devgate::cli {
namespace {

// Quotes the text so that it can be pasted into a shell.
std::string word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("/._-:").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string quoted = "'";
  for (const char letter : text)
    quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::string_view name_of(const ipc::RuleCount& count) {
  return {count.rule.begin(), std::ranges::find(count.rule, '\0')};
}

std::string next_step(std::string_view rule, const ipc::SandboxRecord& sandbox,
                      const common::RunOptions& options) {
  std::string command = "devgate policy explain";
  if (::access(sandbox.audit_log.c_str(), R_OK) == 0) {
    command += fmt::format(" --record {} --rule {}", word(sandbox.audit_log), word(rule));
  } else if (!options.record.empty()) {
    command += " --trace " + word(options.record);
  } else {
    return "run the command again with --record FILE, then devgate policy explain --trace FILE";
  }
  if (!options.profiles.empty()) command += " --profiles " + word(options.profiles);
  for (const std::string& policy : options.policies)
    command += policy.empty() ? "" : " --policy " + word(policy);
  return command;
}

}  // namespace

std::string exit_summary(const ipc::Counters& counters, const ipc::SandboxRecord& sandbox,
                         const common::RunOptions& options) {
  constexpr size_t kMostRules = 3;
  std::string text;
  const auto say = [&](const std::string& line) { text += "devgate: " + printable(line) + "\n"; };
  if (counters.denials > counters.quiet_denials) {
    const uint64_t denials = counters.denials - counters.quiet_denials;
    say(fmt::format("refused {} of {} device requests; the audit log is {}", denials,
                    counters.calls, sandbox.audit_log));
    auto rules = counters.by_rule;
    for (size_t index = 0; index < rules.size(); ++index) {
      if (((counters.quiet_rules >> index) & 1U) != 0) rules.at(index).denials = 0;
    }
    std::ranges::stable_sort(rules, std::greater(), &ipc::RuleCount::denials);
    uint64_t others = denials;
    for (const ipc::RuleCount& count : std::span(rules).first(kMostRules)) {
      if (count.denials > 0) say(fmt::format("  {} by rule {}", count.denials, name_of(count)));
      others -= std::min(others, count.denials);
    }
    if (others > 0) say(fmt::format("  {} by other rules", others));
    say("next: " + next_step(name_of(rules[0]), sandbox, options));
  }
  if (counters.unrecorded > 0) {
    say(fmt::format("the audit records of {} requests could not be written to {}",
                    counters.unrecorded, sandbox.audit_log));
  }
  return text;
}

}  // namespace devgate::cli
