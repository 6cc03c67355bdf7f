// The ways in which `devgate log` shows records.
#pragma once

#include <array>
#include <map>
#include <string>

#include "tools/devgate/log/record.h"

namespace devgate::cli::audit {

std::string headings();
std::string as_row(const Record& record);
std::string as_json_line(const Record& record);

class Summary {
 public:
  void add(const Record& record);

  std::string text() const;
  std::string json() const;

 private:
  using Key = std::array<std::string, 4>;  // the verdict, rule, request and device
  struct Sum {
    uint64_t count = 0;
    std::string first;
    std::string last;
  };

  std::map<Key, Sum> sums_;
  Key key_;  // keeps its memory from record to record
};

// Finds who had a device at one moment. Give it all of that device's events.
class Holders {
 public:
  explicit Holders(std::string time) : time_(std::move(time)) {}

  void add(const Record& record);

  bool empty() const { return leases_.empty(); }
  std::string text() const;
  std::string json() const;

 private:
  struct Lease {
    std::string tenant;
    std::string container;
    std::optional<uint64_t> uid;
    std::optional<uint64_t> seat;
    std::string from;
    std::string until;  // empty if no end is on record
  };

  std::string time_;
  std::map<std::pair<std::string, std::string>, Lease> leases_;  // by sandbox and device
};

}  // namespace devgate::cli::audit
