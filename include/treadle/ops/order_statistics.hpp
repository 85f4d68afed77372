#pragma once

#include <array>
#include <string_view>

#include "treadle/tensor.hpp"

// Values that are picked by their rank, with their indices, and running extremes. NaN is the largest value.

namespace treadle {

/// The `k`th smallest, counting from 1.
std::array<Tensor, 2> kthvalue(const Tensor& input, int64_t k, int64_t dim = -1, bool keepdim = false);
/// The smallest of the most frequent values, and its last index.
std::array<Tensor, 2> mode(const Tensor& input, int64_t dim = -1, bool keepdim = false);
/// The `median` of what is not NaN.
std::array<Tensor, 2> nanmedian(const Tensor& input, int64_t dim, bool keepdim = false);

/// The values below which the shares `q` lie; a vector `q` adds a first dimension. Between two elements,
/// `interpolation` is "linear", "lower", "higher", "nearest" or "midpoint". Any NaN gives NaN.
Tensor quantile(const Tensor& input, const Operand& q, std::optional<int64_t> dim = {}, bool keepdim = false,
                std::string_view interpolation = "linear");
/// The same among what is not NaN.
Tensor nanquantile(const Tensor& input, const Operand& q, std::optional<int64_t> dim = {}, bool keepdim = false,
                   std::string_view interpolation = "linear");

/// The extreme so far, and its last index. NaN wins both.
std::array<Tensor, 2> cummax(const Tensor& input, int64_t dim);
std::array<Tensor, 2> cummin(const Tensor& input, int64_t dim);
/// log(cumsum(exp(input))), without overflow.
Tensor logcumsumexp(const Tensor& input, int64_t dim);

}  // namespace treadle
