#pragma once

#include <optional>

#include "treadle/generator.hpp"
#include "treadle/tensor.hpp"

namespace treadle {

/// `dropout` in training, with the draws of `generator`, or else of the default one.
Tensor dropout_from(const std::optional<Generator>& generator, const Tensor& input, double p);

}  // namespace treadle
