#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// The nonlinearities of neural networks. `relu`, `sigmoid` and `tanh` are in `pointwise.hpp`.

namespace treadle {

/// exp(input) / sum(exp(input)) along `dim`, without overflow. With `dtype`, the input is converted first.
Tensor softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});
Tensor log_softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});

/// input * P(X <= input) for a standard normal X. `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& input, std::string_view approximate = "none");
/// input * sigmoid(input)
Tensor silu(const Tensor& input);
/// input * tanh(softplus(input))
Tensor mish(const Tensor& input);
/// log(1 + exp(beta * input)) / beta, or `input` itself where beta * input is above `threshold`.
Tensor softplus(const Tensor& input, double beta = 1, double threshold = 20);
Tensor logsigmoid(const Tensor& input);
/// alpha * (exp(input) - 1) below 0, and `input` above.
Tensor elu(const Tensor& input, double alpha = 1);
/// An `elu` scaled so that it keeps the mean and variance of a standard normal input.
Tensor selu(const Tensor& input);
/// The first half of `input` along `dim`, times the sigmoid of the second.
Tensor glu(const Tensor& input, int64_t dim = -1);

// Piecewise functions.

Tensor leaky_relu(const Tensor& input, double negative_slope = 0.01);
/// A `leaky_relu` whose slope is `weight`: one for all, or one for each channel of dimension 1.
Tensor prelu(const Tensor& input, const Tensor& weight);
/// A clamp whose gradient is 0 at the bounds too.
Tensor hardtanh(const Tensor& input, const Scalar& min_val = -1, const Scalar& max_val = 1);
Tensor relu6(const Tensor& input);
/// relu6(input + 3) / 6
Tensor hardsigmoid(const Tensor& input);
/// input * hardsigmoid(input)
Tensor hardswish(const Tensor& input);

}  // namespace treadle
