#pragma once

#include <string_view>

#include "treadle/generator.hpp"
#include "treadle/tensor.hpp"

// Initialisers. Each fills `tensor` in place, unseen by autograd, and returns it. A weight is [out, in, kernel...]: its
// fan-in is in * kernel, and its fan-out is out * kernel.

namespace treadle::nn::init {

/// The factor that keeps the variance through a nonlinearity such as "relu" or "tanh". `param` is the negative slope of
/// "leaky_relu".
double calculate_gain(std::string_view nonlinearity, std::optional<double> param = {});

Tensor constant_(const Tensor& tensor, const Scalar& val);
Tensor zeros_(const Tensor& tensor);
Tensor ones_(const Tensor& tensor);
Tensor eye_(const Tensor& tensor);

Tensor uniform_(const Tensor& tensor, double a = 0, double b = 1, const std::optional<Generator>& generator = {});
Tensor normal_(const Tensor& tensor, double mean = 0, double std = 1, const std::optional<Generator>& generator = {});
/// A normal distribution restricted to [a, b].
Tensor trunc_normal_(const Tensor& tensor, double mean = 0, double std = 1, double a = -2, double b = 2,
                     const std::optional<Generator>& generator = {});

/// The standard deviation is gain * sqrt(2 / (fan-in + fan-out)).
Tensor xavier_uniform_(const Tensor& tensor, double gain = 1, const std::optional<Generator>& generator = {});
Tensor xavier_normal_(const Tensor& tensor, double gain = 1, const std::optional<Generator>& generator = {});
/// The standard deviation is calculate_gain(nonlinearity, a) / sqrt(fan), where `mode` is "fan_in" or "fan_out".
Tensor kaiming_uniform_(const Tensor& tensor, double a = 0, std::string_view mode = "fan_in",
                        std::string_view nonlinearity = "leaky_relu", const std::optional<Generator>& generator = {});
Tensor kaiming_normal_(const Tensor& tensor, double a = 0, std::string_view mode = "fan_in",
                       std::string_view nonlinearity = "leaky_relu", const std::optional<Generator>& generator = {});
/// Orthonormal rows or columns, whichever are fewer, times `gain`. Dimensions after the first count as one.
Tensor orthogonal_(const Tensor& tensor, double gain = 1, const std::optional<Generator>& generator = {});
/// Filters that pass their first channels on unchanged, in each of `groups`.
Tensor dirac_(const Tensor& tensor, int64_t groups = 1);
/// Normal draws, with the fraction `sparsity` of each column left at 0.
Tensor sparse_(const Tensor& tensor, double sparsity, double std = 0.01,
               const std::optional<Generator>& generator = {});

}  // namespace treadle::nn::init
