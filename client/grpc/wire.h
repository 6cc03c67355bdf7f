// The part of protobuf's wire format that gate.proto uses. The module links no protobuf library, so
// it cannot clash with the host program's version or with the types that it has registered.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace devgate::library::wire {

inline constexpr uint64_t kVarint = 0;
inline constexpr uint64_t kFixed64 = 1;
inline constexpr uint64_t kDelimited = 2;
inline constexpr uint64_t kFixed32 = 5;

// A Writer also writes zeros and empty strings, which a oneof needs.
class Writer {
 public:
  template <class Number>
  Writer& number(uint64_t field, Number value) {
    varint(field << 3 | kVarint);
    varint(static_cast<uint64_t>(value));
    return *this;
  }

  // Writes a field's tag and length. The caller supplies the field's bytes afterwards.
  Writer& head(uint64_t field, size_t size) {
    varint(field << 3 | kDelimited);
    varint(size);
    return *this;
  }

  Writer& bytes(uint64_t field, const void* data, size_t size) {
    head(field, size);
    text_.append(std::string_view(static_cast<const char*>(data), size));
    return *this;
  }

  Writer& bytes(uint64_t field, const std::string& text) {
    return bytes(field, text.data(), text.size());
  }

  const std::string& text() const { return text_; }

 private:
  void varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) text_.push_back(static_cast<char>(value | 0x80));
    text_.push_back(static_cast<char>(value));
  }

  std::string text_;
};

// A view of one message. An absent field reads as zero or empty.
class Reader {
 public:
  explicit Reader(std::string_view rest = {}) {
    while (valid_ && !rest.empty()) {
      const uint64_t tag = varint(rest);
      Field field{tag >> 3};
      switch (tag & 7) {
        case kVarint:
          field.number = varint(rest);
          break;
        case kDelimited:
          field.bytes = take(rest, varint(rest));
          break;
        case kFixed64:
          take(rest, 8);
          break;
        case kFixed32:
          take(rest, 4);
          break;
        default:
          valid_ = false;
      }
      fields_.push_back(field);
    }
  }

  bool valid() const { return valid_; }

  template <class Number = uint64_t>
  Number number(uint64_t field) const {
    return static_cast<Number>(last(field).number);
  }

  std::string_view bytes(uint64_t field) const { return last(field).bytes; }
  std::string string(uint64_t field) const { return std::string(bytes(field)); }

  std::vector<std::string_view> repeated(uint64_t field) const {
    std::vector<std::string_view> found;
    for (const Field& each : fields_) {
      if (each.id == field) found.push_back(each.bytes);
    }
    return found;
  }

 private:
  struct Field {
    uint64_t id = 0;
    uint64_t number = 0;
    std::string_view bytes;
  };

  Field last(uint64_t field) const {
    Field found;
    for (const Field& each : fields_) {
      if (each.id == field) found = each;
    }
    return found;
  }

  std::string_view take(std::string_view& rest, uint64_t size) {
    if (size > rest.size()) valid_ = false;
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(taken.size());
    return taken;
  }

  uint64_t varint(std::string_view& rest) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
      const uint64_t byte = static_cast<uint8_t>(take(rest, 1).front());
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    valid_ = false;
    return 0;
  }

  std::vector<Field> fields_;
  bool valid_ = true;
};

}  // namespace devgate::library::wire
