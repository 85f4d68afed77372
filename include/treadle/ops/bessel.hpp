#pragma once

#include "treadle/tensor.hpp"

// Bessel functions of real numbers. As in PyTorch, only the first four have derivatives.

namespace treadle {

/// The modified function of the first kind and of order 0.
Tensor i0(const Tensor& input);

namespace special {

Tensor i1(const Tensor& input);
/// Those two times exp(-|input|), which never overflows.
Tensor i0e(const Tensor& input);
Tensor i1e(const Tensor& input);

Tensor bessel_j0(const Tensor& input);
Tensor bessel_j1(const Tensor& input);
Tensor bessel_y0(const Tensor& input);
Tensor bessel_y1(const Tensor& input);
Tensor modified_bessel_k0(const Tensor& input);
Tensor modified_bessel_k1(const Tensor& input);
/// Those two times exp(input).
Tensor scaled_modified_bessel_k0(const Tensor& input);
Tensor scaled_modified_bessel_k1(const Tensor& input);
Tensor airy_ai(const Tensor& input);

}  // namespace special
}  // namespace treadle
