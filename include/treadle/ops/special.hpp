#pragma once

#include "treadle/tensor.hpp"

// The less common elementwise functions of real numbers. Integers are converted to the default dtype.

namespace treadle {

Tensor asinh(const Tensor& input);
Tensor acosh(const Tensor& input);
Tensor atanh(const Tensor& input);
/// 1 - erf(input), with all its digits in the tail.
Tensor erfc(const Tensor& input);
/// The logarithm of the size of the gamma function.
Tensor lgamma(const Tensor& input);
/// The derivative of the logarithm of the gamma function.
Tensor digamma(const Tensor& input);
Tensor erfinv(const Tensor& input);
/// The inverse of `sigmoid`. With `eps`, the input is first limited to [eps, 1 - eps].
Tensor logit(const Tensor& input, std::optional<double> eps = {});
/// log(exp(input) + exp(other)), without overflow.
Tensor logaddexp(const Tensor& input, const Tensor& other);
/// input * log(other), but 0 where `input` is 0 and `other` is not NaN.
Tensor xlogy(const Operand& input, const Operand& other);
/// The size of `input` with the sign of `other`, whose zeros have one too.
Tensor copysign(const Tensor& input, const Operand& other);
Tensor deg2rad(const Tensor& input);
Tensor rad2deg(const Tensor& input);

}  // namespace treadle
