#pragma once

#include <array>

#include "treadle/tensor.hpp"

// Ops on the order of elements. NaN is the largest value, and equal elements always keep their order.

namespace treadle {

/// The sorted values and their indices.
std::array<Tensor, 2> sort(const Tensor& input, int64_t dim = -1, bool descending = false);
Tensor argsort(const Tensor& input, int64_t dim = -1, bool descending = false);
/// The `k` largest or smallest values, the most extreme first, and their indices.
std::array<Tensor, 2> topk(const Tensor& input, int64_t k, int64_t dim = -1, bool largest = true);

/// The lower of the two middle values where their count is even, and NaN if there is one.
Tensor median(const Tensor& input);
/// The values and their indices.
std::array<Tensor, 2> median(const Tensor& input, int64_t dim, bool keepdim = false);

/// The distinct elements, or slices along `dim`, in ascending order; the position among them of each one of `input`;
/// and how often each occurs. The last two are undefined unless they are asked for.
std::array<Tensor, 3> unique(const Tensor& input, bool return_inverse = false, bool return_counts = false,
                             std::optional<int64_t> dim = {});

/// How often each of 0, 1, 2, ... occurs in a vector of integers, or the sum of `weights` where it does.
Tensor bincount(const Tensor& input, const Tensor& weights = {}, int64_t minlength = 0);

/// Where in the last dimension of `sorted_sequence` each of `values` belongs: before its equals, or with `right` after
/// them. The sequence is a vector, or has the leading dimensions of `values`.
Tensor searchsorted(const Tensor& sorted_sequence, const Operand& values, bool right = false);

}  // namespace treadle
