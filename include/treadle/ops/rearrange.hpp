#pragma once

#include <string_view>

#include "treadle/tensor.hpp"

// Ops that copy elements into a new arrangement.

namespace treadle {

/// Whole copies of `input`, side by side. `repeats` has a count for every dimension, and may add leading ones.
Tensor repeat(const Tensor& input, const Shape& repeats);
/// As `repeat`, but leading counts of 1 may be left out.
Tensor tile(const Tensor& input, const Shape& dims);
/// Repeats each slice along `dim`, or each element, `repeats` times: a number, or a vector with a count for each.
/// Giving the sum of the counts as `output_size` saves a wait for the device.
Tensor repeat_interleave(const Tensor& input, const Operand& repeats, std::optional<int64_t> dim = {},
                         std::optional<int64_t> output_size = {});

Tensor flip(const Tensor& input, const Dims& dims);
/// Shifts elements towards the end, wrapping round. Without `dims`, shifts them in row-major order.
Tensor roll(const Tensor& input, const Dims& shifts, const Dims& dims = {});

/// Zeroes each matrix above, or below, a diagonal; a positive `diagonal` lies above the main one.
Tensor tril(const Tensor& input, int64_t diagonal = 0);
Tensor triu(const Tensor& input, int64_t diagonal = 0);
/// The matrix that has a vector as its diagonal, or a copy of the diagonal of a matrix.
Tensor diag(const Tensor& input, int64_t diagonal = 0);
/// The reverse of `diagonal`: zeros, with the last dimension of `input` along a diagonal of `dim1` and `dim2`.
Tensor diag_embed(const Tensor& input, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1);
Tensor trace(const Tensor& input);

/// Views of vectors, each expanded along the others. `indexing` is "ij", or "xy" to swap the first two dimensions.
Tensors meshgrid(const Tensors& tensors, std::string_view indexing = "ij");

/// `pad` holds (before, after) for the last dimension, then for the one before it, and so on; a negative amount crops.
/// `mode` is "constant", which fills with `value` or 0, "reflect", "replicate" or "circular".
Tensor pad(const Tensor& input, const Dims& pad, std::string_view mode = "constant",
           const std::optional<Scalar>& value = {});

}  // namespace treadle
