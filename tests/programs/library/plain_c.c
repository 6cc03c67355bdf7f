/* The library from C99, with bad arguments too. */
#include <devgate/devgate.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RESET 0x4008DC00
#define MAP_BUFFER 0x4020DC08

static void expect(int code, devgate_status* status) {
  if (devgate_status_code(status) != code) {
    fprintf(stderr, "wanted errno %d, got '%s'\n", code, devgate_status_message(status));
    exit(1);
  }
  devgate_status_destroy(status);
}

static int print_failure(void* context, const devgate_status* failure) {
  (void)context;
  puts(devgate_status_message(failure));
  return 0;
}

int main(void) {
  const char* name = getenv("TRANSPORT");
  const int transport =
      name && strcmp(name, "grpc") == 0 ? DEVGATE_TRANSPORT_GRPC : DEVGATE_TRANSPORT_RING;
  devgate_platform* platform;
  devgate_device* device;
  devgate_device* twin;
  devgate_memory* buffer;
  devgate_stream* stream;
  uint64_t map[4] = {0, 4096, 0, 0};

  expect(EINVAL, devgate_platform_connect(NULL, 7, &platform));
  expect(EINVAL, devgate_platform_connect(NULL, transport, NULL));
  expect(0, devgate_platform_connect(NULL, transport, &platform));
  const char* node = devgate_info_node(devgate_platform_device_info(platform, 0), 0);
  expect(EINVAL, devgate_device_open(platform, NULL, DEVGATE_ACCESS_READ, &device));
  expect(EINVAL, devgate_device_open(platform, node, 0, &device));
  expect(0, devgate_device_open(platform, node, DEVGATE_ACCESS_READ_WRITE, &device));
  expect(EBADF, devgate_device_adopt(device, devgate_device_number(device), &twin));
  expect(EINVAL, devgate_device_ioctl(device, MAP_BUFFER, NULL, sizeof map, NULL, 0, NULL));
  expect(0, devgate_memory_allocate(device, 4096, &buffer));
  expect(EINVAL, devgate_memory_read(buffer, 0, NULL, 1));
  map[2] = devgate_memory_dma_address(buffer);
  expect(0, devgate_device_ioctl(device, MAP_BUFFER, map, sizeof map, NULL, 0, NULL));

  expect(0, devgate_stream_create(platform, &stream));
  expect(0, devgate_stream_ioctl_value(stream, device, RESET, 3, NULL));
  expect(0, devgate_stream_callback(stream, print_failure, NULL));
  devgate_platform_destroy(platform);
  devgate_device_destroy(device);
  devgate_device_destroy(twin);
  expect(EINVAL, devgate_stream_synchronize(stream));
  devgate_stream_destroy(stream);
  devgate_memory_destroy(buffer);
  return 0;
}
