// The findings of `devgate policy check`, and their output formats.
#pragma once

#include <set>
#include <span>
#include <string>

#include "policy/review/findings.h"

namespace devgate::cli {

struct CheckFinding {
  const review::FindingKind* kind = nullptr;
  review::Severity severity = review::Severity::kError;
  std::string file;
  uint32_t line = 1;
  uint32_t column = 1;
  std::string message;
  std::string suggestion;
  std::set<std::string> profiles;
};

std::string_view name_of(review::Severity severity);

std::string findings_as_text(std::span<const CheckFinding> findings);
std::string findings_as_json(std::span<const CheckFinding> findings);
std::string findings_as_sarif(std::span<const CheckFinding> findings);

}  // namespace devgate::cli
