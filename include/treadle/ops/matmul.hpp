#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// Matrix products and contractions. Both factors have one dtype, which is not bool; autocast lowers it.

namespace treadle {

/// The product of matrices, whose leading dimensions broadcast. A vector is a row on the left and a column on the
/// right, and that dimension is dropped from the result.
Tensor matmul(const Tensor& input, const Tensor& other);
/// [m, k] by [k, n].
Tensor mm(const Tensor& input, const Tensor& mat2);
/// [batch, m, k] by [batch, k, n].
Tensor bmm(const Tensor& input, const Tensor& mat2);
/// [m, k] by [k].
Tensor mv(const Tensor& input, const Tensor& vec);
/// [k] by [k]. Neither is conjugated.
Tensor dot(const Tensor& input, const Tensor& tensor);
/// [m] by [n], giving [m, n]. The dtypes promote.
Tensor outer(const Tensor& input, const Tensor& vec2);
/// The Kronecker product. The operand with fewer dimensions gains leading ones.
Tensor kron(const Tensor& input, const Tensor& other);

/// beta * input + alpha * mm(mat1, mat2). If `beta` is 0, the values of `input` are ignored, even NaN.
Tensor addmm(const Tensor& input, const Tensor& mat1, const Tensor& mat2, const Scalar& beta = 1,
             const Scalar& alpha = 1);
/// beta * input + alpha * bmm(batch1, batch2), likewise.
Tensor baddbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, const Scalar& beta = 1,
               const Scalar& alpha = 1);
/// `input` [..., in] by the transpose of `weight` [out, in], plus `bias` if it is defined.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {});

/// A sum of products in Einstein's notation, such as "bij,bjk->bik" or "...ii". Operands are contracted from the left.
Tensor einsum(std::string_view equation, const Tensors& operands);
/// Contracts the last `dims` dimensions of `a` with the first `dims` of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, int64_t dims = 2);
/// Contracts each dimension `dims_a[i]` of `a` with `dims_b[i]` of `b`.
Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& dims_a, const Dims& dims_b);

}  // namespace treadle
