// The audit log, in JSON Lines. A new record is written at once, and its repeats later as a count.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <thread>

#include "policy/base/rule.h"
#include "proxy/ipc/counters.h"
#include "proxy/os/fd.h"

namespace devgate::gate {

// What a record is about. The strings must stay valid until the log is next flushed.
struct Subject {
  std::string_view device;
  std::string_view request;
  std::string_view policy;  // the policy's digest
};

class AuditLog {
 public:
  AuditLog(os::UniqueFd file, std::string sandbox, ipc::Counters& counters);

  // Also writes denials to `file`, which is emptied when it is full. Call it before the first
  // record.
  void copy_denials_to(os::UniqueFd file) { denials_ = std::move(file); }
  // Marks the records as those of a policy that is not enforced. Call it before the first record.
  void mark_as_shadow() { shadow_ = true; }

  // Switches to a new file after a log rotation.
  void move_to(os::UniqueFd file);

  // Returns true for the first denial by a rule, unless that rule is quiet.
  bool denied(Subject subject, const Refusal& refusal);
  void allowed(Subject subject, const Rule& rule, const Refusal* failure);

  ipc::Counters& counters() const { return counters_; }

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
    uint32_t status = 0;
    bool quiet = false;
    auto operator<=>(const Record&) const = default;
  };

  void add(Record record);  // needs mutex_ held
  void write(const Record& record, uint64_t repeats);
  void copy_denial(const std::string& line);
  std::chrono::seconds folding_period() const;
  void flush_when_due(const std::stop_token& stop);

  os::UniqueFd file_;
  os::UniqueFd denials_;
  bool shadow_ = false;
  std::string sandbox_;
  ipc::Counters& counters_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<Record, uint64_t> repeats_;
  // The entry of the latest success, so that a run of the same call costs one comparison each.
  std::pair<const Record, uint64_t>* latest_ = nullptr;
  std::set<std::string, std::less<>> refusing_rules_;
  uint64_t lost_ = 0;  // requests whose records were not written, since the last one that was
  size_t written_ = 0;
  size_t copied_ = 0;
  std::jthread flusher_;
};

}  // namespace devgate::gate
