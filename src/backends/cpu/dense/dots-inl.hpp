// A matrix product as dot products of the rows of `a` with the columns of `b`, which needs no transposing copy.
// Highway includes this file once for each instruction set.

#if defined(TREADLE_CPU_DENSE_DOTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_DENSE_DOTS_INL
#undef TREADLE_CPU_DENSE_DOTS_INL
#else
#define TREADLE_CPU_DENSE_DOTS_INL
#endif

#include "backends/cpu/highway.hpp"

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/dense/gemm.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

inline constexpr int kDotRows = 4;
inline constexpr int kDotColumns = kHas32Registers ? 4 : 3;

/// The tile of `g` at (row, column). `g.k` is at least one vector.
template <class T, int kRows, int kColumns>
void dot_tile(const Gemm<T>& g, int64_t row, int64_t column) {
  const hn::ScalableTag<T> d;
  const T* a[kRows];
  const T* b[kColumns];
  hn::Vec<decltype(d)> sums[kRows][kColumns];
  for (int j = 0; j < kColumns; ++j) b[j] = g.b.line(column + j);
  for (int i = 0; i < kRows; ++i) {
    a[i] = g.a.line(row + i);
    for (int j = 0; j < kColumns; ++j) sums[i][j] = hn::Zero(d);
  }
  const int64_t last = g.k - kLanes<T>;
  int64_t p = 0;
  do {
    hn::Vec<decltype(d)> right[kColumns];
    for (int j = 0; j < kColumns; ++j) right[j] = hn::LoadU(d, b[j] + p);
    for (int i = 0; i < kRows; ++i) {
      const auto left = hn::LoadU(d, a[i] + p);
      for (int j = 0; j < kColumns; ++j) sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
    }
    p += kLanes<T>;
  } while (p <= last);
  if (p < g.k) {
    const auto seen = hn::FirstN(d, p - last);
    for (int i = 0; i < kRows; ++i) {
      const auto left = hn::IfThenZeroElse(seen, hn::LoadU(d, a[i] + last));
      for (int j = 0; j < kColumns; ++j) {
        sums[i][j] = hn::MulAdd(left, hn::IfThenZeroElse(seen, hn::LoadU(d, b[j] + last)), sums[i][j]);
      }
    }
  }
  T* c = g.c + row * g.c_stride + column;
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < kColumns; ++j) {
      const T sum = hn::GetLane(hn::SumOfLanes(d, sums[i][j]));
      c[i * g.c_stride + j] = g.accumulate ? c[i * g.c_stride + j] + sum : sum;
    }
  }
}

template <class T>
void multiply_by_dots(const Gemm<T>& g) {
  static constexpr auto kTiles = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&dot_tile<T, I / kDotColumns + 1, I % kDotColumns + 1>...};
  }(std::make_integer_sequence<int, kDotRows * kDotColumns>());
  constexpr int64_t kMaxDepth = 4096;
  for (int64_t p = 0, depth = 0; p < g.k; p += depth) {
    depth = next_piece(g.k - p, kMaxDepth);
    const Gemm<T> part{g.m, g.n, depth, g.a.from(0, p), g.b.from(p, 0), g.c, g.c_stride, g.accumulate || p > 0};
    // The thin operand is the inner loop's, so that the other is read once.
    if (g.m >= g.n) {
      for (int64_t i = 0, rows = 0; i < g.m; i += rows) {
        rows = next_piece(g.m - i, kDotRows);
        for (int64_t j = 0, columns = 0; j < g.n; j += columns) {
          columns = next_piece(g.n - j, kDotColumns);
          kTiles[(rows - 1) * kDotColumns + columns - 1](part, i, j);
        }
      }
    } else {
      for (int64_t j = 0, columns = 0; j < g.n; j += columns) {
        columns = next_piece(g.n - j, kDotColumns);
        for (int64_t i = 0, rows = 0; i < g.m; i += rows) {
          rows = next_piece(g.m - i, kDotRows);
          kTiles[(rows - 1) * kDotColumns + columns - 1](part, i, j);
        }
      }
    }
  }
}

/// Compares estimates of the two forms' times, in vector multiplications.
template <class T>
bool prefers_dots(const Gemm<T>& g) {
  if (!g.a.by_rows || g.b.by_rows || g.k < kLanes<T> || std::min(g.m, g.n) > 32) return false;
  const auto [m, n, k] = std::array<double, 3>{1.0 * g.m, 1.0 * g.n, 1.0 * g.k};
  const auto vectors = static_cast<double>(ceil_div(g.n, kLanes<T>));
  const double dots = m * n * (1.15 * k / kLanes<T> + 10);
  const double broadcasts = m * k * std::max(vectors, 1.4) + 0.8 * k * vectors * kLanes<T>;
  return dots < broadcasts;
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
