#pragma once

#include <algorithm>
#include <cstdint>

#include "core/base.hpp"

// How a matrix product is cut into blocks that fit the cache, and what each keeps in the scratch memory.

namespace treadle::cpu {

/// A column-major `a` is packed this many tiles at a time, each as rows of `kPackedTileRows` elements.
inline constexpr int64_t kPackedTiles = 8;
inline constexpr int64_t kPackedTileRows = 8;
inline constexpr int64_t kDeepestPackedTile = 384;
/// A column-major `c` is made this many rows at a time, and then transposed. All tiles and vectors divide it.
inline constexpr int64_t kStagedRows = 48;
inline constexpr int64_t kShortestLooseColumn = 96;
inline constexpr int64_t kStreamedPanels = 96;

/// An odd number of cache lines, so that the rows of a strip do not evict each other.
constexpr int64_t widened_stride(int64_t depth) { return round_up(depth, 16) | 16; }

// These count elements, in multiples of 16.

constexpr int64_t room_for_a(int64_t depth) {
  return kPackedTileRows * std::max(kPackedTiles * std::min(depth, kDeepestPackedTile), widened_stride(depth));
}
constexpr int64_t room_for_loose_columns(int64_t depth) {
  return depth < kShortestLooseColumn ? 0 : round_up(4 * depth, 16);
}

/// A packed block takes half of the second cache, and leaves the rest to the rows of `a` and `c` that pass through.
int64_t block_bytes();

/// Of `b`. If there are several blocks along it, the depth is a multiple of 32 and the width one of the panel.
struct BlockSize {
  int64_t depth;
  int64_t width;
};

BlockSize choose_block(int64_t m, int64_t n, int64_t k, bool a_by_rows, int64_t panel, int64_t itemsize);

}  // namespace treadle::cpu
