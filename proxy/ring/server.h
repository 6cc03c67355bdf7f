// Serves one ring. The client can write to all of it at any time, so each header is copied once and
// nothing in it is used as an index before it has been checked.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>

#include "proto/ring.h"
#include "proxy/gate/gate.h"
#include "proxy/ring/parts_caller.h"

namespace devgate {

void write_error(const Refusal& refusal, ring::ErrorText& text);

class RingServer : public std::enable_shared_from_this<RingServer> {
 public:
  RingServer(Gate& gate, const FindStandIn& find_stand_in, std::shared_ptr<Connection> connection,
             Mapping memory, Charge charge);

  // Starts serving, on threads that keep this object alive until after `stop`.
  SysResult<> start();
  void stop();

 private:
  ring::Ring& ring() const;
  bool is_asked(size_t index) const;
  bool any_asked() const;
  void run();
  void dispatch(size_t index, MessageCaller& caller);
  Checked<FileRef> file_of(const ring::Header& header) const;
  Outcome serve(ring::Slot& slot, const ring::Header& header, FileRef file, MessageCaller& caller);
  Outcome serve_in_parts(ring::Slot& slot, const ring::Header& header, FileRef file);

  Gate& gate_;
  const FindStandIn& find_stand_in_;
  std::shared_ptr<Connection> connection_;
  PartsCaller parts_{*connection_, find_stand_in_};  // for the ring's own thread alone
  Mapping memory_;
  Charge charge_;
  std::atomic<bool> stopping_ = false;
  std::array<std::atomic<bool>, ring::kSlots> elsewhere_{};  // being served by a thread of its own
  int client_cpu_ = -1;
  ring::Op last_op_ = ring::Op::kIoctl;
};

}  // namespace devgate
