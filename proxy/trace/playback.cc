#include "proxy/trace/playback.h"

#include <algorithm>

namespace devgate::trace {
namespace {

constexpr size_t kLongestBacklog = 4096;
constexpr size_t kLongestWaitingAnswer = 1024;

bool reads_device(const Question& question) {
  return (question.topic == Topic::kIoctl || question.topic == Topic::kLoad) && question.second > 0;
}

}  // namespace

const Answer* Playback::from_entry(const Question& question) {
  const std::vector<Exchange>& all = entry_.exchanges;
  const auto is_spent = [&](size_t index) { return used_[index] >= all[index].times; };
  while (first_unused_ < all.size() && is_spent(first_unused_)) ++first_unused_;
  for (size_t index = first_unused_; index < all.size(); ++index) {
    if (is_spent(index) || all[index].question != question ||
        all[index].after_verdict != after_verdict_) {
      continue;
    }
    ++used_[index];
    return &all[index].answer;
  }
  return nullptr;
}

const Answer* Playback::from_backlog(const Question& question) {
  const auto found = std::ranges::find(backlog_, question, &Exchange::question);
  if (found == backlog_.end()) return nullptr;
  taken_ = found->answer;
  if (--found->times == 0) backlog_.erase(found);
  return &taken_;
}

const Answer* Playback::recall(const Question& question) {
  const Answer* answer = from_entry(question);
  if (answer != nullptr || after_verdict_ || !reads_device(question)) return answer;
  answer = from_backlog(question);
  lacked_an_answer_ |= answer == nullptr;
  return answer;
}

void Playback::put_unused_in_backlog() {
  for (size_t index = 0; index < used_.size() && backlog_.size() < kLongestBacklog; ++index) {
    const Exchange& exchange = entry_.exchanges[index];
    if (used_[index] >= exchange.times || exchange.after_verdict ||
        !reads_device(exchange.question) || exchange.answer.bytes.size() > kLongestWaitingAnswer) {
      continue;
    }
    backlog_.emplace_back(exchange).times -= used_[index];
  }
}

}  // namespace devgate::trace
