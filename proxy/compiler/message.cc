#include "proxy/compiler/message.h"

#include <array>
#include <bit>
#include <cstring>

namespace devgate::compiler {

Writer& Writer::number(uint64_t value) {
  bytes_.append(std::bit_cast<std::array<char, sizeof(value)>>(value).data(), sizeof(value));
  return *this;
}

Writer& Writer::text(std::string_view value) {
  number(value.size());
  bytes_ += value;
  return *this;
}

Writer& Writer::texts(const std::vector<std::string>& values) {
  number(values.size());
  for (const std::string& value : values) text(value);
  return *this;
}

Writer& Writer::canonical_policy(const policy::CanonicalPolicy& parts) {
  number(parts.size());
  for (const auto& [name, part] : parts) text(name).text(part);
  return *this;
}

Result<std::string_view> Reader::take(uint64_t length) {
  if (length > rest_.size()) return fail("a message of the policy compiler is cut short");
  const std::string_view taken = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return taken;
}

Result<uint64_t> Reader::number() {
  uint64_t value = 0;
  const std::string_view bytes = TRY(take(sizeof(value)));
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

Result<std::string> Reader::text() { return std::string(TRY(take(TRY(number())))); }

Result<std::vector<std::string>> Reader::texts() {
  std::vector<std::string> values;
  for (uint64_t left = TRY(number()); left > 0; --left) values.push_back(TRY(text()));
  return values;
}

Result<policy::CanonicalPolicy> Reader::canonical_policy() {
  policy::CanonicalPolicy parts;
  for (uint64_t left = TRY(number()); left > 0; --left) {
    const std::string name = TRY(text());
    parts[name] = TRY(text());
  }
  return parts;
}

}  // namespace devgate::compiler
