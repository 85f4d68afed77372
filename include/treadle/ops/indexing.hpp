#pragma once

#include <variant>

#include "treadle/tensor.hpp"

// Reading and writing elements by position. An index out of range raises at the call on the CPU, and at the next read
// on other devices. Where an assignment names an element twice, the last value stays.

namespace treadle {

/// Python's `start:stop:step`; `Slice{}` is a whole dimension.
struct Slice {
  std::optional<int64_t> start{};
  std::optional<int64_t> stop{};
  int64_t step = 1;
};
/// Python's `None`: a new dimension of size 1.
struct NewAxis {};
/// Python's `...`: all the dimensions that no other index takes.
struct Ellipsis {};

/// One item between Python's square brackets. A tensor holds positions, or is a bool mask.
using Index = std::variant<int64_t, Slice, NewAxis, Ellipsis, bool, Tensor>;
using Indices = detail::SmallVector<Index, 4>;

/// `index(x, {0, Slice{1, 3}, rows})` is Python's `x[0, 1:3, rows]`: a view unless an index is a tensor or a bool.
Tensor index(const Tensor& input, const Indices& indices);
/// Python's `input[indices] = values`. With `accumulate` the values are added, once for each time an element is named.
const Tensor& index_put_(const Tensor& input, const Indices& indices, const Operand& values, bool accumulate = false);
/// The same, on a copy.
Tensor index_put(const Tensor& input, const Indices& indices, const Operand& values, bool accumulate = false);

/// For `dim` 1, result[i][j] = input[i][index[i][j]].
Tensor gather(const Tensor& input, int64_t dim, const Tensor& index);
/// A copy of `input` where, for `dim` 1, result[i][index[i][j]] = src[i][j].
Tensor scatter(const Tensor& input, int64_t dim, const Tensor& index, const Operand& src);
Tensor scatter_add(const Tensor& input, int64_t dim, const Tensor& index, const Operand& src);

/// The slices of `input` along `dim` that the vector `index` names.
Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index);
/// Copies of `input` with those slices increased by `alpha * source`, replaced, or filled.
Tensor index_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha = 1);
Tensor index_copy(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source);
Tensor index_fill(const Tensor& input, int64_t dim, const Tensor& index, const Operand& value);

// The shapes of these depend on data, so they run pending work.

/// A vector of the elements where `mask` is true; the two broadcast.
Tensor masked_select(const Tensor& input, const Tensor& mask);
/// The coordinates of the elements that are not zero, as int64 [count, input.dim()].
Tensor nonzero(const Tensor& input);
/// The same, as one vector for each dimension.
Tensors where(const Tensor& condition);

/// The rows of `weight` that `input` names. Row `padding_idx` gets no gradient. With `max_norm`, rows that are looked
/// up and have a larger norm are first scaled down in place. `scale_grad_by_freq` divides a row's gradient by the
/// number of its lookups, and `sparse` makes the gradient a sparse tensor.
Tensor embedding(const Tensor& input, const Tensor& weight, std::optional<int64_t> padding_idx = {},
                 std::optional<double> max_norm = {}, double norm_type = 2, bool scale_grad_by_freq = false,
                 bool sparse = false);
/// Adds a last dimension that is 1 at each class and 0 elsewhere. By default the largest class gives its size.
Tensor one_hot(const Tensor& input, int64_t num_classes = -1);

}  // namespace treadle
