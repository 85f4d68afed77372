#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// Elementwise ops, with PyTorch's broadcasting and type promotion.

namespace treadle {

/// The dtype of `a + b`.
DType result_type(const Operand& a, const Operand& b);

// Arithmetic.
Tensor neg(const Tensor& input);
Tensor abs(const Tensor& input);
Tensor sign(const Tensor& input);
Tensor reciprocal(const Tensor& input);
Tensor square(const Tensor& input);
/// input + alpha * other
Tensor add(const Operand& input, const Operand& other, const Scalar& alpha = 1);
Tensor sub(const Operand& input, const Operand& other, const Scalar& alpha = 1);
Tensor mul(const Operand& input, const Operand& other);
/// True division, or with `rounding_mode` "trunc" or "floor" a rounded one.
Tensor div(const Operand& input, const Operand& other, std::string_view rounding_mode = {});
Tensor floor_divide(const Operand& input, const Operand& other);
/// Has the sign of `other`, as Python's `%`.
Tensor remainder(const Operand& input, const Operand& other);
/// Has the sign of `input`, as C's `%`.
Tensor fmod(const Operand& input, const Operand& other);
Tensor pow(const Operand& input, const Operand& exponent);
/// input + weight * (end - input)
Tensor lerp(const Tensor& input, const Tensor& end, const Operand& weight);
/// input + value * tensor1 * tensor2
Tensor addcmul(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const Scalar& value = 1);
/// input + value * tensor1 / tensor2
Tensor addcdiv(const Tensor& input, const Tensor& tensor1, const Tensor& tensor2, const Scalar& value = 1);
Tensor floor(const Tensor& input);
Tensor ceil(const Tensor& input);
Tensor trunc(const Tensor& input);
/// Halves go to the even neighbour.
Tensor round(const Tensor& input, int64_t decimals = 0);

// Functions of analysis. Integers are converted to the default dtype.
Tensor sqrt(const Tensor& input);
Tensor rsqrt(const Tensor& input);
Tensor exp(const Tensor& input);
Tensor exp2(const Tensor& input);
Tensor expm1(const Tensor& input);
Tensor log(const Tensor& input);
Tensor log2(const Tensor& input);
Tensor log10(const Tensor& input);
Tensor log1p(const Tensor& input);
Tensor sin(const Tensor& input);
Tensor cos(const Tensor& input);
Tensor tan(const Tensor& input);
Tensor asin(const Tensor& input);
Tensor acos(const Tensor& input);
Tensor atan(const Tensor& input);
Tensor sinh(const Tensor& input);
Tensor cosh(const Tensor& input);
Tensor tanh(const Tensor& input);
Tensor erf(const Tensor& input);
Tensor sigmoid(const Tensor& input);
Tensor atan2(const Tensor& input, const Tensor& other);
Tensor hypot(const Tensor& input, const Tensor& other);

// Choosing between values. NaN wins a maximum and a minimum.
Tensor where(const Tensor& condition, const Operand& input, const Operand& other);
Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value);
Tensor maximum(const Operand& input, const Operand& other);
Tensor minimum(const Operand& input, const Operand& other);
Tensor clamp(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max = {});
Tensor relu(const Tensor& input);
/// By default infinities become the dtype's extreme values.
Tensor nan_to_num(const Tensor& input, std::optional<double> nan = {}, std::optional<double> posinf = {},
                  std::optional<double> neginf = {});

// Comparisons and logic.
Tensor eq(const Operand& input, const Operand& other);
Tensor ne(const Operand& input, const Operand& other);
Tensor lt(const Operand& input, const Operand& other);
Tensor le(const Operand& input, const Operand& other);
Tensor gt(const Operand& input, const Operand& other);
Tensor ge(const Operand& input, const Operand& other);
Tensor isnan(const Tensor& input);
Tensor isinf(const Tensor& input);
Tensor isfinite(const Tensor& input);
Tensor isclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);
Tensor logical_not(const Tensor& input);
Tensor logical_and(const Tensor& input, const Tensor& other);
Tensor logical_or(const Tensor& input, const Tensor& other);
Tensor logical_xor(const Tensor& input, const Tensor& other);
Tensor bitwise_not(const Tensor& input);
Tensor bitwise_and(const Operand& input, const Operand& other);
Tensor bitwise_or(const Operand& input, const Operand& other);
Tensor bitwise_xor(const Operand& input, const Operand& other);

// Complex numbers. `real` and `conj` return a real tensor as it is.
Tensor complex(const Tensor& real, const Tensor& imag);
Tensor real(const Tensor& input);
Tensor imag(const Tensor& input);
Tensor conj(const Tensor& input);
Tensor angle(const Tensor& input);

inline Tensor operator-(const Tensor& a) { return neg(a); }
inline Tensor operator~(const Tensor& a) { return bitwise_not(a); }
inline Tensor operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return sub(a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return mul(a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return div(a, b); }
inline Tensor operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
inline Tensor operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Tensor operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Tensor operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
inline Tensor operator==(const Operand& a, const Operand& b) { return eq(a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return ne(a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return lt(a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return le(a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return gt(a, b); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return ge(a, b); }

const Tensor& operator+=(const Tensor& a, const Operand& b);
const Tensor& operator-=(const Tensor& a, const Operand& b);
const Tensor& operator*=(const Tensor& a, const Operand& b);
const Tensor& operator/=(const Tensor& a, const Operand& b);

}  // namespace treadle
