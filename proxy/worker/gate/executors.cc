#include "proxy/worker/gate/executors.h"

namespace devgate::gate {
namespace {

constexpr std::chrono::milliseconds kSweepPeriod{250};
// Past this a driver is stuck, and later sweeps look again without waiting.
constexpr std::chrono::seconds kExitTime{5};

}  // namespace

Executors::Executors(const policy::Profile& profile, MakeExecutor make)
    : profile_(profile),
      make_(std::move(make)),
      sweeper_([this](const std::stop_token& stop) { sweep_when_due(stop); }) {}

Executors::~Executors() {
  sweeper_ = {};
  end_those([](const Entry& /*entry*/) { return true; });
}

Checked<std::shared_ptr<Executor>> Executors::executor_of(ClientLiveness client, uint64_t quota) {
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (!entry.ending && entry.client.process == client.process &&
        entry.client.connection == client.connection) {
      return entry.executor;
    }
  }
  Charge charge = TRY(usage_.take(1, quota));
  auto executor =
      TRY(or_refuse(make_(profile_, client), rules::kUnavailable, "starting an executor"));
  entries_.push_back({std::move(client), executor, std::move(charge)});
  added_.notify_all();
  return executor;
}

void Executors::sweep() {
  const std::scoped_lock lock(mutex_);
  end_those(
      [](const Entry& entry) { return entry.client.has_ended() || entry.executor->has_exited(); });
}

void Executors::end_those(const std::function<bool(const Entry&)>& is_over) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const auto timeout = entry->ending ? std::chrono::seconds() : kExitTime;
    entry->ending = entry->ending || is_over(*entry);
    if (!entry->ending || !entry->executor->end(timeout)) {
      ++entry;
      continue;
    }
    for (const std::shared_ptr<drivers::Guard>& guard : guards_) {
      const auto guarded = guard->lock();
      guard->ended(*entry->executor);
    }
    entry = entries_.erase(entry);
  }
}

// Nothing reports an exec, or the exit of a process that has closed its files.
void Executors::sweep_when_due(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    added_.wait(lock, stop, [&] { return !entries_.empty(); });
    added_.wait_for(lock, stop, kSweepPeriod, [] { return false; });
    lock.unlock();
    sweep();
  }
}

}  // namespace devgate::gate
