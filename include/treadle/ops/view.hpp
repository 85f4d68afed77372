#pragma once

#include "treadle/tensor.hpp"

// Ops whose results share the elements of their input. A negative dimension counts from the end.

namespace treadle {

/// One size may be -1. Fails if the strides cannot express the new shape.
Tensor view(const Tensor& input, const Shape& shape);
/// A view where one is possible, and a copy otherwise.
Tensor reshape(const Tensor& input, const Shape& shape);
Tensor flatten(const Tensor& input, int64_t start_dim = 0, int64_t end_dim = -1);
Tensor unflatten(const Tensor& input, int64_t dim, const Shape& sizes);
/// Drops those of `dim`, or of all dimensions, whose size is 1.
Tensor squeeze(const Tensor& input, const Dims& dim = {});
Tensor unsqueeze(const Tensor& input, int64_t dim);

Tensor permute(const Tensor& input, const Dims& dims);
Tensor transpose(const Tensor& input, int64_t dim0, int64_t dim1);
/// Transposes a matrix; a vector or a scalar stays as it is.
Tensor t(const Tensor& input);
/// Swaps the last two dimensions.
Tensor matrix_transpose(const Tensor& input);
Tensor movedim(const Tensor& input, const Dims& source, const Dims& destination);

/// Repeats dimensions of size 1 without copying. A size of -1 is kept.
Tensor expand(const Tensor& input, const Shape& size);
Tensors broadcast_tensors(const Tensors& tensors);

/// Python's `input[start:end:step]` along `dim`: the bounds are clamped.
Tensor slice(const Tensor& input, int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end,
             int64_t step = 1);
/// `length` indices of `dim` from `start` on, which must all exist.
Tensor narrow(const Tensor& input, int64_t dim, int64_t start, int64_t length);
/// One index of `dim`, which is dropped.
Tensor select(const Tensor& input, int64_t dim, int64_t index);
/// `dim1` and `dim2` are dropped, and a diagonal of theirs becomes the last dimension.
Tensor diagonal(const Tensor& input, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1);
/// Every window of `size` along `dimension`, `step` apart, as a new last dimension.
Tensor unfold(const Tensor& input, int64_t dimension, int64_t size, int64_t step);

/// Parts of `split_size`; the last may be smaller.
Tensors split(const Tensor& input, int64_t split_size, int64_t dim = 0);
Tensors split_with_sizes(const Tensor& input, const Shape& sizes, int64_t dim = 0);
/// At most `chunks` parts of one size; the last may be smaller.
Tensors chunk(const Tensor& input, int64_t chunks, int64_t dim = 0);
/// One `select` for each index of `dim`.
Tensors unbind(const Tensor& input, int64_t dim = 0);

}  // namespace treadle
