#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// Copies of a tensor in which chosen elements are combined with others.

namespace treadle {

/// As `scatter`, but the values that meet in one element are reduced: `reduce` is "sum", "prod", "mean", "amax" or
/// "amin". Unless `include_self`, the old value counts only where there is no other.
Tensor scatter_reduce(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src, std::string_view reduce,
                      bool include_self = true);
/// The same for whole slices, as in `index_add`.
Tensor index_reduce(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                    std::string_view reduce, bool include_self = true);
/// The elements of `source`, in row-major order, go where `mask` is true. `input` and `mask` broadcast.
Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source);

}  // namespace treadle
