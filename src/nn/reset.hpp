#pragma once

#include <optional>

#include "treadle/tensor.hpp"

// What layers start with, in C++ and in Python.

namespace treadle::nn::init {

/// Of a linear layer or a convolution: uniform within 1 / sqrt(fan-in). `bias` may be undefined.
void reset_linear(const Tensor& weight, const Tensor& bias);
/// Standard normal, with zeros in the row `padding_idx`.
void reset_embedding(const Tensor& weight, std::optional<int64_t> padding_idx = {});

}  // namespace treadle::nn::init
