#pragma once

#include "ops/support.hpp"

// What matrix products, contractions, convolutions and attention are built on.

namespace treadle {

/// The dimensions before the last two.
inline Shape batch_of(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<std::size_t>(shape.size(), 2)};
}

/// The differentiable product of [..., m, k] and [..., k, n], whose leading dimensions broadcast. The caller has
/// checked the shapes and the dtypes.
Tensor matrix_product(const Tensor& a, const Tensor& b, const char* derivative_name = "BmmBackward0");

/// Fails unless the two have one dtype, which is not bool.
void require_multipliable(const Tensor& a, std::string_view a_name, const Tensor& b, std::string_view b_name);

/// Extends `op`, which is linear in each of two real tensors, to complex ones.
template <class Op>
Tensor complex_bilinear(const Tensor& a, const Tensor& b, const Op& op) {
  const Tensor a_real = real(a);
  const Tensor a_imag = imag(a);
  const Tensor b_real = real(b);
  const Tensor b_imag = imag(b);
  return complex(op(a_real, b_real) - op(a_imag, b_imag), op(a_real, b_imag) + op(a_imag, b_real));
}

}  // namespace treadle
