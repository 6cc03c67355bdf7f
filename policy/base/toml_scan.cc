#include "policy/base/toml_scan.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace devgate {
namespace {

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '-';
}

// Returns the length of the comment, string, word or punctuation mark that `text` starts with.
size_t token_length(std::string_view text) {
  const char first = text.front();
  if (first == '#') return std::min(text.find('\n'), text.size());
  if (is_in_word(first)) {
    return static_cast<size_t>(std::ranges::find_if_not(text, is_in_word) - text.begin());
  }
  if (first != '"' && first != '\'') return 1;
  const std::string quotes(text.starts_with(std::string(3, first)) ? 3 : 1, first);
  for (size_t at = quotes.size(); at < text.size();
       at += first == '"' && text[at] == '\\' ? 2 : 1) {
    if (!text.substr(at).starts_with(quotes)) continue;
    // A multi-line string may have extra quotes just before its closing delimiter.
    return quotes.size() == 1 ? at + 1 : std::min(text.find_first_not_of(first, at), text.size());
  }
  return text.size();
}

// Detects a size without quotes, for which the parser would only report an unexpected letter.
bool is_bare_size(std::string_view word) {
  word.remove_prefix(std::min(word.find_first_not_of("0123456789"), word.size()));
  return word == "KiB" || word == "MiB" || word == "GiB" || word == "TiB";
}

struct Counts {
  int brackets = 0;
  int dots = 0;
  size_t values = 0;

  void add(char sign) {
    if (sign == '[' || sign == '{') ++brackets;
    if (sign == ']' || sign == '}') brackets = std::max(brackets - 1, 0);
    if (sign == '=' || sign == ',' || sign == '\n') dots = 0;
    if (sign == '.') ++dots;
    if (sign == '=' || sign == ',' || sign == '[') ++values;
  }
};

tl::unexpected<Error> fault_at(const Source& source, size_t position, std::string_view cause) {
  const std::string_view before = std::string_view(source.text).substr(0, position);
  return fail(fmt::format("{}:{}:{}: {}", source.name, std::ranges::count(before, '\n') + 1,
                          position - (before.rfind('\n') + 1) + 1, cause));
}

}  // namespace

Result<std::string> scan_toml(const Source& source) {
  if (source.text.starts_with("\xFF\xFE") || source.text.starts_with("\xFE\xFF")) {
    return fault_at(source, 0, "the file is in UTF-16; save it as UTF-8");
  }
  std::string text = source.text;
  Counts counts;
  for (size_t at = 0, length = 0; at < text.size(); at += length) {
    length = token_length(std::string_view(text).substr(at));
    const char first = text[at];
    if (first == '0' && length > 2 && text[at + 1] == 'X') text[at + 1] = 'x';
    if (is_bare_size(std::string_view(text).substr(at, length))) {
      return fault_at(source, at, R"(a size goes in quotes, as in "512 MiB")");
    }
    counts.add(first);
    if (std::max(counts.brackets, counts.dots) > kMaxNesting) {
      return fault_at(source, at, fmt::format("nested too deeply; the limit is {}", kMaxNesting));
    }
    if (counts.values > kMaxValues) {
      return fault_at(source, at, fmt::format("the file holds more than {} values", kMaxValues));
    }
  }
  return text;
}

}  // namespace devgate
