// Copies of the operands of a matrix product, in the order that its tiles read them.
// Highway includes this file once for each instruction set.

#if defined(TREADLE_CPU_DENSE_PACKING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_DENSE_PACKING_INL
#undef TREADLE_CPU_DENSE_PACKING_INL
#else
#define TREADLE_CPU_DENSE_PACKING_INL
#endif

#include "backends/cpu/highway.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/dense/blocking.hpp"
#include "backends/cpu/dense/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
/// A vector whose 128-bit blocks come from every `16 / sizeof(T)`-th of `lines`.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* const* lines, int64_t offset) {
  if constexpr (kLanesOf<D> * sizeof(T) == 16) {
    return hn::LoadU(d, lines[0] + offset);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, lines + kLanesOf<D> / 2, offset), load_blocks(half, lines, offset));
  }
}
#endif

/// Makes one vector's worth of `lines` the columns of a panel. The next lines lie `ahead` of these.
template <class T>
HWY_INLINE void transpose_lines(const T* const* lines, int64_t depth, [[maybe_unused]] int64_t ahead,
                                T* HWY_RESTRICT panel) {
  int64_t p = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<T> d;
  constexpr int kSide = 16 / sizeof(T);
  for (; p + kSide <= depth; p += kSide) {
    hn::Vec<decltype(d)> rows[kSide];
    for (int i = 0; i < kSide; ++i) rows[i] = load_blocks(d, lines + i, p);
    // Four steps make a cache line, and each fetches a quarter of the next lines.
    constexpr int kQuarter = (kLanes<T> + 3) / 4;
    for (int i = 0; i < kQuarter; ++i) __builtin_prefetch(lines[(p / kSide * kQuarter + i) % kLanes<T>] + ahead + p);
    // log2(side) perfect shuffles transpose each block.
    for (int round = 1; round < kSide; round *= 2) {
      hn::Vec<decltype(d)> shuffled[kSide];
      for (int i = 0; i < kSide / 2; ++i) {
        shuffled[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kSide / 2]);
        shuffled[2 * i + 1] = hn::InterleaveUpper(d, rows[i], rows[i + kSide / 2]);
      }
      for (int i = 0; i < kSide; ++i) rows[i] = shuffled[i];
    }
    for (int i = 0; i < kSide; ++i) hn::Store(rows[i], d, panel + (p + i) * kPanel<T>);
  }
#endif
  for (; p < depth; ++p) {
    for (int64_t j = 0; j < kLanes<T>; ++j) panel[p * kPanel<T> + j] = lines[j][p];
  }
}

/// Copies the first `width` columns of `b` to contiguous panels. Spare lanes get harmless values.
template <class T>
void pack_panels(const Matrix<T> b, int64_t depth, int64_t width, T* HWY_RESTRICT packed) {
  const hn::ScalableTag<T> d;
  if (!b.by_rows) {
    for (int64_t j = 0; j < width; j += kLanes<T>) {
      const T* lines[kLanes<T>];
      for (int64_t lane = 0; lane < kLanes<T>; ++lane) lines[lane] = b.line(std::min(j + lane, width - 1));
      transpose_lines(lines, depth, kLanes<T> * b.stride, packed + j / kPanel<T> * kPanel<T> * depth + j % kPanel<T>);
    }
    return;
  }
  const int64_t whole = width - width % kPanel<T>;
  // A few rows at a time, so that both the reads and the writes run along cache lines.
  constexpr int64_t kRowsAtOnce = 8;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t last = std::min(depth, first + kRowsAtOnce);
    for (int64_t j = 0; j < whole; j += kPanel<T>) {
      for (int64_t p = first; p < last; ++p) {
        const T* from = b.line(p) + j;
        T* to = packed + j * depth + p * kPanel<T>;
        for (int v = 0; v < kTileVectors; ++v) hn::Store(hn::LoadU(d, from + v * kLanes<T>), d, to + v * kLanes<T>);
      }
    }
  }
  if (whole == width) return;
  T* edge = packed + whole * depth;
  if (width % kLanes<T> != 0) std::memset(edge, 0, depth * kPanel<T> * sizeof(T));
  copy_rows([&](int64_t p) HWY_ATTR { return b.line(p) + whole; }, depth, width - whole, edge, kPanel<T>);
}

/// Copies up to `kPackedTiles` tiles of a column-major `a`, from row `first` on, and says where each row went.
template <class T>
void pack_tiles(const Gemm<T>& g, int64_t first, T* HWY_RESTRICT packed, const T** tiles) {
  const hn::CappedTag<T, kPackedTileRows> d;
  int64_t from[kPackedTiles];
  int64_t count = 0;
  for (int64_t i = first; i < g.m && count < kPackedTiles; i += next_piece(g.m - i, kTileRows), ++count) {
    from[count] = std::min(i, g.m - kPackedTileRows);
    tiles[count] = packed + count * g.k * kPackedTileRows + (i - from[count]);
  }
  const int64_t depth = g.k;
  const int64_t stride = g.a.stride;
  const T* column = g.a.data;
  for (int64_t p = 0; p < depth; ++p, column += stride) {
    for (int64_t tile = 0; tile < count; ++tile) {
      for (int64_t r = 0; r < kPackedTileRows; r += kLanesOf<decltype(d)>) {
        hn::StoreU(hn::LoadU(d, column + from[tile] + r), d, packed + (tile * depth + p) * kPackedTileRows + r);
      }
    }
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
