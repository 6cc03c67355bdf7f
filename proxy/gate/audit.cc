#include "proxy/gate/audit.h"

#include <fmt/chrono.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <nlohmann/json.hpp>

#include "proxy/gate/tally.h"
#include "proxy/os/files.h"

namespace devgate {
namespace {

constexpr std::chrono::seconds kFoldingPeriod{10};
// Past this many different records in a period, those that differ only in detail are folded too.
constexpr size_t kMaxDistinctRecords = 512;
// Past this much of a log, they always are.
constexpr size_t kDetailedBytes = size_t{16} << 20;

// Every writer holds the log's lock, but other processes read at any time.
void count(uint64_t& counter, uint64_t amount = 1) {
  const std::atomic_ref shared(counter);
  shared.store(shared.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

std::string now() {
  using std::chrono::system_clock;
  const auto time = std::chrono::floor<std::chrono::microseconds>(system_clock::now());
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(system_clock::to_time_t(seconds)),
                     (time - seconds).count());
}

}  // namespace

AuditLog::AuditLog(UniqueFd file, std::string sandbox, Counters& counters)
    : file_(std::move(file)),
      sandbox_(std::move(sandbox)),
      counters_(counters),
      flusher_([this](const std::stop_token& stop) { flush_when_due(stop); }) {}

void AuditLog::denied(Subject subject, const Refusal& refusal) {
  const std::scoped_lock lock(mutex_);
  count(counters_.calls);
  count(counters_.denials);
  count(denials_by(refusal.rule.id, counters_));
  add({false, subject.device, subject.request, refusal.rule.id, refusal.rule.reason,
       refusal.rule.error, refusal.detail, subject.policy});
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
       subject.policy});
}

void AuditLog::add(Record record) {
  const bool crowded = repeats_.size() >= kMaxDistinctRecords || written_ >= kDetailedBytes;
  if (crowded && !record.detail.empty() && !repeats_.contains(record)) {
    record.detail = "(various)";
  }
  const auto [entry, first] = repeats_.try_emplace(std::move(record), 0);
  if (entry->first.allowed && entry->first.error == 0) latest_ = &*entry;
  if (!first) {
    ++entry->second;
    return;
  }
  write(entry->first, 1);
  if (repeats_.size() == 1) changed_.notify_one();
}

void AuditLog::write(const Record& record, uint64_t repeats) {
  const char* error_name = record.error == 0 ? nullptr : strerrorname_np(record.error);
  nlohmann::ordered_json line{{"version", 1},
                              {"time", now()},
                              {"sandbox", sandbox_},
                              {"device", record.device},
                              {"request", record.request},
                              {"verdict", record.allowed ? "allow" : "deny"},
                              {"rule", record.rule},
                              {"errno", record.error},
                              {"count", repeats}};
  if (!record.policy.empty()) line["policy"] = record.policy;
  if (error_name != nullptr) line["error"] = error_name;
  if (!record.detail.empty()) line["detail"] = record.detail;
  if (!record.allowed) line["reason"] = record.reason;
  // ASCII only, so that a sandbox's text is inert wherever the log is shown.
  const std::string text =
      (torn_ ? "\n" : "") + line.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  written_ += text.size();
  torn_ = !write_all(file_.get(), text + "\n");
  if (torn_) count(counters_.unrecorded, repeats);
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
      changed_.wait_for(lock, stop, kFoldingPeriod, [] { return false; });
    }
    flush();
  }
  flush();
}

}  // namespace devgate
