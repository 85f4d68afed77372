#pragma once

#include <vector>

#include "backends/cpu/factorisation/factoriser.hpp"

// The factorisations that iterate. On NaN or infinity LAPACK's may print, or never end, so they are not started.

namespace treadle::cpu::factorisation {

template <class T>
class Eigh : public Factoriser {
  using Real = RealOf<T>;

 public:
  explicit Eigh(const Problem& problem)
      : n_(problem.rows), wants_vectors_(problem.flags[0]), matrix_(reserve<T>(area(n_, n_))) {
    T work{};
    Real real_work{};
    int integer_work = 0;
    call(&work, &real_work, &work, kQuery, &real_work, kQuery, &integer_work, kQuery);
    work_ = reserve_queried(work);
    real_work_ = reserve_queried(real_work);
    integer_work_ = reserve<int>(integer_work);
  }

  int run(const Matrices& at, std::byte* scratch) const {
    for (int i = 0; i < n_; ++i) {
      if (!all_finite(at.operand<T>(0) + area(i, n_), i + 1)) return kNotFinite;
    }
    T* const a = matrix_.in(scratch);
    transpose(at.operand<T>(0), n_, n_, a);
    const int status = call(a, at.result<Real>(0), work_.in(scratch), work_.length(), real_work_.in(scratch),
                            real_work_.length(), integer_work_.in(scratch), integer_work_.length());
    if (wants_vectors_) transpose(a, n_, n_, at.result<T>(1));
    return status;
  }

 private:
  int call(T* a, Real* values, T* work, int length, Real* real_work, int real_length, int* integer_work,
           int integer_length) const {
    const char job = wants_vectors_ ? 'V' : 'N';
    int status = 0;
    if constexpr (ComplexNumber<T>)
      heevd_(job, 'L', n_, a, n_, values, work, length, real_work, real_length, integer_work, integer_length, &status);
    else
      heevd_(job, 'L', n_, a, n_, values, work, length, integer_work, integer_length, &status);
    return status;
  }

  FortranRoutine heevd_{dtype_of<T>(), ComplexNumber<T> ? "heevd" : "syevd"};
  int n_;
  bool wants_vectors_;
  Array<T> matrix_;
  Array<T> work_;
  Array<Real> real_work_;
  Array<int> integer_work_;
};

template <class T>
class Eig : public Factoriser {
  using Real = RealOf<T>;
  using Complex = std::complex<Real>;

 public:
  explicit Eig(const Problem& problem)
      : n_(problem.rows),
        wants_vectors_(problem.flags[0]),
        matrix_(reserve<T>(area(n_, n_))),
        vectors_(reserve<T>(wants_vectors_ ? area(n_, n_) : 1)),
        parts_(reserve<Real>(area(2, n_))) {
    T work{};
    Complex value{};
    std::vector<Real> parts(parts_.count);
    call(&work, &value, parts.data(), &work, &work, kQuery);
    work_ = reserve_queried(work);
  }

  int run(const Matrices& at, std::byte* scratch) const {
    if (!all_finite(at.operand<T>(0), area(n_, n_))) return kNotFinite;
    T* const a = matrix_.in(scratch);
    T* const vectors = vectors_.in(scratch);
    Real* const parts = parts_.in(scratch);
    auto* const values = at.result<Complex>(0);
    transpose(at.operand<T>(0), n_, n_, a);
    const int status = call(a, values, parts, vectors, work_.in(scratch), work_.length());
    if (status != 0) return status;
    if constexpr (ComplexNumber<T>) {
      if (wants_vectors_) transpose(vectors, n_, n_, at.result<T>(1));
    } else {
      for (int i = 0; i < n_; ++i) values[i] = {parts[i], parts[n_ + i]};
      if (wants_vectors_) {
        transpose(vectors, n_, n_, a);
        for (int i = 0; i < n_; ++i) unpack(values, a + area(i, n_), at.result<Complex>(1) + area(i, n_));
      }
    }
    return 0;
  }

