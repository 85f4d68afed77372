#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/dense/stored_rows.hpp"

// The product of two matrices on one thread. Matmul and the direct convolutions divide their work into these.

namespace treadle::cpu {

class Prefetcher;
struct Tickets;

/// A matrix that is stored as contiguous lines, which are its rows or its columns.
template <class T>
struct Matrix {
  const T* data = nullptr;
  bool by_rows = true;
  /// The distance from one line to the next.
  std::int64_t stride = 0;
  /// If not null, where each line starts, in place of `stride`. Lines may overlap.
  const std::int64_t* starts = nullptr;

  const T* line(std::int64_t index) const { return data + (starts ? starts[index] : index * stride); }

  /// The part whose first element is (row, column).
  Matrix from(std::int64_t row, std::int64_t column) const {
    const std::int64_t lines = by_rows ? row : column;
    const T* shifted = data + (by_rows ? column : row);
    if (starts) return {shifted, by_rows, stride, starts + lines};
    return {shifted + lines * stride, by_rows, stride};
  }
  Matrix transposed() const { return {data, !by_rows, stride, starts}; }
};

/// (x - mean) * scale + shift, with a number of each for each channel. A term that is null is left out.
struct ChannelNorm {
  const float* mean = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
};

/// What follows most convolutions: a norm, plus a residual with a norm of its own, between bounds. What is null is left
/// out, and no bound is NaN.
struct ChannelAffine {
  ChannelNorm norm;
  const float* residual = nullptr;
  ChannelNorm of_residual;
  const float* low = nullptr;
  const float* high = nullptr;
};

/// What is done to each part of a result as soon as that is complete, while it is in the cache.
class Finisher {
 public:
  /// It is fastest on a multiple of this many rows.
  static constexpr std::int64_t kRows = 8;

  virtual void finish(const void* corner, std::int64_t rows, std::int64_t columns) const = 0;
  /// The same place in another array like the result, if it reads one; otherwise null.
  virtual const void* residual_at(const void* corner) const = 0;

  /// If not null, all that it does to a result whose channels are last. A kernel may then do that itself.
  const ChannelAffine* affine = nullptr;

 protected:
  ~Finisher() = default;
};

/// c [m, n] = a [m, k] times b [k, n]. Only `b` is copied, so it should be the smaller. `a` has `starts` only if it is
/// stored by rows.
template <class T>
struct Gemm {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Matrix<T> a;
  Matrix<T> b;
  T* c = nullptr;
  std::int64_t c_stride = 0;
  /// Adds to `c` rather than overwriting it.
  bool accumulate = false;
  /// A hint for the cache: if not null, the data of a like product that follows this one.
  const T* next_a = nullptr;
  const T* next_b = nullptr;
  const Finisher* finisher = nullptr;
  /// `c` is row-major unless this is set. The finisher sees it as it is stored.
  bool c_by_columns = false;
  /// If not null, the rows of a float32 `a`, in place of its data.
  const StoredRows* stored_a = nullptr;
  /// Each sum takes its terms one by one along k, as another kernel can too.
  bool in_order = false;
  /// For `multiply_by_panel`: null, or two that take a step with each tile.
  Prefetcher* prefetchers = nullptr;
  /// If not null, other threads are given the same product, and all share the work. `a` is then stored by rows.
  Tickets* tickets = nullptr;
};

/// The scratch memory for any product with at most these sizes; a multiple of 64.
std::size_t gemm_scratch_bytes(std::int64_t n, std::int64_t k, std::size_t itemsize, bool c_by_columns = false);

/// About how long one thread takes for this many multiplications, in nanoseconds.
constexpr std::int64_t gemm_nanoseconds(double multiplications) {
  return static_cast<std::int64_t>(multiplications < 1e18 ? multiplications / 40 : 1e18);
}

/// `scratch` is aligned to 64 bytes. The order of summation depends on the sizes and orientations alone.
void multiply(const Gemm<float>& gemm, std::byte* scratch);
void multiply(const Gemm<double>& gemm, std::byte* scratch);

/// For a caller that packs `b` itself, to use it many times: `b` is by rows, and a multiple of 16 wide. `next_b`
/// is then fetched as the product goes.
inline constexpr std::int64_t kPanelWidth = 32;
void multiply_by_panel(const Gemm<float>& gemm);

}  // namespace treadle::cpu
