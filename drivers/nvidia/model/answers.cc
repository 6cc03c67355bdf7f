#include "drivers/nvidia/model/answers.h"

#include <charconv>
#include <map>
#include <sstream>
#include <string>

namespace devgate::drivers::nvidia::model {
namespace {

struct Run {
  size_t offset = 0;
  std::vector<std::byte> bytes;
};

struct Answer {
  size_t size = 0;
  Status status = NV_OK;
  Run question;
  std::vector<Run> runs;
};

uint32_t hex(std::string_view digits) {
  uint32_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  return value;
}

Run read_run(std::string_view word, size_t separator) {
  Run run{.offset = hex(word.substr(0, separator)), .bytes = {}};
  for (size_t at = separator + 1; at < word.size(); at += 2) {
    run.bytes.push_back(static_cast<std::byte>(hex(word.substr(at, 2))));
  }
  return run;
}

std::multimap<uint32_t, Answer> read_answers() {
  std::multimap<uint32_t, Answer> answers;
  std::istringstream lines(h100_answers());
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    uint32_t cmd = 0;
    uint32_t status = 0;
    Answer answer;
    if (!(words >> std::hex >> cmd >> answer.size >> status)) continue;  // a comment
    answer.status = static_cast<Status>(status);
    for (std::string word; words >> word;) {
      const size_t separator = word.find_first_of("?:");
      Run& run = word.at(separator) == '?' ? answer.question : answer.runs.emplace_back();
      run = read_run(word, separator);
    }
    answers.emplace(cmd, std::move(answer));
  }
  return answers;
}

}  // namespace

RmResult<> answer_as_recorded(uint32_t cmd, Params& params) {
  static const auto kAnswers = read_answers();
  for (auto [found, end] = kAnswers.equal_range(cmd); found != end; ++found) {
    const Answer& answer = found->second;
    if (params.bytes.size() != answer.size) return refuse(NV_ERR_INVALID_ARGUMENT);
    const auto asked = params.from(answer.question.offset).first(answer.question.bytes.size());
    if (!std::ranges::equal(asked, answer.question.bytes)) continue;
    if (answer.status != NV_OK) return refuse(answer.status);
    if (!answer.runs.empty()) std::ranges::fill(params.bytes, std::byte{});
    for (const Run& run : answer.runs) params.write(run.offset, run.bytes);
    return {};
  }
  return refuse(NV_ERR_NOT_SUPPORTED);
}

}  // namespace devgate::drivers::nvidia::model
