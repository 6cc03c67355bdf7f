#include "tools/devgate/policy/check_report.h"

#include <fmt/format.h>

#include <cctype>

#include "policy/base/json.h"
#include "policy/base/text.h"

namespace devgate::cli {
namespace {

using review::Severity;

std::string whole_message(const CheckFinding& finding) {
  std::string text =
      finding.profiles.empty() ? "" : fmt::format("{}: ", fmt::join(finding.profiles, ", "));
  return text + finding.message + (finding.suggestion.empty() ? "" : "; " + finding.suggestion);
}

std::string uri_of(std::string_view path) {
  std::string uri = path.starts_with('/') ? "file://" : "";
  for (const unsigned char letter : path) {
    const bool is_plain =
        std::isalnum(letter) != 0 ||
        std::string_view("/-._~").find(static_cast<char>(letter)) != std::string_view::npos;
    uri += is_plain ? std::string(1, static_cast<char>(letter)) : fmt::format("%{:02X}", letter);
  }
  return uri;
}

}  // namespace

std::string_view name_of(Severity severity) {
  if (severity == Severity::kError) return "error";
  return severity == Severity::kWarning ? "warning" : "note";
}

// The format is a compiler's, so that editors can jump to each finding.
std::string findings_as_text(std::span<const CheckFinding> findings) {
  std::string text;
  for (const CheckFinding& finding : findings) {
    text += printable(fmt::format("{}:{}:{}: {}: {} [{}]", finding.file, finding.line,
                                  finding.column, name_of(finding.severity), whole_message(finding),
                                  finding.kind->id)) +
            "\n";
  }
  const auto counted = [&](Severity severity) {
    const auto count = std::ranges::count(findings, severity, &CheckFinding::severity);
    return fmt::format("{} {}{}", count, name_of(severity), count == 1 ? "" : "s");
  };
  return text + fmt::format("{}, {}, {}\n", counted(Severity::kError), counted(Severity::kWarning),
                            counted(Severity::kNote));
}

std::string findings_as_json(std::span<const CheckFinding> findings) {
  Json all = Json::array();
  for (const CheckFinding& finding : findings) {
    all.push_back({{"kind", finding.kind->id},
                   {"severity", name_of(finding.severity)},
                   {"file", finding.file},
                   {"line", finding.line},
                   {"column", finding.column},
                   {"profiles", finding.profiles},
                   {"message", finding.message},
                   {"suggestion", finding.suggestion}});
  }
  return json_document("findings", std::move(all));
}

std::string findings_as_sarif(std::span<const CheckFinding> findings) {
  using namespace review;
  Json run;
  Json& tool = run["tool"]["driver"];
  tool["name"] = "devgate";
  for (const FindingKind* kind : {&kInvalid, &kUndoes, &kPastMmap, &kDangerous, &kNeverMatches,
                                  &kMissingQuota, &kUncleared}) {
    Json& rule = tool["rules"].emplace_back();
    rule["id"] = kind->id;
    rule["shortDescription"]["text"] = kind->summary;
    rule["defaultConfiguration"]["level"] = name_of(kind->severity);
  }
  run["columnKind"] = "unicodeCodePoints";
  Json& results = run["results"] = Json::array();
  for (const CheckFinding& finding : findings) {
    Json& result = results.emplace_back();
    result["ruleId"] = finding.kind->id;
    result["level"] = name_of(finding.severity);
    result["message"]["text"] = whole_message(finding);
    Json& location = result["locations"][0]["physicalLocation"];
    location["artifactLocation"]["uri"] = uri_of(finding.file);
    location["region"] = {{"startLine", finding.line}, {"startColumn", finding.column}};
  }
  return json_line({{"version", "2.1.0"}, {"runs", Json::array({std::move(run)})}});
}

}  // namespace devgate::cli
