#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

namespace treadle::nn {

/// The output of the last of a stack of recurrent layers, and then the final state. An empty `state` stands for zeros.
Tensors recurrent(std::string_view mode, const Tensor& input, const Tensors& state, const Tensors& weights,
                  int64_t num_layers, bool bidirectional, bool batch_first, double dropout_p);

/// How many of `weights` each layer has in each direction.
std::size_t weights_per_cell(const Tensors& weights, int64_t num_layers, bool bidirectional);

}  // namespace treadle::nn
