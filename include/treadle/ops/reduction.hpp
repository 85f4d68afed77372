#pragma once

#include <array>

#include "treadle/tensor.hpp"

// Reductions over the dimensions `dim`, or over all if it is empty. `keepdim` leaves them in place with size 1.

namespace treadle {

/// Integers and bools are summed as int64.
Tensor sum(const Tensor& input, const Dims& dim = {}, bool keepdim = false, std::optional<DType> dtype = {});
Tensor prod(const Tensor& input, const Dims& dim = {}, bool keepdim = false, std::optional<DType> dtype = {});
Tensor mean(const Tensor& input, const Dims& dim = {}, bool keepdim = false, std::optional<DType> dtype = {});
/// Sums over the dimensions along which `size` was broadcast to the shape of `input`.
Tensor sum_to_size(const Tensor& input, const Shape& size);

/// The gradient is shared evenly among ties.
Tensor amax(const Tensor& input, const Dims& dim = {}, bool keepdim = false);
Tensor amin(const Tensor& input, const Dims& dim = {}, bool keepdim = false);
/// The first extreme element, with NaN as the most extreme; without `dim`, its row-major position.
Tensor argmax(const Tensor& input, std::optional<int64_t> dim = {}, bool keepdim = false);
Tensor argmin(const Tensor& input, std::optional<int64_t> dim = {}, bool keepdim = false);
/// The values and their indices.
std::array<Tensor, 2> max(const Tensor& input, int64_t dim, bool keepdim = false);
std::array<Tensor, 2> min(const Tensor& input, int64_t dim, bool keepdim = false);

Tensor all(const Tensor& input, const Dims& dim = {}, bool keepdim = false);
Tensor any(const Tensor& input, const Dims& dim = {}, bool keepdim = false);
Tensor count_nonzero(const Tensor& input, const Dims& dim = {});
/// Whether the shapes and all the elements are equal.
bool equal(const Tensor& input, const Tensor& other);
bool allclose(const Tensor& input, const Tensor& other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false);

}  // namespace treadle
