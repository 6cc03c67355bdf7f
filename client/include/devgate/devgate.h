/* libdevgate: a sandbox's devices, through the shared-memory ring or through gRPC.
 *
 * - A function that can fail returns a status: null for success, or else one that the caller
 *   destroys. Where it would have made an object, it stores null.
 * - Any thread may call any function, but not on an object that another thread is destroying.
 * - Objects keep what they depend on alive, so they can be destroyed in any order. Destroying null
 *   does nothing.
 * - In a forked child, calls on the parent's objects fail with the rule "client.forked", and
 *   destroying them is safe.
 * - Accessors cannot fail. They take no null object, and what they return lasts as long as it does.
 */
#ifndef DEVGATE_DEVGATE_H
#define DEVGATE_DEVGATE_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct devgate_status devgate_status;
typedef struct devgate_platform devgate_platform;
typedef struct devgate_info devgate_info;
typedef struct devgate_device devgate_device;
typedef struct devgate_memory devgate_memory;
typedef struct devgate_event devgate_event;
typedef struct devgate_transfer devgate_transfer;
typedef struct devgate_timer devgate_timer;
typedef struct devgate_stream devgate_stream;

/* The library's release, such as "0.4.0". */
const char* devgate_version(void);

/* Status: why a call failed. These accessors also take null, and then give 0 or "". */

/* The Linux errno. */
int devgate_status_code(const devgate_status* status);
/* The rule that refused the call. Empty for a driver's errno; "client.*" for the library's own. */
const char* devgate_status_rule(const devgate_status* status);
const char* devgate_status_reason(const devgate_status* status);
/* The offending value. */
const char* devgate_status_detail(const devgate_status* status);
/* All of the above, in one line for people. */
const char* devgate_status_message(const devgate_status* status);
void devgate_status_destroy(devgate_status* status);

/* Platform: one connection to the gate. */

enum {
  DEVGATE_TRANSPORT_AUTO = 0, /* the ring if it answers, or else gRPC */
  DEVGATE_TRANSPORT_RING = 1,
  DEVGATE_TRANSPORT_GRPC = 2
};

/* `socket` is the path of the gRPC socket, whichever the transport. Null stands for
 * $DEVGATE_GATE_SOCKET, or without it gate.sock in /dev/devgate or else /run/devgate. */
devgate_status* devgate_platform_connect(const char* socket, int transport,
                                         devgate_platform** platform);
void devgate_platform_destroy(devgate_platform* platform);
/* The one in use: never DEVGATE_TRANSPORT_AUTO. */
int devgate_platform_transport(const devgate_platform* platform);
size_t devgate_platform_device_count(const devgate_platform* platform);
/* Null past the last device. */
const devgate_info* devgate_platform_device_info(const devgate_platform* platform, size_t index);

/* Info: a granted device, and its place in the machine. An index past the end gives null or 0. */

const char* devgate_info_name(const devgate_info* info);
const char* devgate_info_profile(const devgate_info* info);
int devgate_info_is_model(const devgate_info* info);
/* Empty unless it is a PCI function. */
const char* devgate_info_pci_address(const devgate_info* info);
/* "vendor:device", in hex. */
const char* devgate_info_pci_id(const devgate_info* info);
/* -1 if unknown. */
int devgate_info_numa_node(const devgate_info* info);
size_t devgate_info_node_count(const devgate_info* info);
const char* devgate_info_node(const devgate_info* info, size_t index);
size_t devgate_info_region_count(const devgate_info* info);
const char* devgate_info_region_name(const devgate_info* info, size_t index);
/* The kind of descriptor that has the region, as the profile names it. */
const char* devgate_info_region_kind(const devgate_info* info, size_t index);
uint64_t devgate_info_region_offset(const devgate_info* info, size_t index);
/* An upper bound: the driver or the policy may allow less. */
uint64_t devgate_info_region_size(const devgate_info* info, size_t index);

