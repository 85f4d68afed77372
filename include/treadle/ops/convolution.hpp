#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// Convolutions, which as everywhere in deep learning do not flip the kernel. The input may lack its batch dimension,
// and `bias` may be undefined. A stride, padding or dilation is one integer, or one for each spatial dimension.

namespace treadle {

/// `input` [batch, in, length] with `weight` [out, in / groups, size].
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Dims& stride = 1,
              const Dims& padding = 0, const Dims& dilation = 1, int64_t groups = 1);
/// `input` [batch, in, height, width] with `weight` [out, in / groups, height, width].
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Dims& stride = 1,
              const Dims& padding = 0, const Dims& dilation = 1, int64_t groups = 1);

/// `padding` is "valid" for none, or "same" for a result as large as the input, which needs a stride of 1.
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
              std::string_view padding, const Dims& dilation = 1, int64_t groups = 1);
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
              std::string_view padding, const Dims& dilation = 1, int64_t groups = 1);

/// The gradient of `conv2d` with respect to its input, with `weight` [in, out / groups, height, width]. A stride maps
/// several sizes to one; `output_padding` chooses among them.
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Dims& stride = 1,
                        const Dims& padding = 0, const Dims& output_padding = 0, int64_t groups = 1,
                        const Dims& dilation = 1);

/// The same for volumes: `input` [batch, in, depth, height, width].
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Dims& stride = 1,
              const Dims& padding = 0, const Dims& dilation = 1, int64_t groups = 1);
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
              std::string_view padding, const Dims& dilation = 1, int64_t groups = 1);
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const Dims& stride = 1,
                        const Dims& padding = 0, const Dims& output_padding = 0, int64_t groups = 1,
                        const Dims& dilation = 1);

}  // namespace treadle
