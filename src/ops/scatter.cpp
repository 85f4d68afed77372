#include "treadle/ops/scatter.hpp"

#include <cmath>

#include "ops/edits.hpp"
#include "ops/support.hpp"
#include "ops/surrogate.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"
#include "treadle/ops/scan.hpp"
#include "treadle/ops/sorting.hpp"

namespace treadle {
namespace {

using ir::Combine;
using enum DType;

Combine combination_for(std::string_view reduce) {
  if (reduce == "sum" || reduce == "mean") return Combine::Add;
  if (reduce == "prod") return Combine::Multiply;
  if (reduce == "amax" || reduce == "max") return Combine::Max;
  if (reduce == "amin" || reduce == "min") return Combine::Min;
  fail("`reduce` must be 'sum', 'prod', 'mean', 'amax' or 'amin', but is '{}'", reduce);
}

Scalar neutral_value(Combine combine, DType dtype) {
  if (combine == Combine::Max) return is_floating(dtype) ? Scalar(-INFINITY) : lowest_value(dtype);
  if (combine == Combine::Min) return is_floating(dtype) ? Scalar(INFINITY) : highest_value(dtype);
  return combine == Combine::Multiply ? 1 : 0;
}

Tensor added(const Edit& edit, const Tensor& base, const Tensor& values) {
  return put(base, {edit.name, edit.selection, values, Combine::Add});
}

/// The mean of the values that equal the `extreme`, so that they share its gradient.
Tensor mean_of_winners(const Tensor& base, const Edit& edit, const Tensor& extreme) {
  const auto wins = [](const Tensor& x, const Tensor& best) { return (x == best) | (isnan(x) & isnan(best)); };
  const Tensor base_wins = wins(base, extreme);
  const Tensor value_wins = wins(edit.values, take(edit.name, extreme, edit.selection));
  return added(edit, where(base_wins, base, 0), where(value_wins, edit.values, 0)) /
         added(edit, base_wins.to(base.dtype()), value_wins.to(base.dtype()));
}

/// The product as sums: of logarithms, and of up to two zeros, which is as many as second derivatives can see.
Tensor product_by_sums(const Tensor& base, const Edit& edit) {
  const auto total = [&](const auto& term) {
    return added(edit, term(base.to(Float64)).to(Float64), term(edit.values.to(Float64)).to(Float64));
  };
  const Tensor size = exp(total([](const Tensor& x) { return log(abs(where(x == 0, 1, x))); }));
  const Tensor is_negative = total([](const Tensor& x) { return x < 0; }) % 2 == 1;
  const Tensor count = total([](const Tensor& x) { return x == 0; });
  const Tensor zeros = total([](const Tensor& x) { return where(x == 0, x, 0); });
  const Tensor pairs = (square(zeros) - total([](const Tensor& x) { return square(where(x == 0, x, 0)); })) / 2;
  return where(is_negative, -size, size) * where(count == 0, 1, where(count == 1, zeros, where(count == 2, pairs, 0)));
}

Tensor reduced(const Tensor& input, Edit edit, std::string_view reduce, bool include_self) {
  const Combine combine = combination_for(reduce);
  if (is_complex(input.dtype()) && combine != Combine::Add)
    fail(ErrorKind::NotImplemented, "'{}' of {} is not supported", reduce, input.dtype());
  Tensor base = at_least_vector(input).to(arithmetic_dtype(input.dtype()));
  edit.values = edit.values.to(base.dtype());
  if (!include_self)
    base = put(base, {edit.name, edit.selection, full({}, neutral_value(combine, base.dtype()), options_like(base))});

  Tensor result;
  if (combine == Combine::Add) {
    result = added(edit, base, edit.values);
  } else {
    result = put(base.detach(), {edit.name, edit.selection, edit.values.detach(), combine});
    if (wants_grad(base) || wants_grad(edit.values)) {
      const Tensor surrogate =
          combine == Combine::Multiply ? product_by_sums(base, edit) : mean_of_winners(base, edit, result.detach());
      result = with_derivative_of(edit.name, std::move(result), surrogate);
    }
  }
  if (reduce == "mean") {
    const TensorOptions counter{.dtype = Int32, .device = base.device()};
    const Tensor counts = maximum(added(edit, full(base.shape(), include_self ? 1 : 0, counter), ones({}, counter)), 1);
    result = is_integral(base.dtype()) ? floor_divide(result, counts) : result / counts;
  }
  return input.dim() == 0 ? squeeze(result.to(input.dtype()), 0) : result.to(input.dtype());
}

}  // namespace

Tensor scatter_reduce(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src, std::string_view reduce,
                      bool include_self) {
  TREADLE_OP(input, dim, index, src, reduce, include_self);
  Edit edit = scatter_edit(at_least_vector(input), dim, index, src, Combine::Add);
  edit.name = "ScatterReduceBackward0";
  return reduced(input, std::move(edit), reduce, include_self);
}

Tensor index_reduce(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                    std::string_view reduce, bool include_self) {
  TREADLE_OP(input, dim, index, source, reduce, include_self);
  const Tensor x = at_least_vector(input);
  return reduced(input, slices_edit("IndexReduceBackward0", x, dim, index, source, Combine::Add, ErrorKind::Index),
                 reduce, include_self);
}

Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source) {
  TREADLE_OP(input, mask, source);
  if (mask.dtype() != Bool) fail("`mask` must be bool, not {}", mask.dtype());
  require_same_dtype(input, "input", source, "source");
  const Shape shape = broadcast_shapes(input.shape(), mask.shape());
  if (numel(shape) == 0) return clone(expand(input, shape));
  // Where the mask is the same along the last dimensions, whole rows are moved.
  Tensor chosen = expand(mask, shape);
  while (chosen.dim() > 0 && chosen.strides().back() == 0) chosen = select(chosen, -1, 0);
  const int64_t width = numel(shape) / chosen.numel();
  const int64_t available = source.numel() / width;
  const Tensor counts = cumsum(flatten(chosen), 0);
  const auto message = [&] {
    return fmt::format("`source` has {} elements, but the mask takes {{}} rows of {}", source.numel(), width);
  };
  const Tensor needed = prim::checked_range(select(counts, 0, -1), 0, available, ErrorKind::Runtime, message);
  const Tensor elements = available == 0 ? pad(flatten(source), {0, width}) : flatten(source);
  const Tensor rows = view(narrow(elements, 0, 0, std::max<int64_t>(available, 1) * width), {-1, width});
  const Tensor positions = maximum(minimum(counts, needed) - 1, 0);
  const Tensor taken = take("IndexBackward0", rows, Selection::slices(rows.shape(), 0, positions));
  return named("MaskedScatterBackward0", where(mask, view(taken, shape), input));
}

