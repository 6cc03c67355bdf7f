// Where the values of a matrix lie in its tiles.
#include <algorithm>
#include <cstring>

#include "client/core/boundary.h"
#include "devgate/tenstorrent.h"

using namespace devgate::library;

namespace {

using Sizes = devgate_tt_sizes;

constexpr uint32_t kTileSide = 32;
constexpr uint32_t kFaceSide = 16;
constexpr uint32_t kFaces = 4;

constexpr Sizes plain(uint32_t value_bits) {
  const uint32_t chunk = kFaceSide * value_bits / 8;
  return {kFaces * kFaceSide * chunk, kFaceSide * chunk, chunk, 0};
}

constexpr Sizes block_float(uint32_t value_bits) {
  Sizes sizes = plain(value_bits);
  sizes.exponents = kFaces * kFaceSide;
  sizes.tile += sizes.exponents;
  return sizes;
}

// Returns all zeros for an unknown format.
Sizes sizes_of(int format) {
  switch (format) {
    case DEVGATE_TT_FLOAT32:
    case DEVGATE_TT_INT32:
    case DEVGATE_TT_UINT32:
      return plain(32);
    case DEVGATE_TT_FLOAT16:
    case DEVGATE_TT_FLOAT16_B:
    case DEVGATE_TT_INT16:
    case DEVGATE_TT_UINT16:
      return plain(16);
    case DEVGATE_TT_INT8:
    case DEVGATE_TT_UINT8:
    case DEVGATE_TT_LF8:
    case DEVGATE_TT_FP8_E4M3:
      return plain(8);
    case DEVGATE_TT_BFP8:
    case DEVGATE_TT_BFP8_B:
      return block_float(8);
    case DEVGATE_TT_BFP4:
    case DEVGATE_TT_BFP4_B:
      return block_float(4);
    case DEVGATE_TT_BFP2:
    case DEVGATE_TT_BFP2_B:
      return block_float(2);
    default:
      return {};
  }
}

Status look_up(int format, Sizes& sizes) {
  sizes = sizes_of(format);
  return sizes.tile != 0 ? nullptr : bad_argument("The format is unknown.");
}

Status look_up_plain(int format, Sizes& sizes) {
  RETURN_IF_FAILED(look_up(format, sizes));
  if (sizes.exponents == 0) return nullptr;
  return failure(EINVAL, "client.block-float",
                 "This call takes no block-float format, whose chunks are not contiguous.",
                 "format=" + std::to_string(format));
}

Status nowhere() { return bad_argument("The output pointer is null."); }
Status overflow() { return bad_argument("The size overflows.", EOVERFLOW); }

uint32_t offset_in_tile(const Sizes& sizes, uint32_t row, uint32_t half) {
  return (2 * (row / kFaceSide) + half) * sizes.face + row % kFaceSide * sizes.chunk;
}

uint64_t tiles_along(uint64_t values) {
  return values / kTileSide + (values % kTileSide != 0 ? 1 : 0);
}

Status tiled_size(const Sizes& sizes, uint64_t rows, uint64_t columns, uint64_t& size) {
  if (rows == 0 || columns == 0) return bad_argument("The matrix is empty.");
  uint64_t tiles = 0;
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(tiles_along(rows), tiles_along(columns), &tiles) ||
      __builtin_mul_overflow(tiles, sizes.tile, &bytes)) {
    return overflow();
  }
  size = bytes;
  return nullptr;
}

// A matrix and its tiles, of sizes that fit each other.
class Tiling {
 public:
  Status describe(int format, uint64_t rows, uint64_t columns, const void* matrix,
                  size_t matrix_size, const void* tiles, size_t tiles_size) {
    RETURN_IF_FAILED(look_up_plain(format, sizes_));
    uint64_t wanted = 0;
    RETURN_IF_FAILED(tiled_size(sizes_, rows, columns, wanted));
    // The matrix is no larger than its tiles, so nothing below overflows.
    rows_ = rows;
    row_size_ = columns * (sizes_.chunk / kFaceSide);
    band_size_ = tiles_along(columns) * sizes_.tile;
    if (!matrix || !tiles) return bad_argument("A buffer is null.");
    if (matrix_size != rows * row_size_ || tiles_size != wanted) {
      return bad_argument("A buffer's size is not that of the matrix, or of its tiles.");
    }
    if (address_of(tiles) - address_of(matrix) < matrix_size ||
        address_of(matrix) - address_of(tiles) < tiles_size) {
      return bad_argument("The two buffers overlap.");
    }
    return nullptr;
  }

