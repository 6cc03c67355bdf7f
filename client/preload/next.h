// The libc definitions that this library interposes on.
#pragma once

#include <dlfcn.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/uio.h>

#include <atomic>
#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdio>

// Exports a function under a name of libc's, whatever the headers declare or rename that to.
#define DEVGATE_AS(symbol) __asm__(symbol) __attribute__((visibility("default")))

namespace devgate::preload {

template <class Function>
class Next {
 public:
  explicit constexpr Next(const char* name) : name_(name) {}

  // Returns null until `get` has looked the symbol up, which is not signal-safe and may allocate.
  Function* if_known() const { return function_.load(std::memory_order_relaxed); }

  Function* get() {
    if (Function* known = if_known()) return known;
    function_ = std::bit_cast<Function*>(::dlsym(RTLD_NEXT, name_));
    return if_known();
  }

 private:
  const char* name_;
  std::atomic<Function*> function_ = nullptr;
};

namespace next {
inline constinit Next<int(int, unsigned long, ...)> ioctl("ioctl");
inline constinit Next<int(int, const char*, int, ...)> openat("openat");
inline constinit Next<FILE*(const char*, const char*)> fopen("fopen");
inline constinit Next<FILE*(const char*, const char*, FILE*)> freopen("freopen");
inline constinit Next<int(int)> close("close");
inline constinit Next<int(int, int)> dup2("dup2");
inline constinit Next<int(int, int, int)> dup3("dup3");
inline constinit Next<int(int, int, ...)> fcntl("fcntl");
inline constinit Next<int(const char*, struct stat*)> stat("stat");
inline constinit Next<int(const char*, struct stat*)> lstat("lstat");
inline constinit Next<ssize_t(const char*, char*, size_t)> readlink("readlink");
inline constinit Next<int(int, struct stat*)> fstat("fstat");
inline constinit Next<int(int, const char*, struct stat*, int)> fstatat("fstatat");
inline constinit Next<int(int, const char*, int, unsigned, struct statx*)> statx("statx");
inline constinit Next<ssize_t(int, const char*, char*, size_t)> readlinkat("readlinkat");
inline constinit Next<ssize_t(int, void*, size_t)> read("read");
inline constinit Next<ssize_t(int, const void*, size_t)> write("write");
inline constinit Next<ssize_t(int, const iovec*, int)> readv("readv");
inline constinit Next<ssize_t(int, const iovec*, int)> writev("writev");
inline constinit Next<ssize_t(int, const iovec*, int, off_t, int)> preadv2("preadv2");
inline constinit Next<ssize_t(int, const iovec*, int, off_t, int)> pwritev2("pwritev2");
inline constinit Next<off_t(int, off_t, int)> lseek("lseek");
inline constinit Next<int(int)> fsync("fsync");
inline constinit Next<int(int)> fdatasync("fdatasync");
inline constinit Next<ssize_t(int, void*, size_t, off_t)> pread("pread");
inline constinit Next<ssize_t(int, const void*, size_t, off_t)> pwrite("pwrite");
inline constinit Next<void*(void*, size_t, int, int, int, off_t)> mmap("mmap");
inline constinit Next<int(void*, size_t)> munmap("munmap");
inline constinit Next<void*(void*, size_t, size_t, int, ...)> mremap("mremap");
inline constinit Next<int(pollfd*, nfds_t, int)> poll("poll");
inline constinit Next<int(pollfd*, nfds_t, const timespec*, const sigset_t*)> ppoll("ppoll");
inline constinit Next<int(int, fd_set*, fd_set*, fd_set*, timeval*)> select("select");
inline constinit Next<int(int, fd_set*, fd_set*, fd_set*, const timespec*, const sigset_t*)>
    pselect("pselect");
inline constinit Next<int(int, int, int, epoll_event*)> epoll_ctl("epoll_ctl");
inline constinit Next<int(int, epoll_event*, int, int)> epoll_wait("epoll_wait");
inline constinit Next<int(int, epoll_event*, int, int, const sigset_t*)> epoll_pwait("epoll_pwait");
inline constinit Next<int(int, epoll_event*, int, const timespec*, const sigset_t*)> epoll_pwait2(
    "epoll_pwait2");
inline constinit Next<int(int, const struct sigaction*, struct sigaction*)> sigaction("sigaction");
inline constinit Next<int(int, const sigset_t*, sigset_t*)> sigprocmask("sigprocmask");
inline constinit Next<int(int, const sigset_t*, sigset_t*)> pthread_sigmask("pthread_sigmask");
}  // namespace next

inline uint64_t address_of(const void* pointer) { return std::bit_cast<uintptr_t>(pointer); }
inline void* pointer_to(uint64_t address) { return std::bit_cast<void*>(address); }

inline constexpr uint64_t kPageSize = 4096;

}  // namespace devgate::preload
