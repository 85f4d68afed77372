#include "treadle/ops/rearrange.hpp"

#include "ops/selection.hpp"
#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/scan.hpp"
#include "treadle/ops/sorting.hpp"

namespace treadle {
namespace {

using enum DType;

int64_t repeated_size(int64_t size, int64_t count) {
  if (count < 0) fail("cannot repeat {} times", count);
  if (count > 0 && size > INT64_MAX / count) fail("{} copies of {} elements are too many", count, size);
  return size * count;
}

/// `x` seen as `gapped`, repeated along the dimensions of size 1 there to `filled`, as a new tensor of `shape`.
Tensor repeated(const Tensor& x, const Shape& gapped, const Shape& filled, const Shape& shape) {
  check_shape(shape);
  return view(clone(expand(reshape(x, gapped), filled)), shape);
}

Tensor repeat_each(const Tensor& x, int64_t dim, int64_t count) {
  Shape gapped = x.shape();
  Shape filled = x.shape();
  Shape shape = x.shape();
  gapped.insert(dim + 1, 1);
  filled.insert(dim + 1, count);
  shape[dim] = repeated_size(shape[dim], count);
  return repeated(x, gapped, filled, shape);
}

/// The position along `dim` of `x` that each slice of the result comes from.
Tensor interleaved_positions(const Tensor& x, int64_t dim, const Tensor& repeats, std::optional<int64_t> output_size) {
  const int64_t size = x.shape()[dim];
  if (repeats.dtype() != Int64 && repeats.dtype() != Int32) {
    fail("`repeats` must be int64 or int32, not {}", repeats.dtype());
  }
  if (repeats.dim() > 1 || (repeats.numel() != 1 && repeats.numel() != size)) {
    fail("`repeats` of shape {} must hold 1 count or {}", repeats.shape(), size);
  }
  if (size == 0) return prim::empty({0}, Int64, x.device());
  const auto message = [] { return std::string("cannot repeat {} times"); };
  const Tensor counts = prim::checked_range(repeats, 0, INT64_MAX / size, ErrorKind::Runtime, message);
  const Tensor ends = cumsum(expand(counts.to(x.device()), {size}), 0);
  const Tensor total = select(ends, 0, size - 1);
  const int64_t length = output_size ? *output_size : total.item<int64_t>();
  Tensor positions = searchsorted(ends, arange(length, options_like(ends)), /*right=*/true);
  if (!output_size) return positions;
  // A wrong size becomes a total of 0 on a device that reports late, which keeps every position in range.
  const Tensor valid = prim::checked(total, total == length, ErrorKind::Runtime, "`output_size` should be {}");
  return where(valid == 0, 0, positions);
}

/// Whether each element of the matrices in `x` is on or below a diagonal.
Tensor lower_mask(const Tensor& x, int64_t diagonal) {
  if (x.dim() < 2) fail("needs at least 2 dimensions, not shape {}", x.shape());
  const DType dtype = std::max(x.size(-2), x.size(-1)) <= INT32_MAX ? Int32 : Int64;
  const Tensor rows = prim::iota({x.size(-2), 1}, dtype, x.device());
  const Tensor columns = prim::iota({x.size(-1)}, dtype, x.device());
  return prim::binary(Prim::Le, columns - rows, std::clamp(diagonal, -x.size(-2), x.size(-1)), dtype);
}

}  // namespace

Tensor repeat(const Tensor& input, const Shape& repeats) {
  TREADLE_OP(input, repeats);
  const int64_t added = std::ssize(repeats) - input.dim();
  if (added < 0) fail("{} has too few counts for a tensor of shape {}", repeats, input.shape());
  Shape gapped;
  Shape filled;
  Shape shape;
  for (int64_t dim = 0; dim < std::ssize(repeats); ++dim) {
    const int64_t size = dim < added ? 1 : input.shape()[dim - added];
    shape.push_back(repeated_size(size, repeats[dim]));
    if (repeats[dim] != 1) {
      gapped.push_back(1);
      filled.push_back(repeats[dim]);
    }
    gapped.push_back(size);
    filled.push_back(size);
  }
  Tensor result;
  {
    const NoGrad no_grad;
    result = repeated(input, gapped, filled, shape).detach();
  }
  return Derivative("RepeatBackward0", result).wrt(input, [gapped, filled, original = input.shape()](const Tensor& g) {
    return reshape(sum_to_size(reshape(g, filled), gapped), original);
  });
}

Tensor tile(const Tensor& input, const Shape& dims) {
  TREADLE_OP(input, dims);
  Shape repeats = dims;
  while (std::ssize(repeats) < input.dim()) repeats.insert(0, 1);
  return repeat(input, repeats);
}

Tensor repeat_interleave(const Tensor& input, const Operand& repeats, std::optional<int64_t> dim,
                         std::optional<int64_t> output_size) {
  TREADLE_OP(input, repeats, dim, output_size);
  const Tensor x = dim && input.dim() > 0 ? input : flatten(input);
  const int64_t along = wrap_dim(dim.value_or(0), x.dim());
  if (!is_integral(repeats.dtype()) && !repeats.is_tensor()) {
    fail(ErrorKind::Type, "`repeats` must be an integer, not {}", repeats.scalar());
  }
  Tensor result =
      repeats.is_tensor()
          ? take("IndexSelectBackward0", x,
                 Selection::slices(x.shape(), along, interleaved_positions(x, along, repeats.tensor(), output_size)))
          : repeat_each(x, along, repeats.scalar().integer());
  if (output_size && *output_size != result.size(along)) fail("`output_size` should be {}", result.size(along));
  return result;
}

Tensor flip(const Tensor& input, const Dims& dims) {
  TREADLE_OP(input, dims);
  const Dims flipped = dims.empty() ? dims : wrap_dims(dims, input.dim());
  if (input.numel() <= 1) return named("FlipBackward0", clone(input));
  // No tensor that a user sees has a negative stride, but a primitive may read through one.
  Layout backwards = layout_of(input);
  for (const int64_t dim : flipped) {
    backwards.offset += (backwards.shape[dim] - 1) * backwards.strides[dim];
    backwards.strides[dim] = -backwards.strides[dim];
  }
  const Tensor result = copy_with_layout(prim::alias(input, std::move(backwards)), layout_like(input));
  return Derivative("FlipBackward0", result).wrt(input, [flipped](const Tensor& g) { return flip(g, flipped); });
}

Tensor roll(const Tensor& input, const Dims& shifts, const Dims& dims) {
  TREADLE_OP(input, shifts, dims);
  if (shifts.size() != std::max<std::size_t>(dims.size(), 1)) {
    fail("`shifts` {} and `dims` {} must have one length", shifts, dims);
  }
  if (dims.empty()) return view(roll(flatten(input), shifts, 0), input.shape());
  if (input.dim() == 0) fail(ErrorKind::Index, "a tensor of no dimensions has no dimension {}", dims[0]);
  Tensor result = input;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const int64_t size = input.size(dims[i]);
    const int64_t cut = size == 0 ? 0 : (size - shifts[i] % size) % size;
    if (cut > 0) result = cat({slice(result, dims[i], cut, {}), slice(result, dims[i], {}, cut)}, dims[i]);
  }
  return named("RollBackward0", result.is_same(input) ? clone(input) : std::move(result));
}

