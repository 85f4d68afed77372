// A product is computed in register tiles, in one of two forms. The usual one broadcasts elements of `a` against rows
// of `b`. Where both are contiguous along k and one of them is thin, the dot products of dots-inl.hpp are faster.

#include "backends/cpu/dense/gemm.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/dense/prefetcher.hpp"
#include "backends/cpu/highway.hpp"
#include "core/base.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/gemm_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/dense/dots-inl.hpp"
#include "backends/cpu/rows-inl.hpp"

#ifndef TREADLE_CPU_GEMM_BLOCKS
#define TREADLE_CPU_GEMM_BLOCKS
namespace treadle::cpu {
namespace {

/// A packed block of `b` has at most this many rows and this many bytes in a row, so that it stays in the L2 cache.
constexpr std::int64_t kBlockDepth = 256;
constexpr std::int64_t kBlockRowBytes = 1152;
/// The widest panel of any instruction set; it divides `kBlockRowBytes`.
constexpr std::int64_t kWidestPanelBytes = 192;
/// A column-major `a` is packed this many tiles at a time, each as rows of `kPackedTileRows` elements.
constexpr std::int64_t kPackedTiles = 8;
constexpr std::int64_t kPackedTileRows = 8;

}  // namespace
}  // namespace treadle::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileRows = kHas32Registers ? 8 : 6;
constexpr int kTileVectors = kHas32Registers ? 3 : 2;

/// The columns of `b` that one tile covers.
template <class T>
constexpr int64_t kPanel = kTileVectors * kLanes<T>;

/// A line of tiles: a few rows of `a` against the panels of `b`, or the rows of `a` against its only panel.
template <class T>
struct Strip {
  const T* a[kTileRows];
  int64_t a_step;
  int64_t depth;
  Matrix<T> b;
  T* c;
  int64_t c_stride;
  int64_t tiles;
  /// How far each matrix moves from one tile to the next.
  int64_t next_a;
  int64_t next_b;
  int64_t next_c;
  bool accumulate;
  /// Null, or one for each operand.
  Prefetcher* prefetchers;
};

template <class T, int kRows, int kVectors, bool kHasStarts>
void multiply_strip(const Strip<T>& strip) {
  const hn::ScalableTag<T> d;
  const Strip<T> s = strip;
  for (int64_t tile = 0; tile < s.tiles; ++tile) {
    hn::Vec<decltype(d)> sums[kRows][kVectors];
    for (int i = 0; i < kRows; ++i) {
      for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::Zero(d);
    }
    const T* b = s.b.data + tile * s.next_b;
    T* c = s.c + tile * s.next_c;
    if (s.prefetchers) {
      s.prefetchers[0].step();
      s.prefetchers[1].step();
      for (int i = 0; i < kRows; ++i) __builtin_prefetch(c + i * s.c_stride + kVectors * kLanes<T> - 1, 1);
    }
#pragma GCC unroll 2
    for (int64_t p = 0; p < s.depth; ++p) {
      const T* row = b + (kHasStarts ? s.b.starts[p] : p * s.b.stride);
      hn::Vec<decltype(d)> right[kVectors];
      for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(d, row + v * kLanes<T>);
      for (int i = 0; i < kRows; ++i) {
        const auto left = hn::Set(d, s.a[i][tile * s.next_a + p * s.a_step]);
        for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(left, right[v], sums[i][v]);
      }
    }
    if (s.accumulate) {
      for (int i = 0; i < kRows; ++i) {
        for (int v = 0; v < kVectors; ++v) sums[i][v] += hn::LoadU(d, c + i * s.c_stride + v * kLanes<T>);
      }
    }
    for (int i = 0; i < kRows; ++i) {
      for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[i][v], d, c + i * s.c_stride + v * kLanes<T>);
    }
  }
}

/// Only whole panels are ever read through `starts`.
template <class T>
void multiply_strip(const Strip<T>& strip, int64_t rows, int64_t vectors) {
  static constexpr auto kStrided = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&multiply_strip<T, I / kTileVectors + 1, I % kTileVectors + 1, false>...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  static constexpr auto kWithStarts = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&multiply_strip<T, I + 1, kTileVectors, true>...};
  }(std::make_integer_sequence<int, kTileRows>());
  (strip.b.starts ? kWithStarts[rows - 1] : kStrided[(rows - 1) * kTileVectors + vectors - 1])(strip);
}

