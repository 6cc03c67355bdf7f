#include <fmt/core.h>

#include "policy/review/report.h"
#include "policy/review/words.h"

namespace devgate::review {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>devgate policy</title>
<style>
:root { color-scheme: light dark }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin: 2rem 0 0 } h3 { margin: 1rem 0 .3rem; font-size: 1rem } small { font-weight: normal }
.table { overflow-x: auto } table { border-collapse: collapse; width: 100%; font-size: 13.5px }
th { text-align: left; font-size: 11.5px; opacity: .7 }
th, td { padding: .2rem .8rem .2rem 0; border-bottom: 1px solid #8884; vertical-align: top }
td:first-child { font-family: ui-monospace, monospace; white-space: nowrap }
svg { display: block; width: 100%; height: 2.2rem; background: #8883; shape-rendering: crispEdges }
.axis { display: flex; justify-content: space-between; font: 12px ui-monospace, monospace }
.key i { display: inline-block; width: .9em; height: .9em; margin: 0 .3em -.1em 0; background: #8883 }
.key span { margin-right: 1.2em; white-space: nowrap }
.direct-read-write { fill: #d55e00; background: #d55e00 !important }
.direct-read { fill: #e6b800; background: #e6b800 !important }
.checked-read-write { fill: #0072b2; background: #0072b2 !important }
.checked-read { fill: #7cc4ee; background: #7cc4ee !important }
.deny-none { fill: #555; background: #555 !important }
</style></head><body>
)";

constexpr std::string_view kKey = R"(<h2>Maps</h2><p class="key">
<span><i class="direct-read-write"></i>direct, read-write</span>
<span><i class="direct-read"></i>direct, read</span>
<span><i class="checked-read-write"></i>checked, read-write</span>
<span><i class="checked-read"></i>checked, read</span>
<span><i class="deny-none"></i>denied by a rule</span> <span><i></i>closed</span></p>
<p>A window too small to see is drawn wider than it is. Point at one for its rule and offsets.</p>
)";

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

std::string table_of(const Section& section) {
  std::string html = fmt::format(R"(<h2>{}</h2><div class="table"><table>)", section.title);
  for (const Row& row : section.rows) {
    const std::string_view tag = &row == section.rows.data() ? "th" : "td";
    html += "<tr>";
    for (const std::string& cell : row) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string map_of(const policy::Policy& policy, size_t index) {
  constexpr double kWidth = 1000;
  constexpr double kNarrowest = 0.4;
  const policy::Region& region = policy.profile.regions[index];
  const uint64_t size = region.offsets.length();
  const double scale = kWidth / static_cast<double>(size);
  const std::vector<policy::Window> windows = windows_of(policy, index);
  // With many windows the minimum width shrinks, or they would fill the whole region.
  const double narrowest =
      windows.size() < 100 ? 2 : std::min(kNarrowest, 100.0 / static_cast<double>(windows.size()));
  std::string html = fmt::format(
      R"(<h3>{0} <small>{1}</small></h3><svg role="img" aria-label="The windows of {0}" )"
      R"(viewBox="0 0 {2} 1" preserveAspectRatio="none">)",
      escaped(region.name), format_bytes(size), kWidth);
  for (const policy::Window& window : windows) {
    const uint64_t start = window.offsets.start - region.offsets.start;
    const double width = std::max(narrowest, static_cast<double>(window.offsets.length()) * scale);
    html += fmt::format(
        R"(<rect class="{}-{}" x="{:.3f}" width="{:.3f}" height="1"><title>{}: {:#x} to {:#x})"
        "</title></rect>\n",
        name_of(window.mode), name_of(window.access),
        std::min(static_cast<double>(start) * scale, kWidth - width), width,
        escaped(window.rule.id), start, start + window.offsets.length());
  }
  return html + fmt::format(R"(</svg><div class="axis"><span>0</span><span>{:#x}</span>)"
                            "<span>{:#x}</span></div>\n",
                            size / 2, size);
}

}  // namespace

std::string PolicyReporter::html() const {
  std::string html(kHead);
  for (const policy::Policy* policy : policies_) {
    const PolicyReport report = build_report(*policy);
    html += fmt::format("<h1>{}</h1><p>{}<br>{}</p>\n", escaped(policy->profile.name),
                        escaped(policy->profile.summary), report.headline);
    if (!policy->profile.regions.empty()) html += kKey;
    for (size_t index = 0; index < policy->profile.regions.size(); ++index)
      html += map_of(*policy, index);
    for (const Section& section : report.sections) html += table_of(section);
  }
  return html + fmt::format("<p>Policy digest: {}</p></body></html>\n", escaped(digest_));
}

}  // namespace devgate::review
