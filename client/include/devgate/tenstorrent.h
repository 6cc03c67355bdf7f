/* libdevgate on Tenstorrent's Wormhole and Blackhole. The conventions of devgate.h hold here. */
#ifndef DEVGATE_TENSTORRENT_H
#define DEVGATE_TENSTORRENT_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include "devgate/devgate.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct devgate_tt_card devgate_tt_card;
typedef struct devgate_tt_window devgate_tt_window;

/* An address in a tile, with the coordinates that a window takes when translation is on. */
typedef struct devgate_tt_place {
  uint32_t noc; /* 0 or 1 */
  uint32_t x;
  uint32_t y;
  uint64_t address;
} devgate_tt_place;

/* Card: an open file and one checked window, which the calls on it take in turns.
 *
 * A transfer moves all `size` bytes, or fails; by then it may have moved some. One of no bytes
 * fails with the rule "client.empty-transfer".
 *
 * The window has the smallest size: 1 MiB on Wormhole, 2 MiB on Blackhole. The library aims it when
 * the target changes, and splits a transfer at its boundaries. The gate checks each piece, which is
 * at most 128 KiB over the ring and 1 MiB over gRPC. */

devgate_status* devgate_tt_card_open(devgate_platform* platform, const char* node,
                                     devgate_tt_card** card);
void devgate_tt_card_destroy(devgate_tt_card* card);
/* The largest NoC packet, in bytes: 8192 on Wormhole, 16384 on Blackhole. */
uint32_t devgate_tt_card_packet_size(const devgate_tt_card* card);
devgate_status* devgate_tt_card_read(devgate_tt_card* card, devgate_tt_place from, void* to,
                                     size_t size);
devgate_status* devgate_tt_card_write(devgate_tt_card* card, devgate_tt_place to, const void* from,
                                      size_t size);
/* Has a Tensix tile at either end move the bytes, in requests of at most a packet, and of at most
 * `max_request` unless that is 0. If the policy's limit is below a packet, pass that limit, or the
 * gate refuses the first request.
 *
 * - From Tensix L1, the source's NIU makes acknowledged writes, if the two addresses are equal
 *   modulo 16.
 * - From other memory to Tensix L1, the destination's NIU makes reads, if the addresses are equal
 *   modulo 32 on Wormhole, or 64 on Blackhole.
 * - Otherwise, or if the ends are named on different NoCs, the bytes go through the host.
 *
 * The call waits for each request by the NIU's counters, and gives up after about a second. It
 * overwrites the registers of the NIU's first initiator and advances its counters, so no code on
 * the tile and no other card object may use that NIU meanwhile. The two spans must not overlap,
 * which the library notices only if both name the tile alike. */
devgate_status* devgate_tt_card_copy(devgate_tt_card* card, devgate_tt_place to,
                                     devgate_tt_place from, uint64_t size, uint32_t max_request);

/* Window: DRAM, mapped into this process, so that loads and stores never reach the gate.
 *
 * - The process must be inside the sandbox, whichever transport it uses, since the library calls
 *   open and mmap. The gate's refusals then carry only an errno, and the audit log has the rule.
 * - Each takes a descriptor, and the smallest of the chip's windows that holds the span. So the
 *   span must not cross a multiple of the largest size: 16 MiB on Wormhole, 4 GiB on Blackhole.
 * - The mapping runs from the start of the chip's window to the end of the span.
 * - The gate never lets it be aimed elsewhere, since a forked child keeps the mapping. */

devgate_status* devgate_tt_window_map(devgate_tt_card* card, devgate_tt_place start, uint64_t size,
                                      devgate_tt_window** window);
void devgate_tt_window_destroy(devgate_tt_window* window);
/* The byte at `start`. A forked child keeps the mapping, whatever its parent does. */
void* devgate_tt_window_data(const devgate_tt_window* window);
uint64_t devgate_tt_window_size(const devgate_tt_window* window);

/* Tiles of data: 32 x 32 values in four faces of 16 x 16, which are top left, top right, bottom
 * left and bottom right, each row by row. A chunk is one row of a face. These functions need no
 * card, and check their arithmetic for overflow. */

enum {
  DEVGATE_TT_FLOAT32 = 0,
  DEVGATE_TT_FLOAT16 = 1,
  DEVGATE_TT_BFP8 = 2,
  DEVGATE_TT_BFP4 = 3,
  DEVGATE_TT_FLOAT16_B = 5,
  DEVGATE_TT_BFP8_B = 6,
  DEVGATE_TT_BFP4_B = 7,
  DEVGATE_TT_INT32 = 8,
  DEVGATE_TT_UINT16 = 9,
  DEVGATE_TT_LF8 = 10,
  DEVGATE_TT_BFP2 = 11,
  DEVGATE_TT_INT16 = 13,
  DEVGATE_TT_INT8 = 14,
  DEVGATE_TT_BFP2_B = 15,
  DEVGATE_TT_UINT32 = 24,
  DEVGATE_TT_FP8_E4M3 = 26,
  DEVGATE_TT_UINT8 = 30
};

/* In bytes. A block-float (BFP) tile also has an exponent for each chunk, in a section of their
 * own, which `tile` counts and `face` and `chunk` do not.
 *
 *   Formats                             tile  face  chunk  exponents
 *   FLOAT32, INT32, UINT32              4096  1024     64
 *   FLOAT16, FLOAT16_B, INT16, UINT16   2048   512     32
 *   INT8, UINT8, LF8, FP8_E4M3          1024   256     16
 *   BFP8, BFP8_B                        1088   256     16         64
 *   BFP4, BFP4_B                         576   128      8         64
 *   BFP2, BFP2_B                         320    64      4         64
 */
typedef struct devgate_tt_sizes {
  uint32_t tile;
  uint32_t face;
  uint32_t chunk;
  uint32_t exponents;
} devgate_tt_sizes;

/* Contiguous bytes in a tile. */
typedef struct devgate_tt_run {
  uint32_t offset;
  uint32_t size;
} devgate_tt_run;

enum { DEVGATE_TT_MAX_RUNS = 4 };

devgate_status* devgate_tt_format_sizes(int format, devgate_tt_sizes* sizes);
/* The bytes of the tiles that hold a matrix. Those at its edges may be partly empty. */
devgate_status* devgate_tt_tiled_size(int format, uint64_t rows, uint64_t columns, uint64_t* size);

/* The rest refuse a block-float format, with the rule "client.block-float". */

/* Where the left (0) or right (1) half of a row starts, in tile number `tile` of an array. That is
 * 2 * (row / 16) + half faces, and row % 16 chunks, into the tile. */
devgate_status* devgate_tt_chunk_offset(int format, uint64_t tile, uint32_t row, uint32_t half,
                                        uint64_t* offset);
/* The fewest runs that hold these rows of a tile and nothing else, in order of offset. */
devgate_status* devgate_tt_row_runs(int format, uint32_t first_row, uint32_t row_count,
                                    devgate_tt_run runs[DEVGATE_TT_MAX_RUNS], size_t* run_count);
/* Between a row-major matrix and its tiles, which are in row-major order too. Tiles are padded with
 * zeros. Both sizes must be exact, and the buffers must not overlap. */
devgate_status* devgate_tt_tilize(int format, uint64_t rows, uint64_t columns, const void* matrix,
                                  size_t matrix_size, void* tiles, size_t tiles_size);
devgate_status* devgate_tt_untilize(int format, uint64_t rows, uint64_t columns, const void* tiles,
                                    size_t tiles_size, void* matrix, size_t matrix_size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
