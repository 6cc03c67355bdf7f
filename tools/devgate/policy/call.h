// A request that a user has typed, or that an audit record describes.
#pragma once

#include <set>
#include <span>
#include <string>

#include "policy/review/attempt.h"
#include "policy/rules/catalog.h"

namespace devgate::cli {

// A verdict that owns its texts.
struct Decision {
  static Decision of(const Checked<Rule>& verdict);

  Refusal refusal() const { return {{rule, reason, error}, detail}; }

  bool allowed = false;
  std::string rule;
  std::string reason;
  int error = 0;
  std::string detail;
  uint32_t status = 0;  // the caller gets this in place of the errno
};

struct Call {
  std::string name;
  review::Attempt attempt;
  std::set<std::string> assumed;  // the fields that were not given, and have values that pass
};

// `words` is an ioctl's name or number, or read, write or mmap, and then NAME=VALUE pairs.
Result<Call> parse_call(const policy::Policy& policy, std::span<const std::string> words);

// Rebuilds as much of the call as the audit record tells.
Call call_of_record(const policy::Policy& policy, const std::string& request,
                    const Refusal& refusal);

// Submits the attempt to a gate with one device, as the first request after the open.
Result<Decision> submit_to_gate(const policy::Catalog& catalog, const policy::Profile& profile,
                                const review::Attempt& attempt);

}  // namespace devgate::cli