Tensor tril(const Tensor& input, int64_t diagonal) {
  TREADLE_OP(input, diagonal);
  return named("TrilBackward0", where(lower_mask(input, diagonal), input, false));
}

Tensor triu(const Tensor& input, int64_t diagonal) {
  TREADLE_OP(input, diagonal);
  return named("TriuBackward0", where(lower_mask(input, std::max(diagonal, INT64_MIN + 1) - 1), false, input));
}

Tensor diag(const Tensor& input, int64_t diagonal) {
  TREADLE_OP(input, diagonal);
  if (input.dim() != 1 && input.dim() != 2) fail("needs a vector or a matrix, not shape {}", input.shape());
  if (input.dim() == 1) return diag_embed(input, diagonal);
  return named("DiagonalBackward0_copy", clone(treadle::diagonal(input, diagonal)));
}

Tensor diag_embed(const Tensor& input, int64_t offset, int64_t dim1, int64_t dim2) {
  TREADLE_OP(input, offset, dim1, dim2);
  if (input.dim() == 0) fail(ErrorKind::Index, "needs at least 1 dimension");
  dim1 = wrap_dim(dim1, input.dim() + 1);
  dim2 = wrap_dim(dim2, input.dim() + 1);
  if (dim1 == dim2) fail("`dim1` and `dim2` are both dimension {}", dim1);
  if (offset < INT32_MIN || offset > INT32_MAX) fail("an offset of {} makes too many elements", offset);
  Shape shape = input.shape();
  const int64_t side = shape.back() + std::abs(offset);
  shape.pop_back();
  shape.insert(std::min(dim1, dim2), side);
  shape.insert(std::max(dim1, dim2), side);
  const Tensor result = zeros(shape, options_like(input));
  prim::write(diagonal(result, offset, dim1, dim2), input);
  return Derivative("DiagEmbedBackward0", result).wrt(input, [=](const Tensor& g) {
    return diagonal(g, offset, dim1, dim2);
  });
}

