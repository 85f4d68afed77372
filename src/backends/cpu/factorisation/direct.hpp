#pragma once

#include "backends/cpu/factorisation/factoriser.hpp"
#include "backends/cpu/factorisation/tiny.hpp"

// The factorisations that take a fixed number of steps, and so may be given any values.

namespace treadle::cpu::factorisation {

template <class T>
class Lu : public Factoriser {
 public:
  explicit Lu(const Problem& problem)
      : m_(problem.rows),
        n_(problem.columns),
        transpose_will_do_(problem.flags[0]),
        matrix_(reserve<T>(transpose_will_do_ ? 0 : area(m_, n_))) {}

  int run(const Matrices& at, std::byte* scratch) const {
    T* const factors = at.result<T>(0);
    int status = 0;
    if (m_ <= tiny::kRows) {
      std::copy_n(at.operand<T>(0), area(m_, n_), factors);
      status = tiny::lu(factors, m_, n_, at.result<int>(1));
    } else if (transpose_will_do_) {
      std::copy_n(at.operand<T>(0), area(m_, n_), factors);
      getrf_(n_, m_, factors, n_, at.result<int>(1), &status);
    } else {
      T* const a = matrix_.in(scratch);
      transpose(at.operand<T>(0), m_, n_, a);
      getrf_(m_, n_, a, m_, at.result<int>(1), &status);
      transpose(a, n_, m_, factors);
    }
    return status;
  }

 private:
  FortranRoutine getrf_{dtype_of<T>(), "getrf"};
  int m_;
  int n_;
  bool transpose_will_do_;
  Array<T> matrix_;
};

template <class T>
class Cholesky : public Factoriser {
 public:
  explicit Cholesky(const Problem& problem) : n_(problem.rows) {}

  int run(const Matrices& at, std::byte* /*scratch*/) const {
    T* const l = at.result<T>(0);
    for (int i = 0; i < n_; ++i) {
      std::fill_n(std::copy_n(at.operand<T>(0) + area(i, n_), i + 1, l + area(i, n_)), n_ - i - 1, T());
    }
    int status = 0;
    potrf_('U', n_, l, n_, &status);  // the lower triangle, to Fortran
    // OpenBLAS takes NaN for a positive number.
    for (int i = 0; i < (status == 0 ? n_ : status); ++i) {
      if (std::isnan(std::real(l[area(i, n_) + i]))) return i + 1;
    }
    return status;
  }

 private:
  FortranRoutine potrf_{dtype_of<T>(), "potrf"};
  int n_;
};

template <class T>
class TriangularSolve : public Factoriser {
 public:
  explicit TriangularSolve(const Problem& problem)
      : n_(problem.rows), sides_(problem.other_columns), upper_(problem.flags[0]), unit_(problem.flags[1]) {}

  int run(const Matrices& at, std::byte* /*scratch*/) const {
    T* const x = at.result<T>(0);
    std::copy_n(at.operand<T>(1), area(n_, sides_), x);
    // Fortran sees the transposed system, xᵀ aᵀ = bᵀ.
    const T* const a = at.operand<T>(0);
    const char half = upper_ ? 'L' : 'U';
    const char diagonal = unit_ ? 'U' : 'N';
    if (n_ <= tiny::kRows) {
      tiny::solve_triangular(a, n_, x, sides_, upper_, unit_);
    } else if (sides_ == 1) {
      trsv_(half, 'T', diagonal, n_, a, n_, x, 1);
    } else {
      trsm_('R', half, 'N', diagonal, sides_, n_, T(1), a, n_, x, sides_);
    }
    return 0;
  }

 private:
  FortranRoutine trsv_{dtype_of<T>(), "trsv"};
  FortranRoutine trsm_{dtype_of<T>(), "trsm"};
  int n_;
  int sides_;
  bool upper_;
  bool unit_;
};

/// From a column-major matrix to a row-major one of `rows` by `columns`.
template <class T>
void copy_upper_triangle(const T* source, int stride, int rows, int columns, T* target) {
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < columns; ++j) target[area(i, columns) + j] = j < i ? T() : source[area(j, stride) + i];
  }
}

