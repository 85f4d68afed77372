// The register tiles of a matrix product, which broadcast elements of `a` against rows of `b`.
// Highway includes this file once for each instruction set.

#if defined(TREADLE_CPU_DENSE_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_DENSE_TILES_INL
#undef TREADLE_CPU_DENSE_TILES_INL
#else
#define TREADLE_CPU_DENSE_TILES_INL
#endif

#include "backends/cpu/highway.hpp"

#include <hwy/highway.h>

#include <array>
#include <utility>

#include "backends/cpu/dense/prefetcher.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

inline constexpr int kTileRows = kHas32Registers ? 8 : 6;
inline constexpr int kTileVectors = kHas32Registers ? 3 : 2;

/// The columns of `b` that one tile covers.
template <class T>
inline constexpr int64_t kPanel = kTileVectors * kLanes<T>;

/// Memory that will be read soon.
struct Ahead {
  const void* data = nullptr;
  int64_t row_bytes = 0;
  int64_t step_bytes = 0;
  /// The lines of `a` for which it lasts.
  int64_t steps = 0;
};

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
  /// Whether `c` is added to the finished sums, or is what they start from.
  bool accumulate;
  bool resumes;
  /// Null, or one for each operand.
  Prefetcher* prefetchers;
  /// As a tile goes, it fetches one line of each of some rows of this for each line that it reads of `a`.
  Ahead ahead;
};

template <class T, int kRows, int kVectors, bool kHasStarts>
void multiply_strip(const Strip<T>& strip) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLine = 64 / sizeof(T);
  const Strip<T> s = strip;
  const auto* ahead = static_cast<const char*>(s.ahead.data);
  int64_t steps_left = s.ahead.steps;
  for (int64_t tile = 0; tile < s.tiles; ++tile) {
    hn::Vec<decltype(d)> sums[kRows][kVectors];
    const T* b = s.b.data + tile * s.next_b;
    T* c = s.c + tile * s.next_c;
    for (int i = 0; i < kRows; ++i) {
      for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::Zero(d);
    }
    if (s.resumes) {
      for (int i = 0; i < kRows; ++i) {
        for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::LoadU(d, c + i * s.c_stride + v * kLanes<T>);
      }
    }
    if (s.prefetchers) {
      s.prefetchers[0].step();
      s.prefetchers[1].step();
    }
    if (s.depth >= 4 * kLine) {
      for (int i = 0; i < kRows; ++i) {
        for (int64_t j = 0; j < kVectors * kLanes<T>; j += kLine) __builtin_prefetch(c + i * s.c_stride + j, 1);
      }
    }
    int64_t at = tile * s.next_a;
    for (int64_t p = 0; p < s.depth;) {
      int64_t end = s.depth;
      if (steps_left > 0) {
        for (int i = 0; i < kRows; ++i) __builtin_prefetch(ahead + i * s.ahead.row_bytes, 0, 2);
        ahead += s.ahead.step_bytes;
        --steps_left;
        end = std::min(p + kLine, end);
      }
#pragma GCC unroll 2
      for (; p < end; ++p) {
        const T* row = b + (kHasStarts ? s.b.starts[p] : p * s.b.stride);
        hn::Vec<decltype(d)> right[kVectors];
        for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(d, row + v * kLanes<T>);
        for (int i = 0; i < kRows; ++i) {
          const auto left = hn::Set(d, s.a[i][at]);
          for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(left, right[v], sums[i][v]);
        }
        at += s.a_step;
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
  if (strip.resumes) {
    std::ranges::fill(buffer, T{0});
    copy_rows(c, c_stride, rows, width, buffer, kPanel<T>);
  }
  multiply_strip(strip, rows, vectors);
  if (!accumulate) return copy_rows(buffer, kPanel<T>, rows, width, c, c_stride);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < width; ++j) c[i * c_stride + j] += buffer[i * kPanel<T> + j];
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
