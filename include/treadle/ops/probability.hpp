#pragma once

#include "treadle/tensor.hpp"

// The functions of the normal distribution, with all their digits in the tails, and those of entropy.

namespace treadle::special {

/// exp(input ** 2) * erfc(input)
Tensor erfcx(const Tensor& input);
/// The chance that a standard normal draw is below `input`, its logarithm, and its inverse.
Tensor ndtr(const Tensor& input);
Tensor log_ndtr(const Tensor& input);
Tensor ndtri(const Tensor& input);

/// -input * log(input), which is 0 at 0 and -inf below.
Tensor entr(const Tensor& input);
/// input * log1p(other), but 0 where `input` is 0 and `other` is not NaN.
Tensor xlog1py(const Operand& input, const Operand& other);

}  // namespace treadle::special
