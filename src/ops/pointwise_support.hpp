#pragma once

#include "ops/support.hpp"

// What the files of elementwise ops share.

namespace treadle {

/// Short, since every derivative has it.
using Grad = const Tensor&;

/// The parts of a tensor or a number, as tensors of the real counterpart of the complex `dtype`.
struct Parts {
  Parts(const Operand& z, DType dtype);
  Tensor real;
  Tensor imag;
};

/// A number becomes a tensor of no dimensions on the CPU, which goes with any device.
inline Tensor as_tensor(const Operand& x, DType dtype) {
  return x.is_tensor() ? x.tensor().to(dtype) : prim::fill({}, x.scalar(), dtype, kCpu);
}

/// Whether the real `x` is negative, or is -0.
inline Tensor has_minus_sign(const Tensor& x) { return (x < 0) | (1 / x < 0); }

/// For the complex functions, which are composed of real ones. They take and return complex tensors.
namespace complex_math {
Tensor mul(const Parts& a, const Parts& b);
Tensor div(const Parts& a, const Parts& b);
Tensor pow(const Operand& base, const Operand& exponent, DType dtype);
/// The function of analysis that `prim` is for real numbers.
Tensor function(Prim prim, const Tensor& z);
}  // namespace complex_math

}  // namespace treadle
