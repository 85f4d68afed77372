#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "treadle/dtype.hpp"

namespace treadle {

/// A single number of any kind, with every bit kept.
class Scalar {
 public:
  Scalar() = default;
  template <std::integral T>
  Scalar(T value)
      : kind_(std::is_same_v<T, bool> ? NumberKind::Bool : NumberKind::Integer),
        integer_(static_cast<std::int64_t>(value)),
        real_(static_cast<double>(value)) {}
  Scalar(std::floating_point auto value) : kind_(NumberKind::Floating), real_(static_cast<double>(value)) {}
  Scalar(const detail::ComplexNumber auto& value) : Scalar(complex(value.real(), value.imag())) {}

  static Scalar complex(double real, double imag) {
    Scalar scalar(real);
    scalar.kind_ = NumberKind::Complex;
    scalar.imag_ = imag;
    return scalar;
  }

  NumberKind kind() const { return kind_; }
  bool is_integral() const { return kind_ <= NumberKind::Integer; }
  /// The dtype of a tensor made from this number alone.
  DType dtype() const;

  double real() const { return real_; }
  double imag() const { return imag_; }
  /// A fraction is truncated; what int64 cannot hold becomes its lowest value.
  std::int64_t integer() const {
    if (is_integral()) return integer_;
    return real_ >= -0x1p63 && real_ < 0x1p63 ? static_cast<std::int64_t>(real_) : INT64_MIN;
  }
  /// Whether this is a uint64 that `integer()` wraps to a negative number.
  bool exceeds_int64() const { return integer_ < 0 && real_ > 0; }
  bool equals(double value) const { return real_ == value && imag_ == 0; }

  /// As a bool, an integer, a float or a `std::complex`; only the last keeps an imaginary part.
  template <class T>
  T as() const {
    if constexpr (std::is_same_v<T, bool>)
      return !equals(0);
    else if constexpr (std::is_integral_v<T>)
      return static_cast<T>(integer());
    else if constexpr (detail::ComplexNumber<T>)
      return T(real_, imag_);
    else if (exceeds_int64())
      return static_cast<T>(static_cast<std::uint64_t>(integer_));
    else
      return is_integral() ? static_cast<T>(integer_) : static_cast<T>(real_);
  }

 private:
  NumberKind kind_ = NumberKind::Integer;
  std::int64_t integer_ = 0;
  double real_ = 0;
  double imag_ = 0;
};

std::string to_string(const Scalar& scalar);

}  // namespace treadle
