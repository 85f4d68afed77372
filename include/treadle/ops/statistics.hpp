#pragma once

#include "treadle/tensor.hpp"

// Measures of spread and size over the dimensions `dim`, or over all if it is empty. Where a root of zero has no
// derivative, the gradient is 0.

namespace treadle {

/// The sum of squared distances from the mean, divided by the count less `correction`.
Tensor var(const Tensor& input, const Dims& dim = {}, double correction = 1, bool keepdim = false);
/// The root of `var`. Outside this namespace, write `treadle::std` in full.
Tensor std(const Tensor& input, const Dims& dim = {}, double correction = 1, bool keepdim = false);

/// log(sum(exp(input))), without overflow.
Tensor logsumexp(const Tensor& input, const Dims& dim = {}, bool keepdim = false);

/// `linalg::vector_norm`, under its older name.
Tensor norm(const Tensor& input, double p = 2, const Dims& dim = {}, bool keepdim = false,
            std::optional<DType> dtype = {});

namespace linalg {

/// sum(abs(x) ** ord) ** (1 / ord). An `ord` of ±infinity gives the extreme magnitude, and 0 counts what is not zero.
Tensor vector_norm(const Tensor& x, double ord = 2, const Dims& dim = {}, bool keepdim = false,
                   std::optional<DType> dtype = {});

}  // namespace linalg

}  // namespace treadle