namespace {

Tensor flat_positions(const Tensor& index) {
  if (index.dtype() != Int64) fail("`index` must be int64, not {}", index.dtype());
  return flatten(index);
}

Tensor take_flat(const Tensor& input, const Tensor& index) {
  return reshape(treadle::index(flatten(input), {flat_positions(index)}), index.shape());
}

Tensor put_flat(const Tensor& input, const Tensor& index, const Tensor& source, bool accumulate) {
  require_same_dtype(input, "input", source, "source");
  if (index.numel() != source.numel())
    fail(ErrorKind::Index, "`index` has {} elements, but `source` has {}", index.numel(), source.numel());
  return reshape(index_put(flatten(input), {flat_positions(index)}, flatten(source), accumulate), input.shape());
}

void fill_view(const Tensor& part, const Tensor& src) {
  if (part.shape() != src.shape()) fail("`src` must have the shape {}, not {}", part.shape(), src.shape());
  part.copy_(src);
}

/// A copy of `input` with `src` in the view that `kView` takes of it.
template <auto kView, class... Arguments>
Tensor view_scatter(const Tensor& input, const Tensor& src, Arguments... arguments) {
  Tensor copy = clone(input);
  fill_view(kView(copy, arguments...), src);
  return copy;
}

Tensor as_strided_scatter(const Tensor& input, const Tensor& src, const Shape& size, const Shape& stride,
                          std::optional<int64_t> storage_offset) {
  TREADLE_OP(input, src, size, stride, storage_offset);
  // The view counts in the storage, so the copy has the same layout.
  const Tensor x = may_overlap_itself(layout_of(input)) ? clone(input) : input;
  const Tensor part = as_strided(x, size, stride, storage_offset);
  const Tensor storage = zeros({std::max(extent(layout_of(x)), extent(layout_of(part)))}, options_like(x));
  const auto same_view = [&](const Tensor& like) {
    return as_strided(storage, like.shape(), like.strides(), like.storage_offset());
  };
  fill_view(same_view(x), x);
  fill_view(same_view(part), src);
  return same_view(x);
}

Tensors unravel_index(const Tensor& indices, const Shape& shape) {
  if (kind_of(indices.dtype()) != NumberKind::Integer)
    fail(ErrorKind::Type, "`indices` must be integers, not {}", indices.dtype());
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }))
    fail(ErrorKind::Value, "the shape {} has a negative size", shape);
  Tensors coordinates(shape.size());
  Tensor rest = indices.to(Int64);
  for (std::size_t d = shape.size(); d-- > 0;) {
    coordinates[d] = rest % shape[d];
    rest = floor_divide(rest, shape[d]);
  }
  return coordinates;
}