/// The same reflections as `Qr`, with panels that are factorised recursively, and so in matrix products too.
template <class T>
class BlockedQr : public Factoriser {
 public:
  static bool suits(const Problem& problem) {
    return area(problem.rows, problem.columns) >= 1 << 15 && std::min(problem.rows, problem.columns) >= 16;
  }

  explicit BlockedQr(const Problem& problem)
      : m_(problem.rows),
        n_(problem.columns),
        k_(std::min(m_, n_)),
        q_(problem.other_columns),
        panel_(std::min(k_, 64)),
        omits_q_(problem.omits_q),
        matrix_(reserve<T>(area(m_, n_))),
        basis_(reserve<T>(area(m_, q_))),
        factors_(reserve<T>(area(panel_, k_))),
        work_(reserve<T>(area(panel_, std::max(n_, q_)))) {}

  int run(const Matrices& at, std::byte* scratch) const {
    T* const a = matrix_.in(scratch);
    T* const q = basis_.in(scratch);
    int status = 0;
    transpose(at.operand<T>(0), m_, n_, a);
    geqrt_(m_, n_, panel_, a, m_, factors_.in(scratch), panel_, work_.in(scratch), &status);
    copy_upper_triangle(a, m_, q_, n_, at.result<T>(1));
    if (omits_q_) return status;
    std::fill_n(q, area(m_, q_), T());
    for (int i = 0; i < q_; ++i) q[area(i, m_) + i] = 1;
    // In this order, a panel changes no column of the identity that is before its own.
    for (int first = (k_ - 1) / panel_ * panel_; first >= 0; first -= panel_) {
      const int width = std::min(panel_, k_ - first);
      const std::size_t corner = area(first, m_) + first;
      gemqrt_('L', 'N', m_ - first, q_ - first, width, width, a + corner, m_,
              factors_.in(scratch) + area(first, panel_), panel_, q + corner, m_, work_.in(scratch), &status);
    }
    transpose(q, q_, m_, at.result<T>(0));
    return status;
  }

 private:
  FortranRoutine geqrt_{dtype_of<T>(), "geqrt"};
  FortranRoutine gemqrt_{dtype_of<T>(), "gemqrt"};
  int m_;
  int n_;
  int k_;
  int q_;
  int panel_;
  bool omits_q_;
  Array<T> matrix_;
  Array<T> basis_;
  Array<T> factors_;
  Array<T> work_;
};

template <class T>
class Qr : public Factoriser {
 public:
  explicit Qr(const Problem& problem)
      : m_(problem.rows),
        n_(problem.columns),
        k_(std::min(m_, n_)),
        q_(problem.other_columns),
        matrix_(reserve<T>(area(m_, std::max(n_, q_)))),
        scales_(reserve<T>(k_)) {
    T unused{};
    T for_r{};
    T for_q{};
    int status = 0;
    geqrf_(m_, n_, &unused, m_, &unused, &for_r, kQuery, &status);
    orgqr_(m_, q_, k_, &unused, m_, &unused, &for_q, kQuery, &status);
    work_ = reserve_queried(std::real(for_r) > std::real(for_q) ? for_r : for_q);
  }

  int run(const Matrices& at, std::byte* scratch) const {
    T* const a = matrix_.in(scratch);
    int status = 0;
    transpose(at.operand<T>(0), m_, n_, a);
    geqrf_(m_, n_, a, m_, scales_.in(scratch), work_.in(scratch), work_.length(), &status);
    copy_upper_triangle(a, m_, q_, n_, at.result<T>(1));
    orgqr_(m_, q_, k_, a, m_, scales_.in(scratch), work_.in(scratch), work_.length(), &status);
    transpose(a, q_, m_, at.result<T>(0));
    return status;
  }

 private:
  FortranRoutine geqrf_{dtype_of<T>(), "geqrf"};
  FortranRoutine orgqr_{dtype_of<T>(), ComplexNumber<T> ? "ungqr" : "orgqr"};
  int m_;
  int n_;
  int k_;
  int q_;
  Array<T> matrix_;
  Array<T> scales_;
  Array<T> work_;
};

}  // namespace treadle::cpu::factorisation
