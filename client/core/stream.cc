// Turns each call on a stream into a step of its queue.
#include "client/core/boundary.h"
#include "client/core/device.h"
#include "client/core/event.h"
#include "client/core/queue.h"
#include "client/core/timer.h"
#include "client/core/transfer.h"

using namespace devgate::library;

struct devgate_stream : Object<Queue> {};  // NOLINT(readability-identifier-naming)

namespace {

// Adds a step that is skipped once the stream has failed.
template <class Work>
Status add(const devgate_stream& stream, Work work) {
  stream.state->add([step = std::move(work)](const devgate_status* failed) -> Status {
    return failed ? nullptr : step();
  });
  return nullptr;
}

devgate_status* add_mark(devgate_stream* stream, devgate_timer* timer, void (Timer::*mark)()) {
  const auto work = [&] {
    return add(*stream, [mark, marked = timer->state]() -> Status {
      (*marked.*mark)();
      return nullptr;
    });
  };
  return enter(work, stream, timer);
}

}  // namespace

devgate_status* devgate_stream_create(devgate_platform* platform, devgate_stream** stream) {
  return create(platform, stream, [](devgate_stream& made) {
    made.state = std::make_shared<Queue>();
    return made.state->start();
  });
}

void devgate_stream_destroy(devgate_stream* stream) {
  if (stream && !stream->connection->inherited()) stream->state->stop();
  destroy(stream);
}

devgate_status* devgate_stream_ioctl_value(devgate_stream* stream, devgate_device* device,
                                           uint32_t request, uint64_t value, int64_t* result) {
  const auto work = [&] {
    return add(*stream, [=, file = device->state] {
      return run_ioctl(*file, {request, false, value}, result);
    });
  };
  return enter(work, stream, device);
}

devgate_status* devgate_stream_ioctl(devgate_stream* stream, devgate_device* device,
                                     uint32_t request, void* data, size_t size,
                                     const devgate_nested* nested, size_t nested_count,
                                     int64_t* result) {
  const auto work = [&]() -> Status {
    RETURN_IF_FAILED(check_buffers(data, size, nested, nested_count));
    return add(*stream, [=, file = device->state,
                         list = std::vector<devgate_nested>(nested, nested + nested_count)] {
      return run_ioctl(*file, {request, true, 0, bytes_at(data, size), list}, result);
    });
  };
  return enter(work, stream, device);
}

devgate_status* devgate_stream_transfer(devgate_stream* stream, devgate_transfer* transfer) {
  return enter([&] { return add(*stream, transfer->state->snapshot()); }, stream, transfer);
}

devgate_status* devgate_stream_wait_event(devgate_stream* stream, devgate_event* event,
                                          int64_t timeout_ns, uint64_t* count) {
  const auto work = [&] {
    return add(*stream, [=, awaited = event->state, cancel = stream->state->cancel_fd()] {
      return awaited->wait(timeout_ns, cancel, count);
    });
  };
  return enter(work, stream, event);
}

devgate_status* devgate_stream_wait_stream(devgate_stream* stream, devgate_stream* other) {
  const auto work = [&]() -> Status {
    stream->state->add_wait_for(*other->state);
    return nullptr;
  };
  return enter(work, stream, other);
}

devgate_status* devgate_stream_callback(devgate_stream* stream, devgate_callback callback,
                                        void* context) {
  const auto work = [&]() -> Status {
    if (!callback) return bad_argument("The callback is null.");
    stream->state->add([=](const devgate_status* failed) -> Status {
      const int code = callback(context, failed);
      return code == 0 ? nullptr : failure(code, "client.callback", "A host callback failed.");
    });
    return nullptr;
  };
  return enter(work, stream);
}

devgate_status* devgate_stream_start_timer(devgate_stream* stream, devgate_timer* timer) {
  return add_mark(stream, timer, &Timer::start);
}

devgate_status* devgate_stream_stop_timer(devgate_stream* stream, devgate_timer* timer) {
  return add_mark(stream, timer, &Timer::stop);
}

devgate_status* devgate_stream_synchronize(devgate_stream* stream) {
  return enter([&] { return stream->state->synchronize(); }, stream);
}
