#include "tools/devgate/log/views.h"

#include <fmt/core.h>

#include <algorithm>

#include "policy/base/extent.h"
#include "policy/base/json.h"
#include "policy/base/text.h"

namespace devgate::cli::audit {
namespace {

// Rows are printed as they come, so no width can depend on later ones.
constexpr std::array<size_t, 7> kWidths{24, 12, 14, 7, 32, 22, 5};

std::string row_of(const std::array<std::string_view, kWidths.size()>& cells,
                   std::string_view last) {
  std::string row;
  size_t column = 0;
  for (size_t index = 0; index < cells.size(); ++index) {
    row += cells.at(index).empty() ? "-" : printable(cells.at(index));
    column += kWidths.at(index) + 2;
    row.resize(std::max(column, row.size() + 1), ' ');
  }
  row += printable(last);
  row.erase(row.find_last_not_of(' ') + 1);
  return row + '\n';
}

std::string_view verdict_of(const Record& record) {
  if (!record.event.empty()) return record.error_number == 0 ? "event" : "failed";
  if (!record.shadow) return record.verdict;
  return record.is_denial() ? "(deny)" : "(allow)";
}

std::string_view rule_of(const Record& record) { return record.event.empty() ? record.rule : ""; }

// Cuts a time to milliseconds.
std::string short_time(std::string_view time) {
  constexpr size_t kKept = std::string_view("2026-12-25T13:18:31.161").size();
  return time.size() > kKept && time.ends_with('Z') ? std::string(time.substr(0, kKept)) + 'Z'
                                                    : std::string(time);
}

}  // namespace

std::string headings() {
  return row_of({"TIME", "SANDBOX", "DEVICE", "VERDICT", "REQUEST", "RULE", "COUNT"}, "DETAIL");
}

std::string as_row(const Record& record) {
  std::string detail;
  const auto add = [&](std::string_view label, std::string_view text) {
    if (!text.empty()) detail.append(label).append(text).append(" ");
  };
  if (!record.event.empty() && record.uid) add("uid=", std::to_string(*record.uid));
  add("tenant=", record.tenant);
  add("container=", record.container);
  add("", record.error);
  if (record.status != 0) add("status=", fmt::format("{:#x}", record.status));
  add("", record.detail);
  return row_of({short_time(record.time), record.sandbox, record.device, verdict_of(record),
                 record.request, rule_of(record), std::to_string(record.count)},
                detail);
}

std::string as_json_line(const Record& record) {
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~'; };
  if (std::ranges::all_of(record.line, is_plain)) return std::string(record.line) + '\n';
  return json_line(Json::parse(record.line, nullptr, false));
}

void Summary::add(const Record& record) {
  constexpr size_t kMostRows = 10'000;
  constexpr size_t kLongestCell = 200;
  const std::array cells{verdict_of(record), rule_of(record), record.request, record.device};
  for (size_t index = 0; index < cells.size(); ++index)
    key_.at(index) = cells.at(index).substr(0, kLongestCell);
  if (sums_.size() >= kMostRows && !sums_.contains(key_))
    key_ = {record.is_denial() ? "deny" : "", "(others)"};
  Sum& sum = sums_[key_];
  if (sum.first.empty()) sum.first = record.time;
  sum.last = record.time;
  sum.count = checked_add(sum.count, record.count).value_or(~uint64_t{0});
}

std::string Summary::text() const {
  std::vector<const std::pair<const Key, Sum>*> sorted;
  sorted.reserve(sums_.size());
  for (const auto& entry : sums_) sorted.push_back(&entry);
  std::ranges::stable_sort(sorted, std::greater(), [](const auto* entry) {
    return std::pair(entry->first[0] == "deny", entry->second.count);
  });
  std::vector<Row> rows{{"VERDICT", "RULE", "REQUEST", "DEVICE", "COUNT", "FIRST", "LAST"}};
  for (const auto* entry : sorted) {
    const auto& [key, sum] = *entry;
    rows.push_back({key[0], key[1], key[2], key[3], std::to_string(sum.count),
                    short_time(sum.first), short_time(sum.last)});
  }
  return format_table(rows);
}

std::string Summary::json() const {
  Json rows = Json::array();
  for (const auto& [key, sum] : sums_) {
    rows.push_back({{"verdict", key[0]},
                    {"rule", key[1]},
                    {"request", key[2]},
                    {"device", key[3]},
                    {"count", sum.count},
                    {"first", sum.first},
                    {"last", sum.last}});
  }
  return json_document("summary", std::move(rows));
}

void Holders::add(const Record& record) {
  // A crash of the host leaves no release, so a later hand-over or grant also ends the lease.
  for (auto& [key, lease] : leases_) {
    const bool is_over = record.event == "hand-over" ||
                         (record.event == "grant" && record.seat && record.seat == lease.seat);
    const bool is_release = record.event == "release" && record.sandbox == key.first;
    if (record.device == key.second && (is_release || (is_over && lease.until.empty())))
      lease.until = record.time;
  }
  std::erase_if(leases_, [&](const auto& entry) {
    return !entry.second.until.empty() && entry.second.until < time_;
  });
  if (record.event == "grant" && record.time <= time_) {
    leases_[{std::string(record.sandbox), std::string(record.device)}] = {
        std::string(record.tenant),
        std::string(record.container),
        record.uid,
        record.seat,
        std::string(record.time),
        ""};
  }
}

std::string Holders::text() const {
  if (leases_.empty()) return fmt::format("The log names no holder at {}.\n", time_);
  std::vector<Row> rows{{"DEVICE", "SANDBOX", "TENANT", "UID", "CONTAINER", "FROM", "UNTIL"}};
  for (const auto& [key, lease] : leases_) {
    rows.push_back({key.second, key.first, lease.tenant,
                    lease.uid ? std::to_string(*lease.uid) : "", lease.container,
                    short_time(lease.from), short_time(lease.until)});
  }
  return format_table(rows);
}

std::string Holders::json() const {
  Json rows = Json::array();
  for (const auto& [key, lease] : leases_) {
    rows.push_back({{"device", key.second},
                    {"sandbox", key.first},
                    {"tenant", lease.tenant},
                    {"uid", lease.uid ? Json(*lease.uid) : Json()},
                    {"container", lease.container},
                    {"from", lease.from},
                    {"until", lease.until.empty() ? Json() : Json(lease.until)}});
  }
  return json_document("holders", std::move(rows));
}

}  // namespace devgate::cli::audit
