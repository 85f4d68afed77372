#pragma once

#include "treadle/detail/layout.hpp"
#include "treadle/detail/ref.hpp"
#include "treadle/detail/small_vector.hpp"
#include "treadle/device.hpp"
#include "treadle/dtype.hpp"

namespace treadle {

using detail::ComplexNumber;
using detail::Counted;
using detail::kDeviceTypeCount;
using detail::kDTypeCount;
using detail::kNativeDTypeCount;
using detail::Layout;
using detail::make_ref;
using detail::Ref;
using detail::SmallVector;

template <class T>
constexpr T ceil_div(T a, std::type_identity_t<T> b) {
  return (a + b - 1) / b;
}

template <class T>
constexpr T round_up(T a, std::type_identity_t<T> multiple) {
  return ceil_div(a, multiple) * multiple;
}

}  // namespace treadle
