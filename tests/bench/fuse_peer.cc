// A FUSE file that forwards the ioctl, in libfuse's fastest form: low-level, on one thread.

#define FUSE_USE_VERSION 35

#include <fuse_lowlevel.h>
#include <sched.h>
#include <sys/mount.h>

#include <array>

#include "tests/bench/calls.h"

namespace {

using namespace bench;

void Describe(fuse_req_t request, fuse_ino_t inode, fuse_file_info*) {
  struct stat status{};
  status.st_ino = inode;
  status.st_mode = S_IFREG | 0600;
  status.st_nlink = 1;
  fuse_reply_attr(request, &status, 3600);
}

void Forward(fuse_req_t request, fuse_ino_t, unsigned number, void*, fuse_file_info*, unsigned,
             const void*, size_t, size_t) {
  const int device = *static_cast<int*>(fuse_req_userdata(request));
  uint64_t size = 0;
  if (number != BLKGETSIZE64) {
    fuse_reply_err(request, ENOTTY);
  } else if (ioctl(device, BLKGETSIZE64, &size) != 0) {
    fuse_reply_err(request, errno);
  } else {
    fuse_reply_ioctl(request, 0, &size, sizeof size);
  }
}

void Run(const Options& options) {
  // The mount then goes when these processes do, however they end.
  Check(unshare(CLONE_NEWNS), "unshare");
  Check(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount --make-rprivate");
  close(Check(creat(options.scratch.c_str(), 0600), "creat"));

  const Fd device = Open(options.node);
  int device_number = device.get();
  fuse_lowlevel_ops operations{};
  operations.getattr = Describe;
  operations.ioctl = Forward;
  std::string name = "fuse_peer";
  std::array<char*, 2> words{name.data(), nullptr};
  fuse_args arguments{1, words.data(), 0};
  fuse_session* session =
      fuse_session_new(&arguments, &operations, sizeof operations, &device_number);
  Expect(session != nullptr && fuse_session_mount(session, options.scratch.c_str()) == 0,
         "could not mount the FUSE file");
  StartServer([&] { fuse_session_loop(session); });
  close(fuse_session_fd(session));  // so that calls fail rather than hang if the server dies

  const Fd file = Open(options.scratch);
  Measure(options, [&] { AskSize(file.get(), options); });
}

}  // namespace

int main(int count, char** words) { return Main(count, words, Run); }