/// The last panel, of `width` columns. Where they are no whole vectors, `c` is written through a buffer.
template <class T>
void multiply_edge(Strip<T> strip, int64_t rows, int64_t width) {
  const int64_t vectors = ceil_div(width, kLanes<T>);
  if (width % kLanes<T> == 0) return multiply_strip(strip, rows, vectors);
  HWY_ALIGN T buffer[kTileRows * kPanel<T>];
  T* c = std::exchange(strip.c, buffer);
  const int64_t c_stride = std::exchange(strip.c_stride, kPanel<T>);
  const bool accumulate = std::exchange(strip.accumulate, false);
  multiply_strip(strip, rows, vectors);
  if (!accumulate) return copy_rows(buffer, kPanel<T>, rows, width, c, c_stride);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < width; ++j) c[i * c_stride + j] += buffer[i * kPanel<T> + j];
  }
}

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

/// A product whose `b` fits the scratch memory.
template <class T>
void multiply_block(const Gemm<T>& g, bool pack_b, T* scratch) {
  const int64_t panels = g.n / kPanel<T>;
  const int64_t whole = panels * kPanel<T>;
  T* packed_a = scratch;
  T* packed_b = scratch + kPackedTiles * kPackedTileRows * g.k;
  Matrix<T> edge{pack_b ? packed_b + whole * g.k : packed_b, true, kPanel<T>};
  if (pack_b) {
    pack_panels(g.b, g.k, g.n, packed_b);
  } else if (g.n % kLanes<T> == 0 && !g.b.starts) {
    edge = g.b.from(0, whole);
  } else if (whole < g.n) {
    pack_panels(g.b.from(0, whole), g.k, g.n - whole, packed_b);
  }
  // Long steps along k would miss the cache again for every panel.
  const bool pack_a = !g.a.by_rows && g.a.stride * sizeof(T) > 256 && panels > 2 && g.m >= kPackedTileRows;
  const T* packed_tiles[kPackedTiles];

  // A small product fetches the operands of the next one, and a large one its own next rows.
  Prefetcher prefetchers[2];
  const int64_t all_panels = ceil_div(g.n, kPanel<T>);
  const bool is_large = g.m * g.k * sizeof(T) > 32768 && g.a.stride * sizeof(T) > 256;
  const bool fetches_rows = !g.next_a && is_large && (g.a.by_rows ? !g.a.starts : pack_a);
  if (g.next_a) {
    const int64_t tiles = ceil_div<int64_t>(g.m, kTileRows) * all_panels;
    prefetchers[0].aim(Matrix<T>{g.next_a, g.a.by_rows, g.a.stride}, g.m, g.k, tiles);
    prefetchers[1].aim(Matrix<T>{g.next_b, g.b.by_rows, g.b.stride}, g.k, g.n, tiles);
  }

  Strip<T> strip;
  strip.prefetchers = g.next_a || fetches_rows ? prefetchers : nullptr;
  strip.a_step = g.a.by_rows ? 1 : pack_a ? kPackedTileRows : g.a.stride;
  strip.depth = g.k;
  strip.next_a = 0;
  strip.next_b = pack_b ? kPanel<T> * g.k : kPanel<T>;
  strip.next_c = kPanel<T>;
  strip.c_stride = g.c_stride;
  strip.accumulate = g.accumulate;
  for (int64_t i = 0, rows = 0, tile = 0; i < g.m; i += rows, tile = (tile + 1) % kPackedTiles) {
    rows = next_piece(g.m - i, kTileRows);
    if (pack_a && tile == 0) pack_tiles(g, i, packed_a, packed_tiles);
    if (fetches_rows && (!pack_a || tile == 0)) {
      const int64_t tiles = pack_a ? kPackedTiles : 1;
      const int64_t next = std::min(g.m, i + tiles * rows);
      prefetchers[0].aim(g.a.from(next, 0), std::min(g.m - next, tiles * kTileRows), g.k, tiles * all_panels);
    }
    for (int64_t r = 0; r < rows; ++r) {
      strip.a[r] = g.a.by_rows ? g.a.line(i + r) : pack_a ? packed_tiles[tile] + r : g.a.data + i + r;
    }
    strip.c = g.c + i * g.c_stride;
    if (panels > 0) {
      strip.b = pack_b ? Matrix<T>{packed_b, true, kPanel<T>} : g.b;
      strip.tiles = panels;
      multiply_strip(strip, rows, kTileVectors);
    }
    if (whole < g.n) {
      strip.b = edge;
      strip.tiles = 1;
      strip.c += whole;
      multiply_edge(strip, rows, g.n - whole);
    }
  }
}

