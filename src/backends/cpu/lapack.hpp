#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "treadle/dtype.hpp"

// Calling the Fortran routines of OpenBLAS, whose matrices are column-major and whose integers have 32 bits.

namespace treadle::cpu {

/// OpenBLAS has working memory for this many threads at once.
inline constexpr int kMaxOpenBlasThreads = 64;

/// A routine of BLAS or LAPACK. Unless it is only asked for sizes, call it while a `BlasThreads` lives.
class FortranRoutine {
 public:
  /// `name` lacks the letter for `dtype`: "getrf". Loads OpenBLAS, or throws.
  FortranRoutine(DType dtype, std::string_view name);

  /// Pointers are passed as they are, and values by their address.
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    static_assert((!std::is_same_v<Arguments, std::int64_t> && ...));
    // Fortran expects the length of each character argument at the end; none has more than four.
    using Length = std::size_t;
    using Function = void (*)(decltype(address_of(arguments))..., Length, Length, Length, Length);
    reinterpret_cast<Function>(address_)(address_of(arguments)..., 1, 1, 1, 1);
  }

 private:
  template <class T>
  static const void* address_of(const T& argument) {
    if constexpr (std::is_pointer_v<T>)
      return argument;
    else
      return &argument;
  }

  void* address_;
};

/// Sets how many threads OpenBLAS uses for this thread's calls, for a scope; 1 inside `parallel_for`. Some builds have
/// one setting for the whole process. There a scope with more than 1 waits for every other, and they for it, so that a
/// result's bits do not depend on what other threads do.
class BlasThreads {
 public:
  explicit BlasThreads(int count);
  BlasThreads(const BlasThreads&) = delete;
  BlasThreads& operator=(const BlasThreads&) = delete;
  ~BlasThreads();

 private:
  int count_;
  int team_size_;
};

}  // namespace treadle::cpu
