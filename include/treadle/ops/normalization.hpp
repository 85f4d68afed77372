#pragma once

#include "treadle/tensor.hpp"

// Ops that rescale a tensor by its own statistics. Any weight, bias or running statistic may be undefined.

namespace treadle {

/// Gives the last dimensions, whose sizes are `normalized_shape`, a mean of 0 and a variance of 1.
Tensor layer_norm(const Tensor& input, const Dims& normalized_shape, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);
/// Gives the last dimensions a root mean square of 1. `eps` defaults to the epsilon of the dtype computed in.
Tensor rms_norm(const Tensor& input, const Dims& normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = {});
/// Normalises each channel of [N, C, ...]. In training it uses the batch's statistics, and moves the running ones
/// towards them in place; otherwise it uses the running ones.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, bool training = false, double momentum = 0.1, double eps = 1e-5);
/// Normalises each of `num_groups` groups of channels in each sample of [N, C, ...].
Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

/// input / max(its p-norm along `dim`, eps)
Tensor normalize(const Tensor& input, double p = 2, const Dims& dim = 1, double eps = 1e-12);
/// The cosine of the angle between the vectors along `dim`; each length counts as at least `eps`.
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, int64_t dim = 1, double eps = 1e-8);

}  // namespace treadle
