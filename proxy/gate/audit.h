// The audit log: JSON Lines. The first of a kind is written at once, and its repeats as one count.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "policy/rule.h"
#include "proxy/gate/counters.h"
#include "proxy/os/fd.h"

namespace devgate {

// All must last until the log is next flushed.
struct Subject {
  std::string_view device;
  std::string_view request;
  std::string_view policy;  // its digest
};

class AuditLog {
 public:
  AuditLog(UniqueFd file, std::string sandbox, Counters& counters);

  void denied(Subject subject, const Refusal& refusal);
  void allowed(Subject subject, const Rule& rule, const Refusal* failure);

  Counters& counters() const { return counters_; }

  // Writes the counts that are still held back.
  void flush();

 private:
  struct Record {
    bool allowed = false;
    std::string_view device;
    std::string_view request;
    std::string_view rule;
    std::string_view reason;
    int error = 0;
    std::string detail;
    std::string_view policy;
    auto operator<=>(const Record&) const = default;
  };

  void add(Record record);  // under the lock
  void write(const Record& record, uint64_t repeats);
  void flush_when_due(const std::stop_token& stop);

  UniqueFd file_;
  std::string sandbox_;
  Counters& counters_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<Record, uint64_t> repeats_;
  // The entry of the latest success, so that a run of the same call costs one comparison each.
  std::pair<const Record, uint64_t>* latest_ = nullptr;
  bool torn_ = false;
  size_t written_ = 0;
  std::jthread flusher_;
};

}  // namespace devgate
