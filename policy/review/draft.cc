#include "policy/review/draft.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

namespace devgate::review {
namespace {

std::string toml_quota(std::string_view key, uint64_t amount) {
  std::string_view unit;
  for (const std::string_view larger : {"KiB", "MiB", "GiB", "TiB"}) {
    if (!key.ends_with("_bytes") || amount == 0 || amount % 1024 != 0) break;
    amount /= 1024;
    unit = larger;
  }
  return unit.empty() ? std::to_string(amount) : fmt::format("\"{} {}\"", amount, unit);
}

std::string section_name(const std::string& profile) {
  return profile.find('.') == std::string::npos ? profile : toml_text(profile);
}

// A rule copied from a file may hold any Unicode character, but only within quotes.
std::string with_unicode_escaped(std::string_view text) {
  constexpr unsigned kBitsOfLaterByte = 6;
  std::string escaped;
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text.front());
    const auto ones = static_cast<size_t>(std::countl_one(first));
    const std::string_view bytes = text.substr(0, std::max<size_t>(ones, 1));
    uint32_t point = first & (0x7fU >> ones);
    for (const unsigned char later : bytes.substr(1))
      point = point << kBitsOfLaterByte | (later & 0x3fU);
    escaped += ones == 0 ? std::string(bytes) : fmt::format("\\U{:08x}", point);
    text.remove_prefix(bytes.size());
  }
  return escaped;
}

}  // namespace

Draft::Table& Draft::add(const policy::Policy& policy, std::string_view kind, std::string_view id,
                         std::string_view reason) {
  Section& section = sections_[policy.profile.name];
  if (!policy.origins.rules.contains(id)) section.invented.emplace(id);
  return section.rules[{std::string(kind), std::string(id)}] = {{"reason", toml_text(reason)}};
}

Draft::Table& Draft::edit(const policy::Policy& policy, std::string_view id) {
  const policy::Declared& declared = policy.origins.rules.at(id);
  Table& table = add(policy, declared.kind, id, "");
  for (const Value& value : declared.table->entries().value_or(std::span<const Value>()))
    table[value.key()] = value.as_toml();
  return table;
}

void Draft::remove(const policy::Policy& policy, std::string_view id) {
  Section& section = sections_[policy.profile.name];
  std::erase_if(section.rules, [&](const auto& rule) { return rule.first.second == id; });
  if (!section.invented.contains(std::string(id))) section.removed.emplace(id);
}

void Draft::set_quota(const policy::Policy& policy, std::string_view key, policy::Limit limit) {
  sections_[policy.profile.name].quotas[std::string(key)] = limit;
}

void Draft::keep_quotas_of(const policy::Policy& policy) {
  std::erase_if(sections_[policy.profile.name].quotas, [&](const auto& quota) {
    return !quota.second.can_exceed(policy.quota.limit(quota.first));
  });
}

std::string Draft::text() const {
  std::string text = "version = 1\n";
  for (const auto& [profile, section] : sections_) {
    const std::string name = section_name(profile);
    std::vector<std::string> removed;
    removed.reserve(section.removed.size());
    for (const std::string& id : section.removed) removed.push_back(toml_text(id));
    if (!removed.empty()) text += fmt::format("\n[{}]\nremove = {}\n", name, toml_list(removed));
    if (!section.quotas.empty()) text += fmt::format("\n[{}.quota]\n", name);
    for (const auto& [key, limit] : section.quotas) {
      const std::string amount = toml_quota(key, limit.amount);
      text += fmt::format("{} = {}\n", key,
                          limit.per_device ? "{ per_device = " + amount + " }" : amount);
    }
    for (const auto& [rule, table] : section.rules) {
      text += fmt::format("\n[{}.{}.{}]\nreason = {}\n", name, rule.first, rule.second,
                          table.at("reason"));
      for (const auto& [key, value] : table) {
        if (key != "reason") text += fmt::format("{} = {}\n", key, value);
      }
    }
  }
  return with_unicode_escaped(text);
}

std::string toml_number(uint64_t number) {
  constexpr uint64_t kFirstInHex = 256;
  if (number > std::numeric_limits<int64_t>::max()) return fmt::format("\"{:#x}\"", number);
  return number < kFirstInHex ? std::to_string(number) : fmt::format("{:#x}", number);
}

std::string toml_list(std::span<const std::string> items) {
  constexpr size_t kWidth = 88;
  std::string one_line = fmt::format("[{}]", fmt::join(items, ", "));
  if (one_line.size() <= kWidth) return one_line;
  std::string text = "[";
  size_t column = kWidth;
  for (const std::string& item : items) {
    if (column + item.size() > kWidth) {
      text += "\n ";
      column = 0;
    }
    text += " " + item + ",";
    column += item.size() + 2;
  }
  return text + "\n]";
}

std::string toml_ranges(std::span<const Extent> ranges, uint64_t origin) {
  std::vector<std::string> items;
  for (const Extent range : ranges) {
    items.push_back(
        fmt::format("[{}, {}]", toml_number(range.start - origin), toml_number(range.length())));
  }
  return toml_list(items);
}

void set_rows(Draft::Table& table, std::span<const policy::Tuple> rows, size_t arity) {
  const bool as_tuples = !table.contains("values");
  std::vector<std::string> items;
  for (const policy::Tuple& row : rows) {
    std::vector<std::string> numbers;
    for (const uint64_t number : std::span(row).first(arity))
      numbers.push_back(toml_number(number));
    items.push_back(as_tuples ? toml_list(numbers) : numbers[0]);
  }
  table[as_tuples ? "tuples" : "values"] = toml_list(items);
}

Extent pages_around(Extent range) {
  return {page_floor(range.start), page_ceiling(range.end).value_or(range.end)};
}

void add_all_but(Extent range, Extent hole, std::vector<Extent>& ranges) {
  ranges.push_back({range.start, std::min(range.end, hole.start)});
  ranges.push_back({std::max(range.start, hole.end), range.end});
}

std::vector<Extent> merged(std::vector<Extent> ranges) {
  std::ranges::sort(ranges, {}, &Extent::start);
  std::vector<Extent> joined;
  for (const Extent range : ranges) {
    if (range.empty()) continue;
    if (!joined.empty() && range.start <= joined.back().end) {
      joined.back().end = std::max(joined.back().end, range.end);
    } else {
      joined.push_back(range);
    }
  }
  return joined;
}

}  // namespace devgate::review
