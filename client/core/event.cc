#include "client/core/event.h"

#include <array>
#include <chrono>

#include "client/core/boundary.h"
#include "client/core/device.h"

using namespace devgate::library;

Status Event::wait(int64_t timeout_ns, int cancel, uint64_t* count) const {
  constexpr int64_t kSecond = 1'000'000'000;
  const auto began = std::chrono::steady_clock::now();
  std::array<pollfd, 3> watched{
      {{interrupts->counter(), POLLIN, 0}, interrupts->end(), {cancel, POLLIN, 0}}};
  for (;;) {
    const std::chrono::nanoseconds spent = std::chrono::steady_clock::now() - began;
    const int64_t left = timeout_ns > spent.count() ? timeout_ns - spent.count() : 0;
    const timespec timeout{left / kSecond, left % kSecond};
    if (::ppoll(watched.data(), watched.size(), timeout_ns < 0 ? nullptr : &timeout, nullptr) < 0) {
      if (errno == EINTR) continue;
      return system_failure("ppoll");
    }
    if (watched[2].revents != 0) return cancelled();
    // The read fails if another thread took the count first.
    if (eventfd_t taken = 0; ::eventfd_read(interrupts->counter(), &taken) == 0) {
      if (count) *count = taken;
      return nullptr;
    }
    if (errno != EAGAIN) return system_failure("read");
    if (watched[1].revents != 0) return interrupts->why_ended();
    if (timeout_ns >= 0 && left == 0) {
      return failure(ETIMEDOUT, "client.timeout", "No interrupt came in time.");
    }
  }
}

devgate_status* devgate_event_create(devgate_device* device, devgate_event** event) {
  return create(device, event, [&](devgate_event& made) -> Status {
    made.state = std::make_shared<Event>(made.connection);
    int32_t number = 0;
    Status failed = made.connection->transport->create_event(device->state->number(), number,
                                                             made.state->interrupts);
    // The handle is owned even after a failure, so that an event that cannot be watched is closed.
    if (number != 0) RETURN_IF_FAILED(made.state->handle.own(number));
    return failed;
  });
}

void devgate_event_destroy(devgate_event* event) { destroy(event); }

int32_t devgate_event_number(const devgate_event* event) { return event->state->handle.number(); }

int devgate_event_fd(const devgate_event* event) {
  return event->connection->inherited() ? -1 : event->state->interrupts->counter();
}

devgate_status* devgate_event_wait(devgate_event* event, int64_t timeout_ns, uint64_t* count) {
  return enter([&] { return event->state->wait(timeout_ns, -1, count); }, event);
}
