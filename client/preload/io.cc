// Reads, writes, seeks and syncs go to the kernel first. On a proxy descriptor they fail at once,
// and are then forwarded to the worker.
#include "client/preload/io.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <span>

#include "client/preload/fortify.h"
#include "client/preload/interruptions.h"
#include "client/preload/proxy_fd.h"
#include "client/preload/usable.h"
#include "proto/ring.h"

namespace devgate::preload {
namespace {

// Adds the result of one more part to a transfer's total. Returns false if the transfer has ended.
bool add_part(long result, uint64_t asked, long& total) {
  total = result < 0 && total == 0 ? result : total + std::max(result, 0L);
  return result >= 0 && as_word(result) == asked;
}

template <class Function>
ssize_t transfer(Next<Function>& function, long number, int descriptor, auto* buffer, size_t size,
                 auto... offset) {
  long result = call_past_stray_eintr(function, number, descriptor, buffer, size, offset...);
  // Even a socket lets a program read nothing.
  const long seen = result == 0 && size == 0 ? -EINVAL : result;
  const bool is_device = number == SYS_read ? read_met_proxy_fd(seen, descriptor, buffer)
                                            : met_proxy_fd(seen, descriptor);
  if (is_device && ((offset >= 0) && ...))
    result = forward_transfer(number, descriptor, as_word(buffer), size, as_word(offset)...);
  return as_libc_result(result);
}

// The kernel also serves a driver's vector one buffer at a time. An offset of -1 means the
// position.
ssize_t after_vector(long result, bool write, int descriptor, const iovec* parts, int count,
                     off_t offset = -1) {
  const bool is_device =
      write ? met_proxy_fd(result, descriptor) : read_met_proxy_fd(result, descriptor, nullptr);
  if (!is_device || count < 0 || count > IOV_MAX || offset < -1) return as_libc_result(result);
  const std::span all(parts, as_word(count));
  if (!all.empty() && !is_usable(as_word(parts), all.size_bytes(), false))
    return as_libc_result(-EFAULT);
  // The driver does not see an empty vector, but the descriptor must have the mode for it.
  if (std::ranges::all_of(all, [](const iovec& part) { return part.iov_len == 0; })) {
    const long mode = device_flags(descriptor) & O_ACCMODE;
    return as_libc_result(mode == O_RDWR || mode == (write ? O_WRONLY : O_RDONLY) ? 0 : -EBADF);
  }
  const long at_position = write ? SYS_write : SYS_read;
  const long at_offset = write ? SYS_pwrite64 : SYS_pread64;
  long total = 0;
  for (const auto [base, size] : all) {
    if (size != 0 && !add_part(forward_transfer(offset == -1 ? at_position : at_offset, descriptor,
                                                as_word(base), size, as_word(offset + total)),
                               size, total))
      break;
  }
  return as_libc_result(total);
}

int after_sync(long result, int descriptor) {
  return as_libc_result<int>(met_proxy_fd(result, descriptor) ? forward(SYS_fsync, descriptor)
                                                              : result);
}

}  // namespace

bool met_proxy_fd(long result, int descriptor) {
  return (result == -EINVAL || result == -ENOTCONN || result == -ESPIPE || result == -EPIPE) &&
         is_proxy_fd(descriptor);
}

bool read_met_proxy_fd(long result, int descriptor, const void* data) {
  if (result == -EAGAIN || result == -EINTR) return is_proxy_fd(descriptor);
  if (result != 1) return met_proxy_fd(result, descriptor);
  const bool could_be_event =
      data == nullptr || *static_cast<const uint8_t*>(data) == kEventMessage;
  return could_be_event && is_proxy_fd(descriptor) && forward(SYS_sendto, descriptor) == 0;
}

// The gate cuts a long transfer short, where a driver would not.
long forward_transfer(long number, int descriptor, uint64_t address, uint64_t size,
                      uint64_t offset) {
  const bool has_offset = number == SYS_pread64 || number == SYS_pwrite64;
  long total = 0;
  for (;;) {
    const uint64_t done = as_word(total);
    const uint64_t part = std::min<uint64_t>(size - done, ring::kMaxTransfer);
    const uint64_t last =
        has_offset ? offset + done : as_word(raw_call(SYS_fcntl, descriptor, F_GETFL));
    const long result = forward_and_wait(number, descriptor, address + done, part, last);
    if (!add_part(result, part, total) || as_word(total) == size) return total;
  }
}

extern "C" {

ssize_t own_read(int descriptor, void* to, size_t size) DEVGATE_AS("read");
ssize_t own_read(int descriptor, void* to, size_t size) {
  return transfer(next::read, SYS_read, descriptor, to, size);
}

ssize_t own_write(int descriptor, const void* from, size_t size) DEVGATE_AS("write");
ssize_t own_write(int descriptor, const void* from, size_t size) {
  return transfer(next::write, SYS_write, descriptor, from, size);
}

ssize_t own_pread(int descriptor, void* to, size_t size, off_t offset) DEVGATE_AS("pread");
ssize_t own_pread(int descriptor, void* to, size_t size, off_t offset) {
  return transfer(next::pread, SYS_pread64, descriptor, to, size, offset);
}

ssize_t own_pwrite(int descriptor, const void* from, size_t size, off_t offset)
    DEVGATE_AS("pwrite");
ssize_t own_pwrite(int descriptor, const void* from, size_t size, off_t offset) {
  return transfer(next::pwrite, SYS_pwrite64, descriptor, from, size, offset);
}

ssize_t own_read_chk(int descriptor, void* to, size_t size, size_t room) DEVGATE_AS("__read_chk");
ssize_t own_read_chk(int descriptor, void* to, size_t size, size_t room) {
  return own_read(descriptor, to, within(room, size));
}

ssize_t own_pread_chk(int descriptor, void* to, size_t size, off_t offset, size_t room)
    DEVGATE_AS("__pread_chk");
ssize_t own_pread_chk(int descriptor, void* to, size_t size, off_t offset, size_t room) {
  return own_pread(descriptor, to, within(room, size), offset);
}

ssize_t own_readv(int descriptor, const iovec* parts, int count) DEVGATE_AS("readv");
ssize_t own_readv(int descriptor, const iovec* parts, int count) {
  return after_vector(call_libc(next::readv, SYS_readv, descriptor, parts, count), false,
                      descriptor, parts, count);
}

ssize_t own_writev(int descriptor, const iovec* parts, int count) DEVGATE_AS("writev");
ssize_t own_writev(int descriptor, const iovec* parts, int count) {
  return after_vector(call_libc(next::writev, SYS_writev, descriptor, parts, count), true,
                      descriptor, parts, count);
}

ssize_t own_preadv2(int descriptor, const iovec* parts, int count, off_t offset, int flags)
    DEVGATE_AS("preadv2");
ssize_t own_preadv2(int descriptor, const iovec* parts, int count, off_t offset, int flags) {
  if (flags != 0 && is_proxy_fd(descriptor)) return as_libc_result(-EOPNOTSUPP);
  const ssize_t result = next::preadv2.get()(descriptor, parts, count, offset, flags);
  return after_vector(result < 0 ? -errno : result, false, descriptor, parts, count, offset);
}

ssize_t own_pwritev2(int descriptor, const iovec* parts, int count, off_t offset, int flags)
    DEVGATE_AS("pwritev2");
ssize_t own_pwritev2(int descriptor, const iovec* parts, int count, off_t offset, int flags) {
  if (flags != 0 && is_proxy_fd(descriptor)) return as_libc_result(-EOPNOTSUPP);
  const ssize_t result = next::pwritev2.get()(descriptor, parts, count, offset, flags);
  return after_vector(result < 0 ? -errno : result, true, descriptor, parts, count, offset);
}

ssize_t own_preadv(int descriptor, const iovec* parts, int count, off_t offset)
    DEVGATE_AS("preadv");
ssize_t own_preadv(int descriptor, const iovec* parts, int count, off_t offset) {
  return offset < 0 ? as_libc_result(-EINVAL) : own_preadv2(descriptor, parts, count, offset, 0);
}

ssize_t own_pwritev(int descriptor, const iovec* parts, int count, off_t offset)
    DEVGATE_AS("pwritev");
ssize_t own_pwritev(int descriptor, const iovec* parts, int count, off_t offset) {
  return offset < 0 ? as_libc_result(-EINVAL) : own_pwritev2(descriptor, parts, count, offset, 0);
}

off_t own_lseek(int descriptor, off_t offset, int whence) DEVGATE_AS("lseek");
off_t own_lseek(int descriptor, off_t offset, int whence) {
  const long result = call_libc(next::lseek, SYS_lseek, descriptor, offset, whence);
  if (!met_proxy_fd(result, descriptor)) return as_libc_result(result);
  return as_libc_result(forward(SYS_lseek, descriptor, as_word(offset), as_word(whence)));
}

int own_fsync(int descriptor) DEVGATE_AS("fsync");
int own_fsync(int descriptor) {
  return after_sync(call_libc(next::fsync, SYS_fsync, descriptor), descriptor);
}

int own_fdatasync(int descriptor) DEVGATE_AS("fdatasync");
int own_fdatasync(int descriptor) {
  return after_sync(call_libc(next::fdatasync, SYS_fdatasync, descriptor), descriptor);
}

}  // extern "C"
}  // namespace devgate::preload
