// What a broker and devgate-compile send each other: a flat run of numbers and texts. Root reads
// the answers, so the format has no nesting.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "policy/base/result.h"
#include "policy/rules/canonical_policy.h"

namespace devgate::compiler {

class Writer {
 public:
  Writer& number(uint64_t value);
  Writer& text(std::string_view value);
  Writer& texts(const std::vector<std::string>& values);
  Writer& canonical_policy(const policy::CanonicalPolicy& parts);

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

// The bytes must outlive the reader.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  Result<uint64_t> number();
  Result<std::string> text();
  Result<std::vector<std::string>> texts();
  Result<policy::CanonicalPolicy> canonical_policy();

 private:
  Result<std::string_view> take(uint64_t length);

  std::string_view rest_;
};

}  // namespace devgate::compiler