/* A GPU as an HSA runtime would describe it, cut down to this sandbox's share. */
typedef struct devgate_agent {
  uint32_t index;          /* among the granted GPUs, in the order of the sandbox's topology */
  uint32_t max_wave_size;  /* in work-items */
  uint32_t max_queue_size; /* in packets */
  uint32_t cu_num;         /* the compute units that may be used */
  uint32_t simds_per_cu;
  uint32_t se_num; /* shader engines; a share is spread over them all */
  uint32_t shader_arrays_per_se;
  uint32_t waves_per_cu;
  uint32_t compute_units_per_sh; /* rounded down, perhaps to 0 */
  uint32_t wave_slots_per_simd;
  uint32_t pci_domain;
  uint32_t pci_location_id; /* bus << 8 | device << 3 | function */
  uint32_t gpu_id;          /* its name in the driver's ioctls */
  uint64_t vram_bytes;      /* this and the rest are the sandbox's limits */
  uint64_t gtt_bytes;       /* for all its GPUs together */
  uint32_t queues;
  uint32_t max_priority;
} devgate_agent;

/* Null unless the device is a GPU. */
const devgate_agent* devgate_info_agent(const devgate_info* info);
/* Such as "GPU", "gfx90a" and "gfx9". Empty unless the device is a GPU. */
const char* devgate_info_agent_type(const devgate_info* info);
const char* devgate_info_agent_name(const devgate_info* info);
const char* devgate_info_agent_gfxip(const devgate_info* info);

/* Device: an open file, from a node or from an ioctl. */

enum { DEVGATE_ACCESS_READ = 1, DEVGATE_ACCESS_READ_WRITE = 2 };

/* Memory that a pointer inside an ioctl's argument leads to. That pointer must equal `data`. */
typedef struct devgate_nested {
  void* data;
  size_t size;
} devgate_nested;

devgate_status* devgate_device_open(devgate_platform* platform, const char* node, int access,
                                    devgate_device** device);
void devgate_device_destroy(devgate_device* device);
/* What to put where an ioctl takes a descriptor of this file. */
int32_t devgate_device_number(const devgate_device* device);

/* An ioctl that takes a plain value. Here and below, `result` may be null. */
devgate_status* devgate_device_ioctl_value(devgate_device* device, uint32_t request, uint64_t value,
                                           int64_t* result);
/* An ioctl that takes a struct. On success, it and the nested buffers are as the driver left them,
 * so all must be writable. */
devgate_status* devgate_device_ioctl(devgate_device* device, uint32_t request, void* data,
                                     size_t size, const devgate_nested* nested, size_t nested_count,
                                     int64_t* result);
/* Takes ownership of the file whose number an ioctl on `device` returned, as VFIO's do. */
devgate_status* devgate_device_adopt(devgate_device* device, int64_t number, devgate_device** file);

/* Memory: a region of a device, or a DMA buffer. */

/* `size` bytes of the file from `offset`. The policy checks each read and write, not this call. */
devgate_status* devgate_memory_region(devgate_device* device, uint64_t offset, uint64_t size,
                                      devgate_memory** region);
/* Zeroed memory for DMA, paid for by the device's quota. `size` is a multiple of 4096. */
devgate_status* devgate_memory_allocate(devgate_device* device, uint64_t size,
                                        devgate_memory** buffer);
void devgate_memory_destroy(devgate_memory* memory);
uint64_t devgate_memory_size(const devgate_memory* memory);
/* What to put where an ioctl takes the address of this buffer. 0 for a region. */
uint64_t devgate_memory_dma_address(const devgate_memory* memory);
/* The very pages that the device sees. Null for a region, over gRPC, and in a forked child. */
void* devgate_memory_data(const devgate_memory* memory);
/* These move all `size` bytes, or fail; by then they may have moved some. */
devgate_status* devgate_memory_read(devgate_memory* memory, uint64_t offset, void* to, size_t size);
devgate_status* devgate_memory_write(devgate_memory* memory, uint64_t offset, const void* from,
                                     size_t size);

/* Event: a count of interrupts. */

#define DEVGATE_FOREVER INT64_C(-1)

