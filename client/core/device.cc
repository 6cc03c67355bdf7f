#include "client/core/device.h"

#include "client/core/boundary.h"

using namespace devgate::library;

Status devgate::library::check_buffers(const void* data, size_t size, const devgate_nested* nested,
                                       size_t count) {
  if ((!data && size > 0) || (!nested && count > 0)) return bad_argument("A buffer is null.");
  if (count > kMaxNested) return bad_argument("An ioctl has at most 255 nested buffers.", E2BIG);
  size_t total = std::min(size, kMaxBytes + 1);
  for (const devgate_nested& buffer : std::span(nested, count)) {
    if (!buffer.data) return bad_argument("A buffer is null.");
    total += std::min(buffer.size, kMaxBytes + 1);
  }
  if (total > kMaxBytes) return bad_argument("An ioctl's buffers hold at most 1 MiB.", E2BIG);
  return nullptr;
}

devgate_status* devgate_device_open(devgate_platform* platform, const char* node, int access,
                                    devgate_device** device) {
  return create(platform, device, [&](devgate_device& made) -> Status {
    if (!node) return bad_argument("The node is null.");
    if (access != DEVGATE_ACCESS_READ && access != DEVGATE_ACCESS_READ_WRITE) {
      return bad_argument("The access is unknown.");
    }
    made.state = std::make_shared<Handle>(made.connection);
    int32_t file = 0;
    RETURN_IF_FAILED(made.state->transport().open(node, access == DEVGATE_ACCESS_READ_WRITE, file));
    return made.state->own(file);
  });
}

devgate_status* devgate_device_adopt(devgate_device* device, int64_t number,
                                     devgate_device** file) {
  return create(device, file, [&](devgate_device& made) {
    made.state = std::make_shared<Handle>(made.connection);
    return made.state->own(number);
  });
}

void devgate_device_destroy(devgate_device* device) { destroy(device); }

int32_t devgate_device_number(const devgate_device* device) { return device->state->number(); }

devgate_status* devgate_device_ioctl_value(devgate_device* device, uint32_t request, uint64_t value,
                                           int64_t* result) {
  return enter([&] { return run_ioctl(*device->state, {request, false, value}, result); }, device);
}

devgate_status* devgate_device_ioctl(devgate_device* device, uint32_t request, void* data,
                                     size_t size, const devgate_nested* nested, size_t nested_count,
                                     int64_t* result) {
  const auto work = [&]() -> Status {
    RETURN_IF_FAILED(check_buffers(data, size, nested, nested_count));
    const Ioctl call{request, true, 0, bytes_at(data, size), {nested, nested_count}};
    return run_ioctl(*device->state, call, result);
  };
  return enter(work, device);
}
