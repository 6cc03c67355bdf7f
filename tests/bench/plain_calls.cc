// An unmodified program's calls. Built both static and dynamic, for the two frontends that serve
// those.

#include <sys/socket.h>
#include <sys/stat.h>

#include <array>

#include "tests/bench/calls.h"

namespace {

using namespace bench;

// For gVisor, which passes no block device through and answers this one itself.
void MeasurePipe(const Options& options) {
  std::array<int, 2> ends{};
  Check(pipe(ends.data()), "pipe");
  Check(write(ends[1], "abc", 3), "write");
  Measure(options, [&] {
    int waiting = 0;
    Check(ioctl(ends[0], FIONREAD, &waiting), "FIONREAD");
    Expect(waiting == 3, "FIONREAD gave the wrong count");
  });
}

// Of a socket, since that is what a proxy descriptor is.
void MeasureFstat(const Options& options) {
  const Fd proxy_fd(socket(AF_UNIX, SOCK_SEQPACKET, 0), "socket");
  Measure(options, [&] {
    struct stat status{};
    Check(fstat(proxy_fd.get(), &status), "fstat");
    Expect(S_ISSOCK(status.st_mode), "fstat gave the wrong type");
  });
}

void MeasureIoctl(const Options& options) {
  const Fd device = Open(options.node);
  AskSize(device.get(), options);
  if (options.mode == "ring") ExpectRing();
  Measure(options, [&] { AskSize(device.get(), options); });
}

void Run(const Options& options) {
  const std::map<std::string, void (*)(const Options&)> modes{{"ioctl", MeasureIoctl},
                                                              {"ring", MeasureIoctl},
                                                              {"fstat", MeasureFstat},
                                                              {"pipe", MeasurePipe}};
  modes.at(options.mode)(options);
}

}  // namespace

int main(int count, char** words) { return Main(count, words, Run); }
