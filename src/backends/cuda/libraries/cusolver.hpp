#pragma once

#include <optional>

#include "backends/cuda/lowering.hpp"

// LAPACK's routines on the device, for each matrix of a batch. A matrix argument is [batch, rows, columns] and
// column-major, and is overwritten as LAPACK overwrites it. `info` is int32 [batch].

namespace treadle::cuda::solver {

/// `pivots` is int64.
void getrf(Lowering& lowering, const Array& a, const Array& pivots, const Array& info);
/// Of the lower half.
void potrf(Lowering& lowering, const Array& a, const Array& info);
void geqrf(Lowering& lowering, const Array& a, const Array& tau);
/// ungqr, if `a` is complex.
void orgqr(Lowering& lowering, const Array& a, const Array& tau);
/// Of the lower half.
void syevd(Lowering& lowering, const Array& a, const Array& values, bool with_vectors, const Array& info);
/// `values` is complex; `vectors` has the dtype of `a`, so for a real one it holds conjugate pairs in LAPACK's way.
void geev(Lowering& lowering, const Array& a, const Array& values, const std::optional<Array>& vectors,
          const Array& info);
/// `a` has at least as many rows as columns. Both of `u` and `vh` are given, or neither.
void gesvd(Lowering& lowering, const Array& a, const Array& values, const std::optional<Array>& u,
           const std::optional<Array>& vh, const Array& info);
/// Replaces `b` with the x of x a = b.
void trsm_right(Lowering& lowering, const Array& a, const Array& b, bool upper, bool unit_diagonal);

}  // namespace treadle::cuda::solver
