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

/// Any view of the input's storage. The offset, by default the input's, counts from the start of the storage.
Tensor as_strided(const Tensor& input, const Shape& size, const Strides& stride,
                  std::optional<int64_t> storage_offset = {});
/// The same bytes as elements of `dtype`, outside the graph. If those have another size, so has the last dimension.
Tensor view_dtype(const Tensor& input, DType dtype);
/// The parts of complex numbers along a new last dimension, and the reverse.
Tensor view_as_real(const Tensor& input);
Tensor view_as_complex(const Tensor& input);

/// Makes `input` itself a view of the storage of `source`, which grows if it has to. The offset counts from the first
/// element of `source`, and no strides mean row-major ones.
const Tensor& set_(const Tensor& input, const Tensor& source, int64_t storage_offset, const Shape& size,
                   const Strides& stride = {});
/// Gives `input` itself a new shape, over the elements that follow its first one. Its storage grows if it has to.
const Tensor& resize_(const Tensor& input, const Shape& size, MemoryFormat format = MemoryFormat::Contiguous);

/// Parts of `split_size`; the last may be smaller.
Tensors split(const Tensor& input, int64_t split_size, int64_t dim = 0);
Tensors split_with_sizes(const Tensor& input, const Shape& sizes, int64_t dim = 0);
/// At most `chunks` parts of one size; the last may be smaller.
Tensors chunk(const Tensor& input, int64_t chunks, int64_t dim = 0);
/// One `select` for each index of `dim`.
Tensors unbind(const Tensor& input, int64_t dim = 0);

}  // namespace treadle
