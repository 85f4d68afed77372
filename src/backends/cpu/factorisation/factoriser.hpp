#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <limits>

#include "backends/cpu/lapack.hpp"
#include "backends/cpu/loops.hpp"
#include "core/base.hpp"

// A factoriser runs one of the factorisations of `ir::Prim` on one row-major matrix of `T`. It is made from a
// `Problem`, reserves its scratch memory then, and has `int run(const Matrices&, std::byte* scratch)`, which returns
// the status.

namespace treadle::cpu::factorisation {

struct Problem {
  int rows = 0;
  int columns = 0;
  /// The columns of a right-hand side, of Q, or of U, and the rows of Vh.
  int other_columns = 0;
  int other_rows = 0;
  /// The primitive's attributes.
  std::array<bool, 2> flags{};
  /// Nothing reads a QR factorisation's Q.
  bool omits_q = false;
};

inline std::size_t area(int rows, int columns) { return static_cast<std::size_t>(rows) * columns; }

/// The addresses of one matrix's operands and results.
struct Matrices {
  template <class T>
  const T* operand(int index) const {
    return reinterpret_cast<const T*>(operands[index]);
  }
  template <class T>
  T* result(int index) const {
    return reinterpret_cast<T*>(results[index]);
  }

  std::array<const std::byte*, 2> operands{};
  std::array<std::byte*, 4> results{};
};

/// An array in scratch memory.
template <class T>
struct Array {
  T* in(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + offset); }
  int length() const { return static_cast<int>(count); }

  std::size_t offset = 0;
  std::size_t count = 0;
};

/// The status of an iterative algorithm that was not started, because its input is not finite.
inline constexpr int kNotFinite = -1;
/// As the length of a workspace, asks for the best one. The first element of any array may be written meanwhile.
inline constexpr int kQuery = -1;

template <class T>
using RealOf = decltype(std::abs(T()));

class Factoriser {
 public:
  std::size_t scratch_bytes() const { return scratch_bytes_; }

 protected:
  template <class Item>
  Array<Item> reserve(std::size_t count) {
    return {std::exchange(scratch_bytes_, scratch_bytes_ + round_up(count * sizeof(Item), 64)), count};
  }
  /// The answer to a `kQuery`, which comes as a floating number and may have been rounded down.
  template <class Item>
  Array<Item> reserve_queried(Item answer) {
    const double count = std::ceil(std::real(answer) * (1 + double{std::numeric_limits<float>::epsilon()}));
    return reserve<Item>(static_cast<std::size_t>(std::clamp<double>(count, 1, std::numeric_limits<int>::max())));
  }

 private:
  std::size_t scratch_bytes_ = 0;
};

/// to[j][i] = from[i][j], for `from` with `rows` and `columns`.
template <class T>
void transpose(const T* from, std::ptrdiff_t rows, std::ptrdiff_t columns, T* to) {
  copy_loop(sizeof(T))(to, {rows, 1}, from, {1, columns}, columns, rows);
}

template <class T>
bool all_finite(const T* values, std::size_t count) {
  return std::all_of(values, values + count,
                     [](T value) { return std::isfinite(std::real(value)) && std::isfinite(std::imag(value)); });
}

}  // namespace treadle::cpu::factorisation
