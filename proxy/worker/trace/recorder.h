// Sends a worker's trace to its readers. Any number of threads may use it at once.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "proxy/ipc/spec.h"
#include "proxy/worker/gate/executor.h"
#include "proxy/worker/gate/request_observer.h"
#include "proxy/worker/trace/entry.h"

namespace devgate::trace {

class Recorder final : public gate::RequestObserver {
 public:
  explicit Recorder(const ipc::SandboxRecord& sandbox);

  // The trace goes to this stream socket from now on. A socket that is not read for 5 s is closed.
  SysResult<> add_reader(os::UniqueFd socket);
  bool has_seen_a_request() const { return has_seen_a_request_; }
  // Tells the readers that nothing more will come.
  void finish();

  // Wraps `make`, so that its executors' replies and exits are recorded.
  gate::MakeExecutor watching(gate::MakeExecutor make);

  std::unique_ptr<gate::Caller> observe(const gate::Request& request,
                                        gate::Caller& caller) override;
  void closing(const gate::OpenFile& file) override;

  void write(const Entry& entry);
  // Returns a new id, whose close is recorded when `charge` is released.
  uint64_t follow(Charge& charge);
  Client client_of(const gate::ClientLiveness& liveness);

 private:
  ipc::SandboxRecord sandbox_;
  std::atomic<bool> has_readers_ = false;
  std::atomic<bool> has_seen_a_request_ = false;
  std::atomic<uint64_t> last_handle_ = uint64_t{1} << 62;  // far above any file's id
  std::mutex mutex_;
  std::vector<os::UniqueFd> readers_;
  std::map<const void*, uint64_t> connections_;  // numbers, so that no address is recorded
};

}  // namespace devgate::trace
