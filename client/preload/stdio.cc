// stdio reads and writes through glibc's tables of functions, and not through the names that this
// library interposes on. So four entries of those tables are wrapped in the same way.
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "client/preload/close.h"
#include "client/preload/io.h"
#include "client/preload/proxy_fd.h"
#include "client/preload/usable.h"

namespace devgate::preload {
namespace {

// The start of glibc's struct _IO_jump_t, whose layout is part of its ABI.
struct JumpTable {
  std::array<void*, 14> others;
  ssize_t (*read)(FILE*, void*, ssize_t);
  ssize_t (*write)(FILE*, const void*, ssize_t);
  off_t (*seek)(FILE*, off_t, int);
  int (*close)(FILE*);
};

JumpTable original;

ssize_t read_stream(FILE* stream, void* to, ssize_t size) {
  const int errno_before = errno;
  const ssize_t result = original.read(stream, to, size);
  if (!read_met_proxy_fd(result < 0 ? -errno : result, stream->_fileno, to)) return result;
  errno = errno_before;
  return as_libc_result(forward_transfer(SYS_read, stream->_fileno, as_word(to), as_word(size)));
}

// Like the original, this writes until it fails, marks the stream then, and returns the count.
ssize_t write_stream(FILE* stream, const void* from, ssize_t size) {
  const int errno_before = errno;
  const int flags_before = stream->_flags;
  ssize_t done = original.write(stream, from, size);
  if (done == size || !met_proxy_fd(-errno, stream->_fileno)) return done;
  errno = errno_before;
  long part = 0;
  while (done < size && part >= 0) {
    part = as_libc_result(forward_transfer(SYS_write, stream->_fileno,
                                           as_word(from) + as_word(done), as_word(size - done)));
    done += part > 0 ? part : 0;
  }
  if (done == size) stream->_flags = flags_before;
  if (stream->_offset >= 0) stream->_offset += done;
  return done;
}

off_t seek_stream(FILE* stream, off_t offset, int whence) {
  const off_t result = original.seek(stream, offset, whence);
  if (result >= 0 || !met_proxy_fd(-errno, stream->_fileno)) return result;
  return as_libc_result(forward(SYS_lseek, stream->_fileno, as_word(offset), as_word(whence)));
}

int close_stream(FILE* stream) {
  const FollowedClose followed(stream->_fileno);
  return original.close(stream);
}

void wrap_entries(JumpTable& table) {
  if (table.read != original.read || table.write != original.write || table.seek != original.seek ||
      table.close != original.close)
    return;
  table.read = read_stream;
  table.write = write_stream;
  table.seek = seek_stream;
  table.close = close_stream;
}

// The two tables are neighbours.
void wrap_tables(JumpTable& narrow, JumpTable& wide) {
  const auto [first, last] = std::minmax({address_of(&narrow), address_of(&wide)});
  const uint64_t start = first & ~(kPageSize - 1);
  const uint64_t length = last + sizeof(JumpTable) - start;
  // Some builds of glibc leave the tables in pages of ordinary data.
  const bool was_writable = is_usable(start, length, true);
  if (!was_writable && raw_call(SYS_mprotect, start, length, PROT_READ | PROT_WRITE) != 0) return;
  original = narrow;
  wrap_entries(narrow);
  wrap_entries(wide);
  if (!was_writable) raw_call(SYS_mprotect, start, length, PROT_READ);
}

[[gnu::constructor]] void wrap_stdio() {
  const int errno_before = errno;
  auto* const narrow = static_cast<JumpTable*>(::dlsym(RTLD_NEXT, "_IO_file_jumps"));
  auto* const wide = static_cast<JumpTable*>(::dlsym(RTLD_NEXT, "_IO_wfile_jumps"));
  if (narrow != nullptr && wide != nullptr &&
      std::bit_cast<void*>(narrow->read) == ::dlsym(RTLD_NEXT, "_IO_file_read")) {
    wrap_tables(*narrow, *wide);
  }
  errno = errno_before;
}

}  // namespace
}  // namespace devgate::preload