Tensor trace(const Tensor& input) {
  TREADLE_OP(input);
  if (input.dim() != 2) fail("needs a matrix, not shape {}", input.shape());
  return named("TraceBackward0", sum(diagonal(input)));
}

Tensors meshgrid(const Tensors& tensors, std::string_view indexing) {
  TREADLE_OP(tensors, indexing);
  if (tensors.empty()) fail("needs at least one tensor");
  if (!indexing.empty() && indexing != "ij" && indexing != "xy") {
    fail("`indexing` must be \"ij\" or \"xy\", not \"{}\"", indexing);
  }
  const bool swaps = indexing == "xy" && tensors.size() > 1;
  const auto dim_of = [&](std::size_t i) { return swaps && i < 2 ? 1 - i : i; };
  Shape shape(tensors.size(), 1);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& x = tensors[i];
    if (x.dim() > 1) fail("tensor {} must be a vector, not of shape {}", i, x.shape());
    if (x.dtype() != tensors[0].dtype() || x.device() != tensors[0].device()) {
      fail("tensor {} is {} on {}, but the first is {} on {}", i, x.dtype(), x.device(), tensors[0].dtype(),
           tensors[0].device());
    }
    shape[dim_of(i)] = x.numel();
  }
  Tensors grids;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Shape line(tensors.size(), 1);
    line[dim_of(i)] = tensors[i].numel();
    grids.push_back(expand(view(tensors[i], line), shape));
  }
  return grids;
}

namespace {

Tensor repeat_positions(const Tensor& repeats, std::optional<int64_t> output_size) {
  return repeat_interleave(arange(repeats.numel(), options_like(repeats)), repeats, 0, output_size);
}

const table::Rows kRows{
    table::op<repeat>("(input, *repeats)", kMethod, "Whole copies of the tensor, side by side."),
    table::op<tile>("(input, *dims)", kBoth, "As repeat, but leading counts of 1 may be left out."),
    table::op<repeat_interleave>("(input, repeats, dim=None, *, output_size=None)", kBoth,
                                 "Repeats each slice along dim, or each element."),
    table::op<repeat_positions>("repeat_interleave(repeats, *, output_size=None)", kFunction,
                                "0, 1, 2, ..., each as often as repeats says."),
    table::op<flip>("(input, *dims)", kBoth | kKeepsOrder, "A copy in the reverse order along dims."),
    table::op<roll>("(input, shifts, dims=())", kBoth, "Shifts elements along dims, wrapping round."),
    table::op<tril>("(input, diagonal=0)", kEverywhere, "Each matrix with zeros above a diagonal."),
    table::op<triu>("(input, diagonal=0)", kEverywhere, "Each matrix with zeros below a diagonal."),
    table::op<diag>("(input, diagonal=0)", kBoth,
                    "The matrix that has a vector as its diagonal, or a copy of the diagonal of a matrix."),
    table::op<diag_embed>("(input, offset=0, dim1=-2, dim2=-1)", kBoth,
                          "Zeros, with the last dimension of input along a diagonal."),
    table::op<trace>("(input)", kBoth, "The sum of a matrix's diagonal."),
    table::op<meshgrid>("(*tensors, indexing=None)", kFunction, "Each vector expanded along the others."),
};

}  // namespace
}  // namespace treadle
