// A policy file in the making.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "policy/document.h"
#include "policy/policy.h"

namespace devgate::review {

class Draft {
 public:
  using Table = std::map<std::string, std::string>;  // each value is in TOML

  // A new rule, or one that replaces the rule of that id.
  Table& add(const Policy& policy, std::string_view kind, std::string_view id,
             std::string_view reason);
  // A copy of a rule of the policy, to change.
  Table& edit(const Policy& policy, std::string_view id);
  void remove(const Policy& policy, std::string_view id);
  void set_quota(const Policy& policy, std::string_view key, uint64_t amount);
  // Forgets those that it sets no higher than this policy does.
  void keep_quotas_of(const Policy& policy);

  std::string text() const;
  Source source() const { return {"(the change)", text()}; }

 private:
  struct Section {
    std::set<std::string> removed;
    std::set<std::string> invented;  // these have no rule beneath them to remove
    std::map<std::string, uint64_t> quotas;
    std::map<std::pair<std::string, std::string>, Table> rules;  // by kind and id
  };

  std::map<std::string, Section> sections_;  // by profile
};

std::string toml_number(uint64_t number);
std::string toml_list(std::span<const std::string> items);
// Each as [START, LENGTH], counted from `origin`.
std::string toml_ranges(std::span<const Extent> ranges, uint64_t origin = 0);

// Of a `require` rule with so many fields.
void set_rows(Draft::Table& table, std::span<const Tuple> rows, size_t arity);

Extent pages_around(Extent range);
void add_all_but(Extent range, Extent hole, std::vector<Extent>& ranges);
// In order, with those that touch joined.
std::vector<Extent> merged(std::vector<Extent> ranges);

}  // namespace devgate::review
