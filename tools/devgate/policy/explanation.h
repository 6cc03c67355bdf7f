// What `explain` has found out, and how it says so.
#pragma once

#include <optional>
#include <string>

#include "tools/devgate/policy/call.h"

namespace devgate::cli {

struct Explanation {
  const policy::Policy* policy = nullptr;  // null for a request that names no device
  Call call;
  Decision decision;
  std::vector<std::string> notes;

  std::string change;                       // a policy file; empty if none can help
  std::vector<Decision> overridden;         // the refusals that it lifts
  std::vector<std::string> defeated_rules;  // the other rules that the change defeats
  bool is_tried = false;                    // the request was judged again with the change
  std::optional<Decision> remaining;        // what refuses it even then
  bool had_other_policy = false;            // a record's sandbox did
  bool is_from_record = false;  // so its assumed fields are not those of the real request

  std::string dangers() const;
  std::string text() const;
  std::string json() const;
};

}  // namespace devgate::cli
