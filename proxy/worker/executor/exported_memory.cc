// Only the kernel knows whether a file is still mapped anywhere. These are the ways to ask it.
#include "proxy/worker/executor/exported_memory.h"

#include <fcntl.h>

#include <optional>

#include "proxy/os/epoll.h"
#include "proxy/os/process.h"

namespace devgate::executor {
namespace {

class ExportedFile final : public drivers::ExportedMemory {
 public:
  explicit ExportedFile(os::UniqueFd file) : file_(std::move(file)), number_(file_.get()) {}

  int descriptor() const override { return file_.get(); }

  bool retire() override {
    if (!trace_) {
      // A memfd takes this seal only if it has no mapping that could be made writable.
      if (::fcntl(number_, F_ADD_SEALS, F_SEAL_WRITE) == 0) return true;
      auto trace = errno == EBUSY ? fail(EBUSY) : os::Epoll::make();
      if (!trace || !trace->add(number_, 0, 0)) return false;
      trace_ = std::move(*trace);
      file_ = {};
    }
    // An epoll forgets a file when its last reference goes, and each mapping is one.
    const auto found = os::is_file_in_epoll(::getpid(), trace_->get(), trace_->get(), number_);
    return !found && found.error() == Errno{ENOENT};
  }

 private:
  os::UniqueFd file_;
  int number_;
  std::optional<os::Epoll> trace_;
};

}  // namespace

std::unique_ptr<drivers::ExportedMemory> export_memory(os::UniqueFd file) {
  return std::make_unique<ExportedFile>(std::move(file));
}

}  // namespace devgate::executor
