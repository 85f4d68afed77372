#pragma once

#include "treadle/generator.hpp"
#include "treadle/tensor.hpp"

// Random draws, from `default_generator()` unless another is given. One seed gives the same uniform and integer draws
// on every device, and the same normal draws up to rounding.

namespace treadle {

/// Uniform in [0, 1).
Tensor rand(const Shape& size, const TensorOptions& options = {}, const std::optional<Generator>& generator = {});
/// Normal, with mean 0 and variance 1.
Tensor randn(const Shape& size, const TensorOptions& options = {}, const std::optional<Generator>& generator = {});
/// Integers in [low, high); int64 by default.
Tensor randint(int64_t low, int64_t high, const Shape& size, const TensorOptions& options = {},
               const std::optional<Generator>& generator = {});
/// 0, 1, ... n - 1 in a random order; int64 by default.
Tensor randperm(int64_t n, const TensorOptions& options = {}, const std::optional<Generator>& generator = {});

Tensor rand_like(const Tensor& input, const TensorOptions& options = {},
                 const std::optional<Generator>& generator = {});
Tensor randn_like(const Tensor& input, const TensorOptions& options = {},
                  const std::optional<Generator>& generator = {});
Tensor randint_like(const Tensor& input, int64_t low, int64_t high, const TensorOptions& options = {},
                    const std::optional<Generator>& generator = {});

/// One normal draw for each element of `mean` and `std`, which broadcast. At least one of them is a tensor.
Tensor normal(const Operand& mean, const Operand& std, const std::optional<Generator>& generator = {});
Tensor normal(double mean, double std, const Shape& size, const TensorOptions& options = {},
              const std::optional<Generator>& generator = {});
/// 1 with the probability that each element gives, and 0 otherwise.
Tensor bernoulli(const Tensor& input, const std::optional<Generator>& generator = {});
/// Draws positions from a vector, or from each row of a matrix, in proportion to the weights there.
Tensor multinomial(const Tensor& input, int64_t num_samples, bool replacement = false,
                   const std::optional<Generator>& generator = {});

// Filling in place.

/// Uniform in [from, to).
const Tensor& uniform_(const Tensor& input, double from = 0, double to = 1,
                       const std::optional<Generator>& generator = {});
const Tensor& normal_(const Tensor& input, double mean = 0, double std = 1,
                      const std::optional<Generator>& generator = {});
const Tensor& bernoulli_(const Tensor& input, const Operand& p = 0.5, const std::optional<Generator>& generator = {});

}  // namespace treadle
