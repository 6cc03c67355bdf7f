// This is the only file that includes simdjson.
#include "tools/devgate/log/record.h"

#include <simdjson.h>

#include <array>

namespace devgate::cli::audit {
namespace {

template <class T>
using Key = std::pair<std::string_view, T Record::*>;

constexpr auto kTexts = std::to_array<Key<std::string_view>>({
    {"time", &Record::time},
    {"sandbox", &Record::sandbox},
    {"device", &Record::device},
    {"request", &Record::request},
    {"verdict", &Record::verdict},
    {"rule", &Record::rule},
    {"policy", &Record::policy},
    {"error", &Record::error},
    {"detail", &Record::detail},
    {"reason", &Record::reason},
    {"event", &Record::event},
    {"tenant", &Record::tenant},
    {"container", &Record::container},
    {"shown_as", &Record::shown_as},
});

constexpr auto kNumbers = std::to_array<Key<uint64_t>>({
    {"errno", &Record::error_number},
    {"status", &Record::status},
    {"count", &Record::count},
    {"unrecorded", &Record::unrecorded},
});

template <class Keys, class T>
void store(const Keys& keys, std::string_view key, T value, Record& record) {
  for (const auto& [name, member] : keys) {
    if (name == key) record.*member = value;
  }
}

}  // namespace

struct RecordParser::State {
  simdjson::dom::parser parser;
};

RecordParser::RecordParser() : state_(std::make_unique<State>()) {}
RecordParser::~RecordParser() = default;

std::optional<Record> RecordParser::parse(std::string_view line) {
  simdjson::dom::object object;
  if (state_->parser.parse(line.data(), line.size()).get(object) != simdjson::SUCCESS)
    return std::nullopt;
  Record record{line};
  uint64_t version = 0;
  for (const auto [key, value] : object) {
    std::string_view text;
    uint64_t number = 0;
    if (value.get(text) == simdjson::SUCCESS) {
      store(kTexts, key, text, record);
    } else if (value.get(number) == simdjson::SUCCESS) {
      store(kNumbers, key, number, record);
      if (key == "version") version = number;
      if (key == "uid") record.uid = number;
      if (key == "seat") record.seat = number;
    } else if (key == "shadow") {
      record.shadow = true;
    } else if (key == "quiet") {
      record.quiet = true;
    }
  }
  if (version != 1 || record.time.empty() || record.rule.empty()) return std::nullopt;
  return record;
}

}  // namespace devgate::cli::audit
