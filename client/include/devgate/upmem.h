/* libdevgate on UPMEM's v1A and v1B ranks. The conventions of devgate.h hold here. */
#ifndef DEVGATE_UPMEM_H
#define DEVGATE_UPMEM_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include "devgate/devgate.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct devgate_upmem_set devgate_upmem_set;

enum { DEVGATE_UPMEM_INTERFACES = 8, DEVGATE_UPMEM_DPUS_PER_RANK = 64 };

/* What each DPU has. Sizes are in bytes, and an instruction counts as 8. */
typedef struct devgate_upmem_chip {
  uint32_t id;
  uint32_t threads;
  uint32_t mram_size;
  uint32_t wram_size;
  uint32_t iram_size;
} devgate_upmem_chip;

/* Set: whole ranks of one kind of chip, or one DPU. Its DPUs are numbered from 0, rank by rank.
 * Number n of a rank is member n / 8 of control interface n % 8. Calls take turns on each rank. */

/* Opens, resets and configures the ranks. With a count of 0, it takes all that were granted. */
devgate_status* devgate_upmem_set_open(devgate_platform* platform, const char* const* nodes,
                                       size_t count, devgate_upmem_set** set);
/* These two make a set of a part of `set`. A rank closes with the last set that has any of it. */
devgate_status* devgate_upmem_set_rank(devgate_upmem_set* set, size_t index,
                                       devgate_upmem_set** rank);
devgate_status* devgate_upmem_set_dpu(devgate_upmem_set* set, size_t index,
                                      devgate_upmem_set** dpu);
void devgate_upmem_set_destroy(devgate_upmem_set* set);
size_t devgate_upmem_set_dpu_count(const devgate_upmem_set* set);
const devgate_upmem_chip* devgate_upmem_set_chip(const devgate_upmem_set* set);
/* As devgate_memory_allocate. An MRAM transfer copies nothing for a DPU whose bytes are one
 * 8-aligned span of this buffer's data, on any set that stems from the same open. */
devgate_status* devgate_upmem_set_allocate(devgate_upmem_set* set, uint64_t size,
                                           devgate_memory** buffer);

/* Transfers move all their bytes, or fail; by then they may have moved some. Host memory needs no
 * alignment. Offsets and sizes are multiples of 8, or in WRAM of 4. An instruction is the low 48
 * bits of a uint64_t. WRAM and IRAM are reached by commands, a word at a time, and so are far
 * slower than MRAM.
 *
 * MRAM bytes that are not in a buffer from devgate_upmem_set_allocate are copied. Over the ring
 * they pass through a DMA buffer of about 1 MiB, which each rank takes from the quota at its first
 * such transfer. Over gRPC, or if that buffer is refused, they travel with the ioctls, about 1 MiB
 * at a time.
 *
 * An MRAM bank belongs either to the host or to its DPU, and the banks of DPUs n and n ^ 8 change
 * sides together. The library moves them as needed, and shields the DPUs that a write leaves out.
 * It refuses a transfer that would take a running DPU's bank. */

enum { DEVGATE_UPMEM_MRAM = 0, DEVGATE_UPMEM_WRAM = 1, DEVGATE_UPMEM_IRAM = 2 };

/* The same bytes to every DPU. */
devgate_status* devgate_upmem_set_broadcast(devgate_upmem_set* set, int memory, uint64_t offset,
                                            const void* from, size_t size);
/* These two take a pointer to `size` bytes for each DPU of the set. Null skips one. */
devgate_status* devgate_upmem_set_write(devgate_upmem_set* set, int memory, uint64_t offset,
                                        const void* const* from, size_t size);
devgate_status* devgate_upmem_set_read(devgate_upmem_set* set, int memory, uint64_t offset,
                                       void* const* to, size_t size);

/* Host memory, of any size. */
typedef struct devgate_upmem_block {
  size_t dpu;
  void* data;
  size_t size;
} devgate_upmem_block;

/* Each DPU's blocks, in the order given, lie end to end in its MRAM from `offset`. Their total is a
 * multiple of 8, and may differ from DPU to DPU. */
devgate_status* devgate_upmem_set_write_blocks(devgate_upmem_set* set, uint64_t offset,
                                               const devgate_upmem_block* blocks, size_t count);
devgate_status* devgate_upmem_set_read_blocks(devgate_upmem_set* set, uint64_t offset,
                                              const devgate_upmem_block* blocks, size_t count);

/* Programs. */

enum {
  DEVGATE_UPMEM_IDLE = 0,
  DEVGATE_UPMEM_RUNNING = 1,
  DEVGATE_UPMEM_BREAKPOINT_FAULT = 2,
  DEVGATE_UPMEM_DMA_FAULT = 3,
  DEVGATE_UPMEM_MEMORY_FAULT = 4,
  DEVGATE_UPMEM_OTHER_FAULT = 5 /* such as a halt by the host; it has no thread */
};

typedef struct devgate_upmem_state {
  int kind;
  uint32_t thread; /* that raised the fault */
} devgate_upmem_state;

/* Starts that thread of every DPU at the first instruction. They must all be idle. */
devgate_status* devgate_upmem_set_boot(devgate_upmem_set* set, uint32_t thread);
/* Stores a state for each DPU, and does not wait. A fault is reported until the DPU is stopped, and
 * its MRAM can be read meanwhile. */
devgate_status* devgate_upmem_set_poll(devgate_upmem_set* set, devgate_upmem_state* states);
/* Ends all threads, and clears faults and notify bits. */
devgate_status* devgate_upmem_set_stop(devgate_upmem_set* set);

/* Raw commands, for a set that is one whole rank. */

/* A word for each control interface, or 0 for none. */
typedef struct devgate_upmem_command {
  uint64_t words[DEVGATE_UPMEM_INTERFACES];
} devgate_upmem_command;

/* Sends them in order, with no other call between them, and stops at the first that is refused.
 * Unless `results` is null, it gets what the interfaces show after each. A batch cannot count on
 * the structure or the selection that an earlier call left.
 *
 * The gate waits for each word to be acknowledged, so a command costs one ioctl, and its result
 * another if it is wanted. Over gRPC, up to 1024 ioctls share a round trip. */
devgate_status* devgate_upmem_set_send(devgate_upmem_set* rank,
                                       const devgate_upmem_command* commands, size_t count,
                                       devgate_upmem_command* results);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
