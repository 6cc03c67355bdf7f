// Answers questions about tiles, one to a line, for a test that works the answers out on its own.
#include <iostream>
#include <sstream>

#include "devgate/tenstorrent_client.h"

using namespace devgate::client;

namespace {

using Answer = std::vector<uint64_t>;
using Numbers = std::span<const uint64_t>;

// `words` are rows, columns, the output's size and the input's bytes.
template <class Function>
Status Rearrange(Function function, int format, Numbers words, Answer& answer) {
  std::vector<std::byte> from;
  for (const uint64_t byte : words.subspan(3)) from.push_back(static_cast<std::byte>(byte));
  std::vector<std::byte> to(words[2], std::byte{0xEE});
  Status status = function(format, words[0], words[1], from, to);
  for (const std::byte byte : to) answer.push_back(std::to_integer<uint64_t>(byte));
  return status;
}

Status Ask(const std::string& question, int format, Numbers words, Answer& answer) {
  const auto narrow = [&](size_t index) { return static_cast<uint32_t>(words[index]); };
  if (question == "tilize") return Rearrange(tt::tilize, format, words, answer);
  if (question == "untilize") return Rearrange(tt::untilize, format, words, answer);
  if (question == "format_sizes") {
    auto sizes = tt::format_sizes(format);
    if (sizes.ok()) answer = {sizes->tile, sizes->face, sizes->chunk, sizes->exponents};
    return std::move(sizes).status();
  }
  if (question == "row_runs") {
    auto runs = tt::row_runs(format, narrow(0), narrow(1));
    if (!runs.ok()) return std::move(runs).status();
    for (const tt::Run& run : *runs) answer.insert(answer.end(), {run.offset, run.size});
    return Status();
  }
  auto number = question == "tiled_size" ? tt::tiled_size(format, words[0], words[1])
                                         : tt::chunk_offset(format, words[0], narrow(1), narrow(2));
  if (number.ok()) answer = {*number};
  return std::move(number).status();
}

}  // namespace

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream fields(line);
    std::string question;
    int format = 0;
    fields >> question >> format;
    std::vector<uint64_t> words;
    for (uint64_t word = 0; fields >> word;) words.push_back(word);

    Answer answer;
    const Status status = Ask(question, format, words, answer);
    if (!status.ok()) answer.clear();
    std::cout << status.code() << ' ' << (status.ok() ? "-" : status.rule());
    for (const uint64_t number : answer) std::cout << ' ' << number;
    std::cout << '\n' << std::flush;
  }
}