  // Visits each chunk with its offset in the matrix, offset in the tiles, and size in the matrix.
  template <class Visit>
  void each_chunk(const Visit& visit) const {
    for (uint64_t row = 0; row < rows_; ++row) {
      const uint64_t band = row / kTileSide * band_size_;
      for (uint64_t chunk = 0, done = 0; done < row_size_; ++chunk, done += sizes_.chunk) {
        visit(row * row_size_ + done,
              band + chunk / 2 * sizes_.tile + offset_in_tile(sizes_, row % kTileSide, chunk % 2),
              std::min<uint64_t>(sizes_.chunk, row_size_ - done));
      }
    }
  }

 private:
  Sizes sizes_{};
  uint64_t rows_ = 0;
  uint64_t row_size_ = 0;
  uint64_t band_size_ = 0;  // of one row of tiles
};

}  // namespace

devgate_status* devgate_tt_format_sizes(int format, devgate_tt_sizes* sizes) {
  return enter([&] { return sizes ? look_up(format, *sizes) : nowhere(); });
}

devgate_status* devgate_tt_tiled_size(int format, uint64_t rows, uint64_t columns, uint64_t* size) {
  return enter([&]() -> Status {
    Sizes sizes{};
    RETURN_IF_FAILED(look_up(format, sizes));
    return size ? tiled_size(sizes, rows, columns, *size) : nowhere();
  });
}

devgate_status* devgate_tt_chunk_offset(int format, uint64_t tile, uint32_t row, uint32_t half,
                                        uint64_t* offset) {
  return enter([&]() -> Status {
    Sizes sizes{};
    RETURN_IF_FAILED(look_up_plain(format, sizes));
    if (!offset) return nowhere();
    if (row >= kTileSide || half > 1) return bad_argument("A tile has 32 rows of two halves.");
    const uint32_t inside = offset_in_tile(sizes, row, half);
    if (tile > (UINT64_MAX - inside) / sizes.tile) return overflow();
    *offset = tile * sizes.tile + inside;
    return nullptr;
  });
}

devgate_status* devgate_tt_row_runs(int format, uint32_t first_row, uint32_t row_count,
                                    devgate_tt_run* runs, size_t* run_count) {
  return enter([&]() -> Status {
    Sizes sizes{};
    RETURN_IF_FAILED(look_up_plain(format, sizes));
    if (!runs || !run_count) return nowhere();
    if (row_count == 0 || first_row >= kTileSide || row_count > kTileSide - first_row) {
      return bad_argument("The rows must be at least one of a tile's 32.");
    }
    size_t count = 0;
    for (uint32_t face = 0; face < kFaces; ++face) {
      const uint32_t top = face / 2 * kFaceSide;
      const uint32_t first = std::max(first_row, top);
      const uint32_t end = std::min(first_row + row_count, top + kFaceSide);
      if (first >= end) continue;
      const uint32_t offset = offset_in_tile(sizes, first, face % 2);
      const bool joins = count > 0 && runs[count - 1].offset + runs[count - 1].size == offset;
      if (!joins) runs[count++] = {offset, 0};
      runs[count - 1].size += (end - first) * sizes.chunk;
    }
    *run_count = count;
    return nullptr;
  });
}

devgate_status* devgate_tt_tilize(int format, uint64_t rows, uint64_t columns, const void* matrix,
                                  size_t matrix_size, void* tiles, size_t tiles_size) {
  return enter([&]() -> Status {
    Tiling tiling;
    RETURN_IF_FAILED(
        tiling.describe(format, rows, columns, matrix, matrix_size, tiles, tiles_size));
    if (tiles_size != matrix_size) std::memset(tiles, 0, tiles_size);
    tiling.each_chunk([from = bytes_at(matrix, matrix_size), to = bytes_at(tiles, tiles_size)](
                          uint64_t in_matrix, uint64_t in_tiles, size_t size) {
      std::memcpy(&to[in_tiles], &from[in_matrix], size);
    });
    return nullptr;
  });
}

devgate_status* devgate_tt_untilize(int format, uint64_t rows, uint64_t columns, const void* tiles,
                                    size_t tiles_size, void* matrix, size_t matrix_size) {
  return enter([&]() -> Status {
    Tiling tiling;
    RETURN_IF_FAILED(
        tiling.describe(format, rows, columns, matrix, matrix_size, tiles, tiles_size));
    tiling.each_chunk([from = bytes_at(tiles, tiles_size), to = bytes_at(matrix, matrix_size)](
                          uint64_t in_matrix, uint64_t in_tiles, size_t size) {
      std::memcpy(&to[in_matrix], &from[in_tiles], size);
    });
    return nullptr;
  });
}
