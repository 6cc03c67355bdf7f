// Copies an event's interrupts from WatchInterrupts into an eventfd. The call lasts as long as the
// event, because cancelling one can lose a count that is on its way.
#pragma once

#include <atomic>

#include "client/core/transport.h"
#include "client/grpc/call.h"
#include "client/grpc/wire.h"

namespace devgate::library {

class Watch final : public Interrupts {
 public:
  Watch(const Channel& channel, std::atomic<int>& watches)
      : call_(channel, "WatchInterrupts"), watches_(watches), place_(++watches) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() override {
    call_.cancel();
    if (thread_.joinable()) thread_.join();
    --watches_;
  }

  Status start(int32_t event) {
    // The gate takes about 128 calls at once, and ioctls need some of them.
    constexpr int kMaxWatches = 96;
    if (place_ > kMaxWatches) {
      return failure(EMFILE, "client.busy", "Over gRPC, a platform has at most 96 events.");
    }
    RETURN_IF_FAILED(make_eventfd(counter_));
    RETURN_IF_FAILED(make_eventfd(ended_));
    call_.send(wire::Writer().number(1, event).text());
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { run(); });
    return nullptr;
  }

  int counter() const override { return counter_.get(); }
  pollfd end() const override { return {ended_.get(), POLLIN, 0}; }
  Status why_ended() const override {
    return has_failure_ ? copy_of(failure_.get()) : disconnected();
  }

 private:
  void run() {
    try {
      while (const auto interrupt = call_.receive()) {
        ::eventfd_write(counter_.get(), wire::Reader(*interrupt).number(2));
      }
      failure_ = call_.finish();
      has_failure_ = failure_ != nullptr;
    } catch (const std::bad_alloc&) {
      call_.cancel();
    }
    ::eventfd_write(ended_.get(), 1);
  }

  Call call_;
  std::atomic<int>& watches_;
  int place_;
  Fd counter_;
  Fd ended_;
  Status failure_;
  std::atomic<bool> has_failure_ = false;
  std::thread thread_;
};

}  // namespace devgate::library