 private:
  /// `parts` is workspace for a complex matrix, and gets the real and then the imaginary parts of a real one's values.
  int call(T* a, Complex* values, Real* parts, T* vectors, T* work, int length) const {
    const char job = wants_vectors_ ? 'V' : 'N';
    int status = 0;
    if constexpr (ComplexNumber<T>)
      geev_('N', job, n_, a, n_, values, vectors, 1, vectors, n_, work, length, parts, &status);
    else
      geev_('N', job, n_, a, n_, parts, parts + n_, vectors, 1, vectors, n_, work, length, &status);
    return status;
  }

  /// One row of a real matrix's vectors. Those of a conjugate pair come as one real and one imaginary part.
  void unpack(const Complex* values, const Real* packed, Complex* row) const {
    for (int j = 0; j < n_; ++j) {
      if (values[j].imag() == 0 || j + 1 == n_) {
        row[j] = packed[j];
      } else {
        row[j] = {packed[j], packed[j + 1]};
        row[j + 1] = std::conj(row[j]);
        ++j;
      }
    }
  }

  FortranRoutine geev_{dtype_of<T>(), "geev"};
  int n_;
  bool wants_vectors_;
  Array<T> matrix_;
  Array<T> vectors_;
  Array<Real> parts_;
  Array<T> work_;
};

template <class T>
class Svd : public Factoriser {
  using Real = RealOf<T>;

 public:
  explicit Svd(const Problem& problem)
      : m_(problem.rows),
        n_(problem.columns),
        u_columns_(problem.other_columns),
        vh_rows_(problem.other_rows),
        wants_vectors_(problem.flags[0]),
        matrix_(reserve<T>(area(m_, n_))),
        u_(reserve<T>(area(m_, u_columns_))),
        vh_(reserve<T>(area(vh_rows_, n_))) {
    const std::size_t k = std::min(m_, n_);
    const std::size_t longer = std::max(m_, n_);
    integer_work_ = reserve<int>(8 * k);
    // LAPACK documents these lengths, but answers no query for them.
    if (ComplexNumber<T>)
      real_work_ = reserve<Real>(k * (wants_vectors_ ? std::max(5 * k + 7, 2 * (longer + k) + 1) : 7));
    T work{};
    Real real{};
    int integer = 0;
    call(&work, &real, &work, &work, &work, kQuery, &real, &integer);
    work_ = reserve_queried(work);
  }

  int run(const Matrices& at, std::byte* scratch) const {
    if (!all_finite(at.operand<T>(0), area(m_, n_))) return kNotFinite;
    transpose(at.operand<T>(0), m_, n_, matrix_.in(scratch));
    const int status = call(matrix_.in(scratch), at.result<Real>(0), u_.in(scratch), vh_.in(scratch), work_.in(scratch),
                            work_.length(), real_work_.in(scratch), integer_work_.in(scratch));
    if (wants_vectors_) {
      transpose(u_.in(scratch), u_columns_, m_, at.result<T>(1));
      transpose(vh_.in(scratch), n_, vh_rows_, at.result<T>(2));
    }
    return status;
  }

 private:
  int call(T* a, Real* values, T* u, T* vh, T* work, int length, Real* real_work, int* integer_work) const {
    const char extent = u_columns_ == vh_rows_ ? 'S' : 'A';
    const char job = wants_vectors_ ? extent : 'N';
    const int vh_stride = std::max(vh_rows_, 1);
    int status = 0;
    if constexpr (ComplexNumber<T>)
      gesdd_(job, m_, n_, a, m_, values, u, m_, vh, vh_stride, work, length, real_work, integer_work, &status);
    else
      gesdd_(job, m_, n_, a, m_, values, u, m_, vh, vh_stride, work, length, integer_work, &status);
    return status;
  }

  FortranRoutine gesdd_{dtype_of<T>(), "gesdd"};
  int m_;
  int n_;
  int u_columns_;
  int vh_rows_;
  bool wants_vectors_;
  Array<T> matrix_;
  Array<T> u_;
  Array<T> vh_;
  Array<T> work_;
  Array<Real> real_work_;
  Array<int> integer_work_;
};

}  // namespace treadle::cpu::factorisation
