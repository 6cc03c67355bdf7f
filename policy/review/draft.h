// Builds a policy file, change by change.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "policy/base/document.h"
#include "policy/rules/policy.h"

namespace devgate::review {

class Draft {
 public:
  using Table = std::map<std::string, std::string>;  // each value is in TOML

  // Adds a rule, or replaces the rule that has this id.
  Table& add(const policy::Policy& policy, std::string_view kind, std::string_view id,
             std::string_view reason);
  // Copies one of the policy's rules into the draft, so that it can be changed.
  Table& edit(const policy::Policy& policy, std::string_view id);
  void remove(const policy::Policy& policy, std::string_view id);
  void set_quota(const policy::Policy& policy, std::string_view key, policy::Limit limit);
  // Drops each quota that the draft sets no higher than `policy` does.
  void keep_quotas_of(const policy::Policy& policy);

  std::string text() const;
  Source source() const { return {"(the change)", text()}; }

 private:
  struct Section {
    std::set<std::string> removed;
    std::set<std::string> invented;  // rules that exist only in the draft, and need no `remove`
    std::map<std::string, policy::Limit> quotas;
    std::map<std::pair<std::string, std::string>, Table> rules;  // by kind and id
  };

  std::map<std::string, Section> sections_;  // by profile
};

std::string toml_number(uint64_t number);
std::string toml_list(std::span<const std::string> items);
// Formats each range as [START, LENGTH], counted from `origin`.
std::string toml_ranges(std::span<const Extent> ranges, uint64_t origin = 0);

// Sets the rows of a `require` rule that has `arity` fields.
void set_rows(Draft::Table& table, std::span<const policy::Tuple> rows, size_t arity);

Extent pages_around(Extent range);
void add_all_but(Extent range, Extent hole, std::vector<Extent>& ranges);
// Sorts the ranges, and joins those that touch.
std::vector<Extent> merged(std::vector<Extent> ranges);

}  // namespace devgate::review
