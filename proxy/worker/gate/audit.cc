#include "proxy/worker/gate/audit.h"

#include <atomic>
#include <chrono>
#include <cstring>

#include "policy/base/json.h"
#include "proxy/os/files.h"
#include "proxy/os/timestamp.h"
#include "proxy/worker/gate/update_counters.h"

namespace devgate::gate {
namespace {

constexpr std::chrono::seconds kFoldingPeriod{10};
// Past this many different records in a period, those that differ only in detail are folded too.
constexpr size_t kMaxDistinctRecords = 512;
// Once a log has this many bytes, records that differ only in detail are always folded.
constexpr size_t kDetailedBytes = size_t{16} << 20;
// Each further step of this size doubles the period, so a flooded log almost stops growing.
constexpr size_t kBytesForEachDoubling = size_t{1} << 20;
constexpr size_t kMaxDoublings = 20;
constexpr size_t kMaxCopiedBytes = size_t{1} << 20;

// Every writer holds the log's lock, but other processes read at any time.
void count(uint64_t& counter, uint64_t amount = 1) {
  const std::atomic_ref shared(counter);
  shared.store(shared.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

AuditLog::AuditLog(os::UniqueFd file, std::string sandbox, ipc::Counters& counters)
    : file_(std::move(file)),
      sandbox_(std::move(sandbox)),
      counters_(counters),
      flusher_([this](const std::stop_token& stop) { flush_when_due(stop); }) {}

void AuditLog::move_to(os::UniqueFd file) {
  flush();
  const std::scoped_lock lock(mutex_);
  file_ = std::move(file);
  written_ = 0;
}

bool AuditLog::denied(Subject subject, const Refusal& refusal) {
  const std::scoped_lock lock(mutex_);
  count(counters_.calls);
  count(counters_.denials);
  const Rule& rule = refusal.rule;
  if (rule.quiet) count(counters_.quiet_denials);
  count(denials_by(rule, counters_));
  add({false, subject.device, subject.request, rule.id, rule.reason,
       rule.status == 0 ? rule.error : 0, refusal.detail, subject.policy, rule.status, rule.quiet});
  return !rule.quiet && !refusing_rules_.contains(rule.id) &&
         refusing_rules_.emplace(rule.id).second;
}

void AuditLog::allowed(Subject subject, const Rule& rule, const Refusal* failure) {
  const std::scoped_lock lock(mutex_);
  count(counters_.calls);
  if (failure == nullptr && latest_ != nullptr &&
      latest_->first.device.data() == subject.device.data() &&
      latest_->first.request.data() == subject.request.data() &&
      latest_->first.policy.data() == subject.policy.data() &&
      latest_->first.rule.data() == rule.id.data()) {
    ++latest_->second;
    return;
  }
  add({true, subject.device, subject.request, rule.id, rule.reason,
       failure == nullptr ? 0 : failure->rule.error, failure == nullptr ? "" : failure->detail,
       subject.policy, failure == nullptr ? 0 : failure->rule.status});
}

void AuditLog::add(Record record) {
  const bool crowded = repeats_.size() >= kMaxDistinctRecords || written_ >= kDetailedBytes;
  if (crowded && !record.detail.empty() && !repeats_.contains(record)) {
    record.detail = "(various)";
  }
  const auto [entry, first] = repeats_.try_emplace(std::move(record), 0);
  if (entry->first.allowed && entry->first.error == 0 && entry->first.status == 0)
    latest_ = &*entry;
  if (!first) {
    ++entry->second;
    return;
  }
  write(entry->first, 1);
  if (repeats_.size() == 1) changed_.notify_one();
}

void AuditLog::write(const Record& record, uint64_t repeats) {
  const char* error_name = record.error == 0 ? nullptr : strerrorname_np(record.error);
  Json line{{"version", 1},
            {"time", os::format_time(os::time_now())},
            {"sandbox", sandbox_},
            {"device", record.device},
            {"request", record.request},
            {"verdict", record.allowed ? "allow" : "deny"},
            {"rule", record.rule},
            {"errno", record.error},
            {"count", repeats}};
  if (!record.policy.empty()) line["policy"] = record.policy;
  if (error_name != nullptr) line["error"] = error_name;
  if (record.status != 0) line["status"] = record.status;
  if (record.quiet) line["quiet"] = true;
  if (!record.detail.empty()) line["detail"] = record.detail;
  if (!record.allowed) line["reason"] = record.reason;
  if (shadow_) line["shadow"] = true;
  if (lost_ > 0) line["unrecorded"] = lost_;
  const std::string text = json_line(line);
  if (!record.allowed && denials_) copy_denial(text);
  // A write that failed may have left part of a line.
  if (os::write_all(file_.get(), lost_ > 0 ? "\n" + text : text)) {
    written_ += text.size();
    lost_ = 0;
  } else {
    lost_ += repeats;
    count(counters_.unrecorded, repeats);
  }
}

void AuditLog::copy_denial(const std::string& line) {
  if (copied_ + line.size() > kMaxCopiedBytes) {
    if (!sys(::ftruncate(denials_.get(), 0))) return;
    copied_ = 0;
  }
  copied_ += line.size();
  std::ignore = os::write_all(denials_.get(), line);
}

std::chrono::seconds AuditLog::folding_period() const {
  const size_t excess = written_ - std::min(written_, kDetailedBytes);
  return kFoldingPeriod * (1 << std::min(excess / kBytesForEachDoubling, kMaxDoublings));
}

void AuditLog::flush() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [record, repeats] : repeats_) {
    if (repeats > 0) write(record, repeats);
  }
  latest_ = nullptr;
  repeats_.clear();
}

void AuditLog::flush_when_due(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, stop, [&] { return !repeats_.empty(); });
      // Wait in steps, since a rotation shortens the period.
      for (std::chrono::seconds waited{0}; waited < folding_period() && !stop.stop_requested();
           waited += kFoldingPeriod) {
        changed_.wait_for(lock, stop, kFoldingPeriod, [] { return false; });
      }
    }
    flush();
  }
  flush();
}

}  // namespace devgate::gate
