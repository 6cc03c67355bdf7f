#include "proxy/os/files.h"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <array>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <memory>

#include "policy/base/cast.h"

namespace devgate::os {

SysResult<UniqueFd> open_at(int dir, const std::string& path, int flags, mode_t mode) {
  return sys_fd(::openat(dir, path.c_str(), flags | O_CLOEXEC, mode));
}

SysResult<UniqueFd> resolve_in_root(int root, const std::string& path, bool follow_last) {
  open_how how{};
  how.flags = as_register(O_PATH | O_CLOEXEC | (follow_last ? 0 : O_NOFOLLOW));
  how.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS;
  // The kernel fails a walk through ".." with EAGAIN if anything on the host is renamed meanwhile.
  for (int tries = 1;; ++tries) {
    auto found = sys_fd(::syscall(SYS_openat2, root, path.c_str(), &how, sizeof(how)));
    if (found || found.error() != Errno{EAGAIN} || tries == 1000) return found;
  }
}

SysResult<UniqueFd> open_without_links(const std::string& path, int flags, mode_t mode) {
  const open_how how{as_register(flags | O_CLOEXEC), mode, RESOLVE_NO_SYMLINKS};
  return sys_fd(::syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof(how)));
}

SysResult<UniqueFd> duplicate(int descriptor, int lowest) {
  return sys_fd(::fcntl(descriptor, F_DUPFD_CLOEXEC, lowest));
}

SysResult<> set_flags(int descriptor, int flags) {
  TRY(sys(::fcntl(descriptor, F_SETFL, flags)));
  return {};
}

SysResult<> set_mode(int descriptor, mode_t mode) {
  TRY(sys(::fchmod(descriptor, mode)));
  return {};
}

SysResult<struct stat> status_of(int descriptor) {
  struct stat status{};
  // glibc's fstat calls newfstatat, whose path no seccomp filter can check.
  TRY(sys(::syscall(SYS_fstat, descriptor, &status)));
  return status;
}

SysResult<struct stat> status_at(int dir, const std::string& path) {
  struct stat status{};
  TRY(sys(::fstatat(dir, path.c_str(), &status, 0)));
  return status;
}

SysResult<std::string> read_link(int dir, const std::string& path) {
  std::array<char, PATH_MAX> target{};
  const ssize_t length = TRY(sys(::readlinkat(dir, path.c_str(), target.data(), target.size())));
  return std::string(target.data(), static_cast<size_t>(length));
}

SysResult<std::vector<std::string>> list_dir(int dir, const std::string& path) {
  UniqueFd opened = TRY(open_at(dir, path, O_RDONLY | O_DIRECTORY));
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(opened.get()), &::closedir);
  if (!stream) return fail(errno);
  opened.release();
  std::vector<std::string> names;
  while (const dirent* entry = ::readdir(stream.get())) {
    const std::string name = entry->d_name;
    if (name != "." && name != "..") names.push_back(name);
  }
  return names;
}

SysResult<> make_dirs(const std::string& path, mode_t mode) {
  std::filesystem::path so_far;
  for (const auto& part : std::filesystem::path(path)) {
    so_far /= part;
    if (::mkdir(so_far.c_str(), mode) == 0) {
      TRY(sys(::chmod(so_far.c_str(), mode)));
    } else if (errno != EEXIST) {
      return fail(errno);
    }
  }
  return {};
}

SysResult<> make_link(const std::string& path, const std::string& target) {
  TRY(sys(::symlink(target.c_str(), path.c_str())));
  return {};
}

SysResult<> make_node(const std::string& path, mode_t type_and_mode, dev_t number) {
  TRY(sys(::mknod(path.c_str(), type_and_mode, number)));
  TRY(sys(::chmod(path.c_str(), type_and_mode & ALLPERMS)));
  return {};
}

SysResult<size_t> read_at(int descriptor, uint64_t offset, std::span<std::byte> data) {
  return TRY(sys(::pread(descriptor, data.data(), data.size(), as_signed(offset))));
}

SysResult<size_t> write_at(int descriptor, uint64_t offset, std::span<const std::byte> data) {
  return TRY(sys(::pwrite(descriptor, data.data(), data.size(), as_signed(offset))));
}

SysResult<> write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written < 0 && errno == EINTR) continue;
    text.remove_prefix(static_cast<size_t>(TRY(sys(written))));
  }
  return {};
}

SysResult<> end_torn_line(int descriptor) {
  const struct stat status = TRY(status_of(descriptor));
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return {};
  const UniqueFd file = TRY(open_file("/proc/self/fd/" + std::to_string(descriptor), O_RDONLY));
  std::byte last{};
  TRY(read_at(file.get(), static_cast<uint64_t>(status.st_size - 1), {&last, 1}));
  return last == std::byte{'\n'} ? SysResult<>() : write_all(descriptor, "\n");
}

SysResult<std::string> read_all(int descriptor, size_t limit) {
  std::string text;
  std::array<char, 4096> block{};
  for (;;) {
    const ssize_t length = ::read(descriptor, block.data(), block.size());
    if (length < 0 && errno == EINTR) continue;
    if (TRY(sys(length)) == 0) return text;
    text.append(block.data(), static_cast<size_t>(length));
    if (text.size() > limit) return fail(EFBIG);
  }
}

SysResult<std::string> read_file(int dir, const std::string& path) {
  const UniqueFd file = TRY(open_at(dir, path, O_RDONLY));
  return read_all(file.get());
}

SysResult<> write_file(const std::string& path, std::string_view text, int flags) {
  constexpr mode_t kMode = 0644;
  const UniqueFd file = TRY(open_file(path, O_WRONLY | flags, kMode));
  if ((flags & O_CREAT) != 0) TRY(set_mode(file.get(), kMode));
  return write_all(file.get(), text);
}

SysResult<> replace_file(const std::string& path, std::string_view text, Durability durability) {
  const std::string draft = path + ".new";
  const UniqueFd file = TRY(open_file(draft, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  TRY(write_all(file.get(), text));
  if (durability == Durability::kOnDisk) TRY(sys(::fsync(file.get())));
  TRY(sys(::rename(draft.c_str(), path.c_str())));
  if (durability == Durability::kInMemory) return {};
  const UniqueFd dir = TRY(open_file(std::filesystem::path(path).parent_path(), O_RDONLY));
  TRY(sys(::fsync(dir.get())));
  return {};
}

SysResult<UniqueFd> make_memfd(const char* name, uint64_t size, unsigned flags) {
  UniqueFd memfd = TRY(sys_fd(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | flags)));
  TRY(sys(::ftruncate(memfd.get(), as_signed(size))));
  TRY(sys(::fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW)));
  TRY(set_mode(memfd.get(), 0));
  return memfd;
}

SysResult<UniqueFd> memfd_holding(std::string_view text) {
  UniqueFd memfd = TRY(make_memfd("devgate", text.size()));
  if (TRY(write_at(memfd.get(), 0, text_bytes(text))) != text.size()) return fail(ENOSPC);
  return memfd;
}

}  // namespace devgate::os