/// A product with a `b` that is packed already. Its tiles are short, so they run down the rows without a break.
template <class T>
void multiply_down(const Gemm<T>& g) {
  const int64_t row_step = g.a.by_rows ? g.a.stride : 1;
  Strip<T> strip{};
  strip.a_step = g.a.by_rows ? 1 : g.a.stride;
  strip.depth = g.k;
  strip.c_stride = g.c_stride;
  strip.accumulate = g.accumulate;
  for (int64_t i = 0, rows = 0; i < g.m; i += rows * strip.tiles) {
    rows = next_piece(g.m - i, kTileRows);
    // A last tile of a few rows would be slow, so it shares those of the one before.
    strip.tiles = rows < kTileRows ? 1 : std::max<int64_t>((g.m - i) / rows - ((g.m - i) % rows != 0), 1);
    strip.next_a = rows * row_step;
    strip.next_c = rows * g.c_stride;
    for (int64_t r = 0; r < rows; ++r) strip.a[r] = g.a.data + (i + r) * row_step;
    for (int64_t j = 0; j < g.n; j += kPanel<T>) {
      strip.b = g.b.from(0, j);
      strip.c = g.c + i * g.c_stride + j;
      multiply_strip(strip, rows, std::min(kPanel<T>, g.n - j) / kLanes<T>);
    }
  }
}

template <class T>
void multiply_by_broadcasts(const Gemm<T>& g, T* scratch) {
  // Packing pays only if enough tiles read the copy. In place, a large `b` is read a few long rows at a time.
  const bool pack_b = !g.b.by_rows || g.m > 3 * kTileRows;
  const bool streams = !pack_b && !g.b.starts && g.n * sizeof(T) > 1024;
  const int64_t max_depth = !streams ? kBlockDepth : g.m <= 2 ? 8 : 16;
  const int64_t max_panels = (streams ? 16 : 1) * kBlockRowBytes / (kPanel<T> * sizeof(T));
  // Only a product that is one small block keeps its hints, since the next one's operands must fit the cache too.
  const bool is_small = g.m <= kBlockDepth && g.k <= max_depth && g.n <= max_panels * kPanel<T>;
  if (is_small) return multiply_block(g, pack_b, scratch);
  const int64_t block_depth = ceil_div(g.k, ceil_div(g.k, max_depth));
  const int64_t panels = ceil_div(g.n, kPanel<T>);
  const int64_t block_width = ceil_div(panels, ceil_div(panels, max_panels)) * kPanel<T>;
  for (int64_t j = 0; j < g.n; j += block_width) {
    for (int64_t p = 0; p < g.k; p += block_depth) {
      multiply_block<T>({g.m, std::min(block_width, g.n - j), std::min(block_depth, g.k - p), g.a.from(0, p),
                         g.b.from(p, j), g.c + j, g.c_stride, g.accumulate || p > 0},
                        pack_b, scratch);
    }
  }
}

template <class T>
void multiply_any(const Gemm<T>& g, std::byte* scratch) {
  if (prefers_dots(g)) return multiply_by_dots(g);
  multiply_by_broadcasts(g, reinterpret_cast<T*>(scratch));
}

}  // namespace

void multiply_float(const Gemm<float>& gemm, std::byte* scratch) { multiply_any(gemm, scratch); }
void multiply_float_panel(const Gemm<float>& gemm) { multiply_down(gemm); }
void multiply_double(const Gemm<double>& gemm, std::byte* scratch) { multiply_any(gemm, scratch); }

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(multiply_float);
HWY_EXPORT(multiply_double);
HWY_EXPORT(multiply_float_panel);

std::size_t gemm_scratch_bytes(std::int64_t n, std::int64_t k, std::size_t itemsize) {
  const auto item = static_cast<std::int64_t>(itemsize);
  const std::int64_t row_bytes = std::min(round_up(n * item, 64) + kWidestPanelBytes, kBlockRowBytes);
  return std::min(k, kBlockDepth) * (row_bytes + kPackedTiles * kPackedTileRows * item);
}

void multiply(const Gemm<float>& gemm, std::byte* scratch) { HWY_DYNAMIC_DISPATCH(multiply_float)(gemm, scratch); }
void multiply(const Gemm<double>& gemm, std::byte* scratch) { HWY_DYNAMIC_DISPATCH(multiply_double)(gemm, scratch); }
void multiply_by_panel(const Gemm<float>& gemm) { HWY_DYNAMIC_DISPATCH(multiply_float_panel)(gemm); }

}  // namespace treadle::cpu
#endif
