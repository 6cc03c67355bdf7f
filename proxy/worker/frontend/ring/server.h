// Serves one ring. The client can write to all of it at any time, so each header is copied once and
// nothing in it is used as an index before it has been checked.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>

#include "proto/ring.h"
#include "proxy/worker/frontend/ring/parts_caller.h"
#include "proxy/worker/gate/gate.h"

namespace devgate::frontend {

void write_error(const Refusal& refusal, ring::ErrorText& text);

class RingServer : public std::enable_shared_from_this<RingServer> {
 public:
  RingServer(gate::Gate& gate, const FindProxyFd& find_proxy_fd,
             std::shared_ptr<Connection> connection, os::Mapping memory, Charge charge);

  // Starts serving, on threads that keep this object alive until after `stop`.
  SysResult<> start();
  void stop();

 private:
  ring::Ring& ring() const;
  bool is_asked(size_t index) const;
  bool any_asked() const;
  void run();
  void dispatch(size_t index, MessageCaller& caller);
  Checked<gate::FileRef> file_of(const ring::Header& header) const;
  gate::Outcome serve(ring::Slot& slot, const ring::Header& header, gate::FileRef file,
                      MessageCaller& caller);
  gate::Outcome serve_in_parts(ring::Slot& slot, const ring::Header& header, gate::FileRef file);

  gate::Gate& gate_;
  const FindProxyFd& find_proxy_fd_;
  std::shared_ptr<Connection> connection_;
  PartsCaller parts_{*connection_, find_proxy_fd_};  // for the ring's own thread alone
  os::Mapping memory_;
  Charge charge_;
  std::atomic<bool> stopping_ = false;
  std::array<std::atomic<bool>, ring::kSlots> elsewhere_{};  // being served by a thread of its own
  int client_cpu_ = -1;
  ring::Op last_op_ = ring::Op::kIoctl;
};

}  // namespace devgate::frontend
