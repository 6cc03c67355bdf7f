// One line of an audit log. A worker wrote it, so nothing in it is trusted.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

namespace devgate::cli::audit {

struct Record {
  std::string_view line;
  std::string_view time;
  std::string_view sandbox;
  std::string_view device;
  std::string_view request;
  std::string_view verdict;
  std::string_view rule;
  std::string_view error;
  std::string_view detail;
  std::string_view reason;
  std::string_view policy;
  uint64_t error_number = 0;
  uint64_t count = 1;
  uint64_t unrecorded = 0;
  uint64_t status = 0;
  bool shadow = false;
  bool quiet = false;

  std::string_view event;  // empty for a request
  std::string_view tenant;
  std::string_view container;
  std::string_view shown_as;
  std::optional<uint64_t> uid;
  std::optional<uint64_t> seat;

  bool has_keys_of_event() const {
    return !event.empty() || !tenant.empty() || !container.empty() || !shown_as.empty() || uid;
  }
  bool is_denial() const { return verdict == "deny"; }
  bool is_finding() const {
    return (is_denial() && !quiet) || (!event.empty() && error_number != 0);
  }
};

class RecordParser {
 public:
  RecordParser();
  RecordParser(const RecordParser&) = delete;
  RecordParser& operator=(const RecordParser&) = delete;
  ~RecordParser();

  // Gives nothing for a damaged line, or one of another version. The record is valid while `line`
  // is, and until the next call.
  std::optional<Record> parse(std::string_view line);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace devgate::cli::audit
