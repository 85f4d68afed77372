#pragma once

#include "treadle/tensor.hpp"

namespace treadle {

/// Copies `numel(shape)` elements of `dtype`, in row-major order, from host memory.
Tensor from_host(const void* data, const Shape& shape, DType dtype, Device device = kCpu);

/// `tensor<float>({1, 2, 3, 4}, Shape{2, 2})`. Without a shape, the result has one dimension.
template <class T>
Tensor tensor(const std::vector<T>& values, const std::optional<Shape>& shape = {}, const TensorOptions& options = {});

/// The elements are unspecified.
Tensor empty(const Shape& size, const TensorOptions& options = {});
Tensor zeros(const Shape& size, const TensorOptions& options = {});
Tensor ones(const Shape& size, const TensorOptions& options = {});
Tensor full(const Shape& size, const Scalar& fill_value, const TensorOptions& options = {});

/// `options`, with the dtype and device of `like` wherever it has none.
TensorOptions options_like(const Tensor& like, TensorOptions options = {});
Tensor empty_like(const Tensor& input, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& input, const TensorOptions& options = {});
Tensor ones_like(const Tensor& input, const TensorOptions& options = {});
Tensor full_like(const Tensor& input, const Scalar& fill_value, const TensorOptions& options = {});

/// From `start`, or 0, up to but without `end`; int64 by default if every argument is an integer.
Tensor arange(const Scalar& end, const TensorOptions& options = {});
Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step = 1, const TensorOptions& options = {});
/// `steps` evenly spaced numbers, with both ends.
Tensor linspace(const Scalar& start, const Scalar& end, int64_t steps, const TensorOptions& options = {});
/// [n, m], or [n, n], with ones on the diagonal and zeros elsewhere.
Tensor eye(int64_t n, std::optional<int64_t> m = {}, const TensorOptions& options = {});

/// A copy with its own memory.
Tensor clone(const Tensor& input, MemoryFormat format = MemoryFormat::Preserve);
/// `input` itself if it is contiguous in that format, or else a clone.
Tensor contiguous(const Tensor& input, MemoryFormat format = MemoryFormat::Contiguous);

namespace detail {
Tensor tensor_from(const void* data, std::size_t count, DType dtype, const std::optional<Shape>& shape,
                   const TensorOptions& options);
}  // namespace detail

template <class T>
Tensor tensor(const std::vector<T>& values, const std::optional<Shape>& shape, const TensorOptions& options) {
  return detail::tensor_from(values.data(), values.size(), dtype_of<T>(), shape, options);
}

}  // namespace treadle
