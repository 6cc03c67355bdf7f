#include "proxy/worker/trace/playback.h"

#include <algorithm>

namespace devgate::trace {
namespace {

constexpr size_t kLongestBacklog = 4096;
constexpr size_t kLongestWaitingReply = 1024;

bool reads_device(const Query& query) {
  return (query.topic == Topic::kIoctl || query.topic == Topic::kLoad) && query.second > 0;
}

}  // namespace

const Reply* Playback::from_entry(const Query& query) {
  const std::vector<Exchange>& all = entry_.exchanges;
  const auto is_spent = [&](size_t index) { return used_[index] >= all[index].times; };
  while (first_unused_ < all.size() && is_spent(first_unused_)) ++first_unused_;
  for (size_t index = first_unused_; index < all.size(); ++index) {
    if (is_spent(index) || all[index].query != query ||
        all[index].after_verdict != after_verdict_) {
      continue;
    }
    ++used_[index];
    return &all[index].reply;
  }
  return nullptr;
}

const Reply* Playback::from_backlog(const Query& query) {
  const auto found = std::ranges::find(backlog_, query, &Exchange::query);
  if (found == backlog_.end()) return nullptr;
  taken_ = found->reply;
  if (--found->times == 0) backlog_.erase(found);
  return &taken_;
}

const Reply* Playback::recall(const Query& query) {
  const Reply* reply = from_entry(query);
  if (reply != nullptr || after_verdict_ || !reads_device(query)) return reply;
  reply = from_backlog(query);
  lacked_a_reply_ |= reply == nullptr;
  return reply;
}

void Playback::put_unused_in_backlog() {
  for (size_t index = 0; index < used_.size() && backlog_.size() < kLongestBacklog; ++index) {
    const Exchange& exchange = entry_.exchanges[index];
    if (used_[index] >= exchange.times || exchange.after_verdict || !reads_device(exchange.query) ||
        exchange.reply.bytes.size() > kLongestWaitingReply) {
      continue;
    }
    backlog_.emplace_back(exchange).times -= used_[index];
  }
}

}  // namespace devgate::trace
