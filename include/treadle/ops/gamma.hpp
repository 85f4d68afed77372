#pragma once

#include "treadle/tensor.hpp"

// The relatives of the gamma function, for real numbers. `lgamma` and `digamma` are in `special.hpp`.

namespace treadle {

/// The `n`th derivative of `digamma`.
Tensor polygamma(int64_t n, const Tensor& input);
/// The logarithm of the gamma function of `p` dimensions.
Tensor mvlgamma(const Tensor& input, int64_t p);
/// The share of the gamma distribution of shape `input` that lies below `other`. It has no derivative by the shape.
Tensor igamma(const Tensor& input, const Tensor& other);
/// The share above, with all its digits in the tail.
Tensor igammac(const Tensor& input, const Tensor& other);

namespace special {
/// Hurwitz's zeta function: the sum of (other + k) ** -input for k = 0, 1, ... It has no derivative by `input`.
Tensor zeta(const Operand& input, const Operand& other);
}  // namespace special

}  // namespace treadle
