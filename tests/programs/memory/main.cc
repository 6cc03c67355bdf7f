// Runs seeded sequences of operations on memory that is mapped for DMA, and prints all that the
// program and the device see. A sandbox must give the same transcript as a native run.
//
// usage: memory_sequences KIND FIRST_SEED COUNT STEPS [OPERATION_TO_LEAVE_OUT...]
//
// With no arguments it lists the operations. Start a native run as root: it becomes nobody.
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "tests/programs/memory/probes.h"
#include "tests/programs/memory/sequence.h"

using namespace sequences;

namespace {

constexpr unsigned kSecondsForSeed = 60;
constexpr uid_t kNobody = 65534;

struct Settings {
  Kind kind;
  size_t steps;
  std::set<std::string> left_out;
};

void GiveUpRoot() {
  if (geteuid() != 0) return;
  Check(setgroups(0, nullptr), "setgroups");
  Check(setgid(kNobody), "setgid");
  Check(setuid(kNobody), "setuid");
  Check(prctl(PR_SET_DUMPABLE, 1), "PR_SET_DUMPABLE");  // Otherwise /proc/self stays root's.
}

// It ends the process itself, because unwinding would wait for a sibling that is still blocked.
[[noreturn]] void RunSeed(const Settings& settings, uint64_t seed, Transcript& transcript) {
  alarm(kSecondsForSeed);
  CatchFaults();
  // The rings are made first, so that pins count against no limit of the program's, as in a
  // sandbox.
  pinning::Device device(kMostPins, Range::SlotSize(settings.kind));
  GiveUpRoot();
  rlimit limit{};
  Check(getrlimit(RLIMIT_MEMLOCK, &limit), "getrlimit");
  transcript.Add("uid ", getuid(), " may lock ", limit.rlim_cur, " bytes\n");

  std::array<char, (kMostSlots + 1) * kPage> frame{};
  Range range(settings.kind, frame, seed % 2 == 1);
  // The same seed gives each kind other steps, which covers more.
  Sequence sequence((seed << 8) + static_cast<uint64_t>(settings.kind), range, device, transcript);
  try {
    sequence.Run(settings.steps, settings.left_out);
  } catch (const std::exception& error) {
    transcript.Add("failed: ", error.what(), "\n");
    _exit(1);
  }
  _exit(0);
}

void RunSeeds(const std::vector<std::string>& words) {
  Expect(words.size() >= 4, "usage: memory_sequences KIND FIRST_SEED COUNT STEPS [LEFT_OUT...]");
  const Settings settings{
      KindNamed(words[0]), std::stoul(words[3]), {words.begin() + 4, words.end()}};
  const auto names = Sequence::OperationNames();
  for (const std::string& name : settings.left_out) {
    Expect(std::ranges::count(names, name) == 1, "there is no such operation to leave out");
    Expect(!name.ends_with("pin"), "a sequence needs pin and unpin");
  }
  const uint64_t first = std::stoul(words[1]);
  Transcript transcript;
  for (uint64_t seed = first; seed < first + std::stoul(words[2]); ++seed) {
    // Each seed has a process of its own, so it gives the same transcript when it is run alone.
    transcript.Add("seed ", seed, "\n");
    const int status = Reap(Fork([&] { RunSeed(settings, seed, transcript); }));
    transcript.Add("ended with ", status, "\n");
    transcript.Flush();
  }
}

}  // namespace

int main(int count, char** words) {
  return Report([&] {
    if (count > 1) {
      RunSeeds({words + 1, words + count});
      return;
    }
    for (const std::string& name : Sequence::OperationNames()) std::puts(name.c_str());
  });
}
