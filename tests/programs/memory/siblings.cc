#include "tests/programs/memory/siblings.h"

#include <poll.h>
#include <sys/syscall.h>

#include <fstream>

#include "tests/programs/memory/probes.h"

namespace sequences {
namespace {

std::array<int, 2> NewPipe() {
  std::array<int, 2> ends{};
  Check(pipe2(ends.data(), O_CLOEXEC), "pipe2");
  return ends;
}

}  // namespace

StoringSibling::StoringSibling(const Range& range) {
  for (size_t slot = 0; slot < range.all().count; ++slot) {
    auto* word = reinterpret_cast<uint64_t*>(range.At(slot));
    if (IsWritable(range, slot)) counters_.push_back({word, *word});
  }
  thread_ = std::jthread([this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++rounds_) {
      for (const Counter& counter : counters_) *counter.word = *counter.word + 1;
    }
  });
  WaitUntil([&] { return rounds_ > 0; }, "the sibling's first stores");
}

size_t StoringSibling::Finish() {
  thread_.request_stop();
  thread_.join();
  size_t wrong = 0;
  for (const Counter& counter : counters_) {
    if (*counter.word != counter.before + rounds_) ++wrong;
    *counter.word = counter.before;
  }
  return wrong;
}

BlockedSibling::BlockedSibling(Call call, std::span<char> bytes)
    : BlockedSibling(call, bytes, NewPipe()) {}

BlockedSibling::BlockedSibling(Call call, std::span<char> bytes, std::array<int, 2> pipe)
    : call_(call), bytes_(bytes), read_end_(pipe[0], "pipe2"), write_end_(pipe[1], "pipe2") {
  // A write blocks after one page. A read gets all its bytes at once, or its result would vary.
  const size_t capacity = call == Call::kWrite ? kPage : bytes.size();
  Check(fcntl(write_end_.get(), F_SETPIPE_SZ, capacity), "F_SETPIPE_SZ");
  thread_ = std::thread([this] {
    id_ = gettid();
    result_ = call_ == Call::kRead ? read(read_end_.get(), bytes_.data(), bytes_.size())
                                   : write(write_end_.get(), bytes_.data(), bytes_.size());
    outcome_ = Outcome(result_);
    done_ = true;
    eventfd_write(ended_.get(), 1);
  });
  WaitUntil([&] { return done_ || IsAsleepInCall(); }, "the sibling's call");
}

bool BlockedSibling::IsAsleepInCall() const {
  const std::string task = "/proc/self/task/" + std::to_string(id_);
  long number = -1;
  if (!(std::ifstream(task + "/syscall") >> number)) return false;
  std::string status;
  std::getline(std::ifstream(task + "/stat"), status);
  // A call that waits for a page is in state D, and has not yet filled the pipe.
  return number == (call_ == Call::kRead ? SYS_read : SYS_write) &&
         status.find(") S ") != std::string::npos;
}

// A forked child may hold the write end, so the end of the file cannot mark the end of the call.
std::vector<char> BlockedSibling::Drain() {
  // In older kernels a write that faults leaves an empty buffer, which poll takes for bytes.
  Check(fcntl(read_end_.get(), F_SETFL, O_NONBLOCK), "F_SETFL");
  std::vector<char> received;
  for (;;) {
    std::array<pollfd, 2> watched = {{{ended_.get(), POLLIN, 0}, {read_end_.get(), POLLIN, 0}}};
    Check(poll(watched.data(), watched.size(), -1), "poll");
    if (watched[1].revents == 0) return received;
    std::array<char, kPage> page{};
    const ssize_t size = read(read_end_.get(), page.data(), page.size());
    if (size < 0 && errno == EAGAIN) continue;
    received.insert(received.end(), page.begin(), page.begin() + Check(size, "read"));
  }
}

void BlockedSibling::Finish(char value, Transcript& transcript) {
  if (call_ == Call::kRead) {
    const std::vector sent(bytes_.size(), value);
    Check(write(write_end_.get(), sent.data(), sent.size()), "write");
    thread_.join();
    transcript.Add("  the sibling's read gives ", result_, " ", outcome_, "\n");
  } else {
    const auto received = Drain();
    thread_.join();
    transcript.Add("  the sibling's write gives ", result_, " ", outcome_, ", and ",
                   received.size(), " bytes came with digest ", Digest(received), "\n");
  }
}

}  // namespace sequences
