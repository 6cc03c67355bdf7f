// The preload library's hooks miss a madvise that a program makes by inline assembly, and a madvise
// that drops private pages would do nothing to a memfd. So userfaultfd reports such a call, and the
// tracer makes the thread repeat it from the stub.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "proxy/os/epoll.h"
#include "proxy/os/userfaultfd.h"
#include "proxy/worker/task/tracer_client.h"

namespace devgate::adoption {

// It starts a thread, so it must last as long as the process.
class Discards {
 public:
  // A process's userfaultfd, and where that process has its stub.
  struct Source {
    os::Userfaultfd userfaultfd;
    pid_t process = 0;
    uint64_t code = 0;
    uint64_t pages = 0;
  };

  explicit Discards(task::TracerClient& tracer) : tracer_(tracer) {}

  // Serves the source for as long as another owner keeps it. Register no memory if this fails.
  SysResult<> add(const std::shared_ptr<const Source>& source);

 private:
  void serve(const os::Epoll& epoll);
  bool serve_one_of(int descriptor);

  task::TracerClient& tracer_;
  std::mutex mutex_;
  std::shared_ptr<const os::Epoll> epoll_;              // made when first needed, with its thread
  std::map<int, std::weak_ptr<const Source>> sources_;  // by descriptor
};

}  // namespace devgate::adoption