devgate_status* devgate_event_create(devgate_device* device, devgate_event** event);
void devgate_event_destroy(devgate_event* event);
/* What to put where an ioctl takes an eventfd. */
int32_t devgate_event_number(const devgate_event* event);
/* For poll(2): readable while the count is above zero. Do not close it. -1 in a forked child. */
int devgate_event_fd(const devgate_event* event);
/* Waits until the count is above zero, and takes all of it; or fails with ETIMEDOUT. A negative
 * timeout never ends. `count` may be null. */
devgate_status* devgate_event_wait(devgate_event* event, int64_t timeout_ns, uint64_t* count);

/* Transfer: a list of copies of any size, which run in order, and can be run many times. Adding one
 * checks its bounds. Host memory is borrowed, and is touched only by a run. */

devgate_status* devgate_transfer_create(devgate_platform* platform, devgate_transfer** transfer);
void devgate_transfer_destroy(devgate_transfer* transfer);
devgate_status* devgate_transfer_add_read(devgate_transfer* transfer, devgate_memory* memory,
                                          uint64_t offset, void* to, size_t size);
devgate_status* devgate_transfer_add_write(devgate_transfer* transfer, devgate_memory* memory,
                                           uint64_t offset, const void* from, size_t size);
/* The two spans must not overlap. */
devgate_status* devgate_transfer_add_copy(devgate_transfer* transfer, devgate_memory* to,
                                          uint64_t to_offset, devgate_memory* from,
                                          uint64_t from_offset, uint64_t size);
/* Stops at the first copy that fails. */
devgate_status* devgate_transfer_run(devgate_transfer* transfer);

/* Timer: the host's time between two marks on streams. */

devgate_status* devgate_timer_create(devgate_platform* platform, devgate_timer** timer);
void devgate_timer_destroy(devgate_timer* timer);
/* Fails with EAGAIN until a start and then a stop have been reached. */
devgate_status* devgate_timer_elapsed(devgate_timer* timer, int64_t* nanoseconds);

/* Stream: steps that run in order on a thread of its own. The first failure sticks: later steps are
 * skipped, and devgate_stream_synchronize reports it. A call that adds a step fails only if the
 * step was not added. Memory that a step points to is borrowed until the stream has passed it. */

/* Called exactly once, even if the stream has failed or is being destroyed: `failure` then says so,
 * and is borrowed. It returns 0, or an errno that fails the stream. */
typedef int (*devgate_callback)(void* context, const devgate_status* failure);

devgate_status* devgate_stream_create(devgate_platform* platform, devgate_stream** stream);
/* Cancels waits and the steps that have not begun, and waits for the one that has. */
void devgate_stream_destroy(devgate_stream* stream);
devgate_status* devgate_stream_ioctl_value(devgate_stream* stream, devgate_device* device,
                                           uint32_t request, uint64_t value, int64_t* result);
/* The array `nested` is copied; the buffers in it are borrowed. */
devgate_status* devgate_stream_ioctl(devgate_stream* stream, devgate_device* device,
                                     uint32_t request, void* data, size_t size,
                                     const devgate_nested* nested, size_t nested_count,
                                     int64_t* result);
/* Runs the copies that `transfer` holds now. */
devgate_status* devgate_stream_transfer(devgate_stream* stream, devgate_transfer* transfer);
/* As devgate_event_wait. The timeout counts from when the step begins. */
devgate_status* devgate_stream_wait_event(devgate_stream* stream, devgate_event* event,
                                          int64_t timeout_ns, uint64_t* count);
/* Waits for the steps that `other` holds now, and fails if one of them does. */
devgate_status* devgate_stream_wait_stream(devgate_stream* stream, devgate_stream* other);
devgate_status* devgate_stream_callback(devgate_stream* stream, devgate_callback callback,
                                        void* context);
devgate_status* devgate_stream_start_timer(devgate_stream* stream, devgate_timer* timer);
devgate_status* devgate_stream_stop_timer(devgate_stream* stream, devgate_timer* timer);
/* Blocks the caller until the steps added so far have ended. */
devgate_status* devgate_stream_synchronize(devgate_stream* stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
