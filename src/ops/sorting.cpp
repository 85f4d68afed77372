#include "treadle/ops/sorting.hpp"

#include <limits>

#include "ops/selection.hpp"
#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/scan.hpp"

namespace treadle {
namespace {

using enum DType;

void require_ordered(DType dtype) {
  if (is_complex(dtype)) fail("{} numbers have no order", dtype);
}

int64_t length_along(const Tensor& x, int64_t dim) { return x.dim() == 0 ? 1 : x.shape()[dim]; }

/// `x`, in a dtype that the primitives take, as a matrix with rows of `length`.
Tensor as_rows(const Tensor& x, int64_t length) {
  return prim::reshape(prim::cast(x, arithmetic_dtype(x.dtype())), {x.numel() / length, length});
}

/// The first `count` positions of the order along the wrapped `dim`, in row-major order.
Tensor leading_order(const Tensor& x, int64_t dim, bool descending, int64_t count) {
  require_ordered(x.dtype());
  if (x.dim() == 0) return prim::fill({}, 0, Int64, x.device());
  const int64_t length = x.shape()[dim];
  if (length > INT32_MAX) fail("cannot sort more than {} elements at a time, but there are {}", INT32_MAX, length);
  if (x.numel() == 0 || count == 0) {
    Shape shape = x.shape();
    shape[dim] = count;
    return prim::empty(shape, Int64, x.device());
  }
  const Tensor lines = dim == x.dim() - 1 ? x : transpose(x.detach(), dim, -1);
  const Tensor rows = as_rows(lines, length);
  const Tensor order = prim::call(Prim::ArgSort, {rows}, {{rows.shape(), Int64}}, {descending, count})[0];
  const Tensor leading = transpose(narrow(prim::reshape(order, lines.shape()), -1, 0, count), dim, -1);
  return count == length ? prim::dense(leading).detach() : prim::copy(leading);
}

/// The values at positions that are known to be in range, and those positions.
std::array<Tensor, 2> with_values(const char* name, const Tensor& x, int64_t dim, const Tensor& positions) {
  if (x.dim() == 0) return {named(name, clone(x)), positions};
  return {take(name, x, Selection::elements(dim, positions)), positions};
}

/// The order that sorts the rows of a matrix as a dictionary does.
Tensor dictionary_order(const Tensor& rows) {
  Tensor order;
  for (int64_t column = rows.size(1) - 1; column >= 0; --column) {
    const Tensor keys = select(rows, 1, column);
    order = order.defined() ? index_select(order, 0, argsort(index_select(keys, 0, order))) : argsort(keys);
  }
  return order;
}

}  // namespace

Tensor argsort(const Tensor& input, int64_t dim, bool descending) {
  TREADLE_OP(input, dim, descending);
  dim = wrap_dim(dim, input.dim());
  return with_layout(leading_order(input, dim, descending, length_along(input, dim)), layout_like(input));
}

std::array<Tensor, 2> sort(const Tensor& input, int64_t dim, bool descending) {
  TREADLE_OP(input, dim, descending);
  const auto [values, positions] =
      with_values("SortBackward0", input, wrap_dim(dim, input.dim()), argsort(input, dim, descending));
  return {with_layout(values, layout_like(input)), positions};
}

std::array<Tensor, 2> topk(const Tensor& input, int64_t k, int64_t dim, bool largest) {
  TREADLE_OP(input, k, dim, largest);
  dim = wrap_dim(dim, input.dim());
  if (k < 0 || k > length_along(input, dim)) {
    fail("`k` is {}, but dimension {} of shape {} has {} elements", k, dim, input.shape(), length_along(input, dim));
  }
  return with_values("TopkBackward0", input, dim, leading_order(input, dim, largest, k));
}

std::array<Tensor, 2> median(const Tensor& input, int64_t dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  dim = wrap_dim(dim, input.dim());
  const int64_t length = length_along(input, dim);
  if (length == 0) fail(ErrorKind::Index, "dimension {} of shape {} is empty", dim, input.shape());
  const int64_t middle = (length - 1) / 2;
  Tensor position = leading_order(input, dim, /*descending=*/false, middle + 1);
  if (input.dim() == 0) return with_values("MedianBackward1", input, dim, position);
  position = narrow(position, dim, middle, 1);
  if (is_floating(input.dtype())) {
    const auto [peak, peak_position] = max(input.detach(), dim, /*keepdim=*/true);
    position = where(isnan(peak), peak_position, position);
  }
  const auto [value, index] = with_values("MedianBackward1", input, dim, prim::copy(position));
  if (keepdim) return {value, index};
  return {named("MedianBackward1", clone(squeeze(value, dim))), squeeze(index, dim)};
}

Tensor median(const Tensor& input) {
  TREADLE_OP(input);
  if (input.numel() == 0) {
    if (!is_floating(input.dtype())) fail("no {} stands for the median of no elements", input.dtype());
    return full({}, std::numeric_limits<double>::quiet_NaN(), options_like(input));
  }
  const auto share_among_ties = [](const Tensor& g, const Tensor& x, const Tensor& result) {
    const Tensor ties = (x == result) | (isnan(x) & isnan(result));
    return where(ties, widened(g) / sum(ties), 0);
  };
  return Derivative("MedianBackward0", median(flatten(input.detach()), 0)[0])
      .wrt(input, share_among_ties, input, kResult);
}

std::array<Tensor, 3> unique(const Tensor& input, bool return_inverse, bool return_counts, std::optional<int64_t> dim) {
  if (door::is_watched()) {
    std::array<Tensor, 3> results = door::call("unique", {input, return_inverse, return_counts, dim});
    // The row leaves out what was not asked for.
    if (!return_inverse) std::swap(results[1], results[2]);
    return results;
  }
  const OpCall call("unique");
  require_ordered(input.dtype());
  if (dim && input.dim() == 0) fail(ErrorKind::Index, "a tensor of no dimensions has no dimension {}", *dim);
  const Tensor x = dim ? input : flatten(input);
  const int64_t along = wrap_dim(dim.value_or(0), x.dim());
  const int64_t count = x.shape()[along];
  const Shape inverse_shape = dim ? Shape{count} : input.shape();
  if (count == 0) {
    const auto none = [&](bool wanted, const Shape& shape) {
      return wanted ? prim::empty(shape, Int64, x.device()) : Tensor();
    };
    return {clone(x), none(return_inverse, inverse_shape), none(return_counts, {0})};
  }
  if (x.numel() == 0) fail("cannot compare the empty slices along dimension {} of shape {}", along, x.shape());

  const Tensor rows = reshape(movedim(x.detach(), along, 0), {count, -1});
  const Tensor order = dictionary_order(rows);
  const Tensor sorted = index_select(rows, 0, order);
  const Tensor changes = any(slice(sorted, 0, 1, {}) != slice(sorted, 0, {}, -1), 1);
  const Tensor is_first = cat({ones({1}, options_like(changes)), changes});
  const Tensor firsts = nonzero_positions(is_first);

  std::array<Tensor, 3> results{index_select(x, along, index_select(order, 0, firsts))};
  if (return_inverse) results[1] = view(scatter(empty_like(order), 0, order, cumsum(is_first, 0) - 1), inverse_shape);
  if (return_counts) results[2] = cat({slice(firsts, 0, 1, {}), full({1}, count, options_like(firsts))}) - firsts;
  return results;
}

Tensor bincount(const Tensor& input, const Tensor& weights, int64_t minlength) {
  TREADLE_OP(input, weights, minlength);
  if (input.dim() != 1) fail("needs a vector, not shape {}", input.shape());
  if (minlength < 0) fail("`minlength` must be at least 0, not {}", minlength);
  if (input.numel() == 0) return zeros({minlength}, {.dtype = Int64, .device = input.device()});
  if (kind_of(input.dtype()) != NumberKind::Integer) {
    fail(ErrorKind::NotImplemented, "needs integers, not {}", input.dtype());
  }
  if (weights.defined() && weights.shape() != input.shape()) {
    fail("`weights` must have shape {}, not {}", input.shape(), weights.shape());
  }
  const auto message = [] { return std::string("cannot count the value {}"); };
  const Tensor values = prim::checked_range(input.to(Int64), 0, INT64_MAX - 1, ErrorKind::Runtime, message);
  const Tensor amounts = !weights.defined()           ? ones({}, options_like(values))
                         : weights.dtype() == Float32 ? weights
                                                      : weights.to(Float64);
  const Tensor bins = zeros({std::max(minlength, amax(values).item<int64_t>() + 1)}, options_like(amounts));
  return put(bins, {"BincountBackward0", Selection::slices(bins.shape(), 0, values), amounts, ir::Combine::Add});
}

Tensor searchsorted(const Tensor& sorted_sequence, const Operand& values, bool right) {
  TREADLE_OP(sorted_sequence, values, false, right);
  const Shape& shape = sorted_sequence.shape();
  const DType dtype = result_type(sorted_sequence, values);
  require_ordered(dtype);
  if (shape.empty()) fail("`sorted_sequence` must have at least 1 dimension");
  const Device device = prim::common_device({sorted_sequence, values});
  // An integer that the sequence's dtype cannot hold must not wrap.
  const DType common = is_integral(dtype) && dtype != values.dtype() ? promote_types(dtype, values.dtype()) : dtype;
  const Tensor keys = values.is_tensor() ? prim::cast(values.tensor(), common).to(device)
                                         : prim::fill({}, values.scalar(), common, device);
  const bool is_batched = shape.size() > 1;
  if (is_batched &&
      (keys.dim() != std::ssize(shape) || !std::equal(shape.begin(), shape.end() - 1, keys.shape().begin()))) {
    fail("the shapes {} and {} may differ only in their last dimension", shape, keys.shape());
  }
  if (keys.numel() == 0 || shape.back() == 0) return prim::fill(keys.shape(), 0, Int64, device);
  const Tensor sequences = as_rows(prim::cast(sorted_sequence, common), shape.back());
  const Tensor rows = as_rows(keys, is_batched ? keys.size(-1) : keys.numel());
  const Tensor positions = prim::call(Prim::SearchSorted, {sequences, rows}, {{rows.shape(), Int64}}, {right})[0];
  return prim::reshape(positions, keys.shape());
}

namespace {

Tensor median_of_all(const Tensor& input) { return median(input); }
std::array<Tensor, 2> median_along(const Tensor& input, int64_t dim, bool keepdim) {
  return median(input, dim, keepdim);
}

Tensors unique_results(const Tensor& input, bool return_inverse, bool return_counts, std::optional<int64_t> dim) {
  Tensors wanted;
  for (const Tensor& result : unique(input, return_inverse, return_counts, dim)) {
    if (result.defined()) wanted.push_back(result);
  }
  return wanted;
}

Tensor searchsorted_with_options(const Tensor& sorted_sequence, const Operand& values, bool out_int32, bool right,
                                 std::string_view side, const Tensor& sorter) {
  if (!side.empty() && side != "left" && side != "right")
    fail("`side` must be \"left\" or \"right\", not \"{}\"", side);
  if (right && side == "left") fail("`side` is \"left\", but `right` is true");
  if (sorter.defined() && sorter.shape() != sorted_sequence.shape()) {
    fail("`sorter` must have shape {}, not {}", sorted_sequence.shape(), sorter.shape());
  }
  const Tensor sequence = sorter.defined() ? gather(sorted_sequence, -1, sorter) : sorted_sequence;
  return searchsorted(sequence, values, right || side == "right").to(out_int32 ? Int32 : Int64);
}

const table::Rows kRows{
    table::op<sort>("(input, dim=-1, descending=False, *, ~stable=False) -> (values, indices)", kBoth | kKeepsOrder,
                    "The sorted values and their indices. Equal values keep their order."),
    table::op<argsort>("(input, dim=-1, descending=False, *, ~stable=False)", kBoth | kKeepsOrder,
                       "The indices that sort the tensor. Equal values keep their order."),
    table::op<topk>("(input, k, dim=-1, largest=True, ~sorted=True) -> (values, indices)", kBoth,
                    "The k largest or smallest values, the most extreme first, and their indices."),
    table::op<median_of_all>("median(input)", kBoth, "The lower middle value of all elements."),
    table::op<median_along>("median(input, dim, keepdim=False) -> (values, indices)", kBoth,
                            "The lower middle values along dim, and their indices."),
    table::op<unique_results>("unique(input, return_inverse, return_counts, dim)", kPrivate,
                              "The distinct elements, and what else was asked for."),
    table::op<bincount>("(input, weights=None, minlength=0)", kBoth,
                        "How often each of 0, 1, 2, ... occurs, or the sum of weights where it does."),
    table::op<searchsorted_with_options>(
        "searchsorted(sorted_sequence, input, *, out_int32=False, right=False, side=None, sorter=None)", kFunction,
        "Where each value belongs in the last dimension of a sorted sequence."),
};

}  // namespace
}  // namespace treadle
