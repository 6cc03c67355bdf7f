// The parts of a request that a policy's tables check.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "policy/rules/policy.h"

namespace devgate::review {

struct Attempt {
  enum class Kind : uint8_t { kOther, kIoctl, kTransfer, kMap };

  Kind kind = Kind::kOther;
  size_t ioctl = 0;
  std::vector<std::byte> argument;  // Ioctl::checked_size bytes
  size_t descriptor = 0;
  Extent offsets;
  Access access;
};

// The attempt's kind must not be kOther.
Checked<Rule> decide_by_tables(const policy::Policy& policy, const Attempt& attempt);

// Returns the values of the fields that `check` tests in an ioctl's argument.
policy::Tuple values_of(const policy::FieldCheck& check, const Attempt& attempt);

// Whether another policy could have decided otherwise.
bool depends_on_policy(std::string_view rule);
// Whether refusals by this rule come from `decide_by_tables`.
bool is_of_tables(const policy::Policy& policy, std::string_view rule);

// The words of the form NAME=VALUE in a refusal's detail.
class RefusalDetails {
 public:
  explicit RefusalDetails(std::string_view detail);

  std::string text(const std::string& name) const;  // empty if it is absent
  std::optional<uint64_t> number(const std::string& name) const;

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace devgate::review
