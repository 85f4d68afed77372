#pragma once

#include <optional>

#include "treadle/tensor.hpp"

// Weights of 8 or 4 bits. Each group of 32 along the last dimension has a scale of its own, and takes 34 or 18 bytes.

namespace treadle {

/// The int8 bytes [..., bytes] of the floating `weight` [..., k], where k is a multiple of 32.
Tensor quantize_weight(const Tensor& weight, int64_t bits = 8);

/// The weights that `codes` stand for, in the default dtype unless told. Given these, `linear` multiplies by the codes,
/// and they are never written out.
Tensor dequantize_weight(const Tensor& codes, int64_t bits = 8, std::optional<DType> dtype = {});

/// `linear` with the weight that `codes` stand for. The input is not quantised, and the sums are in float32.
Tensor quantized_linear(const Tensor& input, const Tensor& codes, int64_t bits = 8, const Tensor& bias = {});

}  // namespace treadle