Tensor nonzero_static(const Tensor& input, int64_t size, int64_t fill_value) {
  if (size < 0) fail("`size` must be at least 0, but is {}", size);
  if (input.numel() == 0 || input.dim() == 0) return full({size, input.dim()}, fill_value, {Int64, input.device()});
  const Tensor running = cumsum(flatten(input) != 0, 0);
  const Tensor positions = searchsorted(running, arange(size, options_like(running)), /*right=*/true);
  return where(unsqueeze(positions < input.numel(), 1), stack(unravel_index(positions, input.shape()), 1), fill_value);
}

template <bool kUpper>
Tensor triangle_indices(int64_t row, int64_t col, int64_t offset, const TensorOptions& options) {
  if (row < 0 || col < 0) fail("`row` and `col` must be at least 0, but are {} and {}", row, col);
  const Tensor edge = arange(row, {.device = kCpu}) + std::clamp(offset, -row, col);
  const Tensor ends = kUpper ? full_like(edge, col) : clamp(edge + 1, 0, col);
  const Tensor counts = kUpper ? col - clamp(edge, 0, col) : ends;
  const Tensor rows = repeat_interleave(arange(row, {.device = kCpu}), counts);
  const Tensor columns = arange(rows.numel(), {.device = kCpu}) + index_select(ends - cumsum(counts, 0), 0, rows);
  const Device device = empty({0}, {.device = options.device}).device();
  return stack({rows, columns}).to(options.dtype.value_or(Int64)).to(device);
}

using Bound = std::optional<int64_t>;

const table::Rows kRows{
    table::op<scatter_reduce>(
        "(input, dim, index, src, reduce, *, include_self=True)", kEverywhere,
        "As scatter, but the values that meet are reduced: 'sum', 'prod', 'mean', 'amax' or 'amin'."),
    table::op<index_reduce>("(input, dim, index, source, reduce, *, include_self=True)", kEverywhere,
                            "As index_add, but the slices that meet are reduced: 'prod', 'mean', 'amax' or 'amin'."),
    table::op<masked_scatter>("(input, mask, source)", kEverywhere,
                              "A copy with the elements of source, in order, where mask is true."),
    table::op<take_flat>("take(input, index)", kBoth, "The elements at the row-major positions index."),
    table::op<put_flat>("put(input, index, source, accumulate=False)", kEverywhere,
                        "A copy with source written, or added, at the row-major positions index."),
    table::op<view_scatter<select, int64_t, int64_t>>("select_scatter(input, src, dim, index)", kBoth | kKeepsOrder,
                                                      "A copy with src where select would read."),
    table::op<view_scatter<slice, int64_t, Bound, Bound, int64_t>>(
        "slice_scatter(input, src, dim=0, start=None, end=None, step=1)", kBoth | kKeepsOrder,
        "A copy with src in a slice of dim."),
    table::op<view_scatter<diagonal, int64_t, int64_t, int64_t>>(
        "diagonal_scatter(input, src, offset=0, dim1=0, dim2=1)", kBoth | kKeepsOrder,
        "A copy with src where diagonal would read."),
    table::op<as_strided_scatter>("(input, src, size, stride, storage_offset=None)", kBoth,
                                  "A copy with src where as_strided would read."),
    table::op<unravel_index>("(indices, shape)", kFunction, "Row-major positions in shape, as coordinates."),
    table::op<nonzero_static>("(input, *, size, fill_value=-1)", kBoth,
                              "nonzero, cut or filled to size rows, so that nothing has to be read."),
    table::op<triangle_indices<false>>("tril_indices(row, col, offset=0, **options)", kFunction,
                                       "The rows and the columns of the elements that tril keeps."),
    table::op<triangle_indices<true>>("triu_indices(row, col, offset=0, **options)", kFunction,
                                      "The rows and the columns of the elements that triu keeps."),
};

}  // namespace
}  // namespace treadle
