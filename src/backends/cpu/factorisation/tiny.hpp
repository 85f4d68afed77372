#pragma once

#include "backends/cpu/factorisation/factoriser.hpp"

// Plain loops for row-major matrices so small that a call to OpenBLAS, which takes a lock for its buffer, would cost
// several times the arithmetic.

namespace treadle::cpu::factorisation::tiny {

/// The most rows that such a matrix has.
inline constexpr int kRows = 8;

/// As `getrf`, in place. Each entry is updated once, by a sum of products: in that order, as in OpenBLAS, rounding most
/// often leaves a singular matrix an exact zero.
template <class T>
int lu(T* a, int rows, int columns, int* swaps) {
  const auto at = [&](int row) { return a + area(row, columns); };
  int status = 0;
  for (int k = 0; k < std::min(rows, columns); ++k) {
    const auto update = [&](int i, int j) {
      T sum{};
      for (int l = 0; l < k; ++l) sum += at(i)[l] * at(l)[j];
      at(i)[j] -= sum;
    };
    const auto size = [&](int i) { return std::abs(std::real(at(i)[k])) + std::abs(std::imag(at(i)[k])); };
    int best = k;
    for (int i = k; i < rows; ++i) {
      update(i, k);
      if (size(i) > size(best) || std::isnan(size(i))) best = i;
    }
    swaps[k] = best + 1;
    if (best != k) std::swap_ranges(at(k), at(k + 1), at(best));
    for (int j = k + 1; j < columns; ++j) update(k, j);

    const T pivot = at(k)[k];
    if (pivot == T()) {
      if (status == 0) status = k + 1;
      continue;
    }
    // The reciprocal rounds as LAPACK does, but it may overflow, and would not cancel equal rows exactly.
    const T reciprocal = T(1) / pivot;
    for (int i = k + 1; i < rows; ++i) {
      T& factor = at(i)[k];
      factor = factor == pivot || !all_finite(&reciprocal, 1) ? factor / pivot : factor * reciprocal;
    }
  }
  return status;
}

/// Replaces the right-hand sides `x` with the solution.
template <class T>
void solve_triangular(const T* a, int n, T* x, int sides, bool upper, bool unit) {
  for (int step = 0; step < n; ++step) {
    const int i = upper ? n - 1 - step : step;
    T* const row = x + area(i, sides);
    for (int k = upper ? i + 1 : 0; k < (upper ? n : i); ++k) {
      for (int j = 0; j < sides; ++j) row[j] -= a[i * n + k] * x[area(k, sides) + j];
    }
    for (int j = 0; j < sides && !unit; ++j) row[j] /= a[i * n + i];
  }
}

}  // namespace treadle::cpu::factorisation::tiny
