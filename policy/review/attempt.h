// A request, as much of it as a policy's tables look at.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "policy/policy.h"

namespace devgate::review {

struct Attempt {
  enum class Kind : uint8_t { kOther, kIoctl, kTransfer, kMap };

  Kind kind = Kind::kOther;
  size_t ioctl = 0;
  std::vector<std::byte> argument;  // of Ioctl::checked_size
  size_t descriptor = 0;
  Extent offsets;
  Access access;
};

// For any but kOther.
Checked<Rule> decide_by_tables(const Policy& policy, const Attempt& attempt);

// Of an ioctl's argument, those that a check looks at.
Tuple values_of(const FieldCheck& check, const Attempt& attempt);

// Whether another policy could have decided otherwise.
bool depends_on_policy(std::string_view rule);
// Whether `decide_by_tables` is what refuses by this rule.
bool is_of_tables(const Policy& policy, std::string_view rule);

// The words of the form NAME=VALUE in a refusal's detail.
class Details {
 public:
  explicit Details(std::string_view detail);

  std::string text(const std::string& name) const;  // empty if it is absent
  std::optional<uint64_t> number(const std::string& name) const;

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace devgate::review
