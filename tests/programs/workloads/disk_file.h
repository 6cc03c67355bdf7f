#pragma once

#include <cstdlib>
#include <filesystem>

#include "tests/programs/workloads/workload.h"

namespace workload {

// A file in $TMPDIR, full of one byte. That folder should be on a disk: tmpfs has no real O_DIRECT,
// and its pages can be write-protected in ways that a disk's cannot.
class DiskFile {
 public:
  DiskFile(size_t size, char value) {
    const std::string chunk(std::min(size, size_t{1} << 20), value);
    for (size_t done = 0; done < size; done += chunk.size()) {
      const ssize_t written = Check(write(fd(), chunk.data(), chunk.size()), "write");
      Expect(static_cast<size_t>(written) == chunk.size(), "the disk is full");
    }
  }
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;
  ~DiskFile() { unlink(path_.c_str()); }

  [[nodiscard]] int fd() const { return fd_.get(); }

  [[nodiscard]] Fd OpenDirect() const {
    Check(fdatasync(fd()), "fdatasync");
    return {open(path_.c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC), "open with O_DIRECT"};
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "data-XXXXXX";
  Fd fd_{mkostemp(path_.data(), O_CLOEXEC), "mkostemp"};
};

}  // namespace workload
