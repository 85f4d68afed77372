#include "treadle/ops/order_statistics.hpp"

#include <cmath>

#include "ops/edits.hpp"
#include "ops/support.hpp"
#include "ops/surrogate.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/scan.hpp"
#include "treadle/ops/sorting.hpp"
#include "treadle/ops/special.hpp"

namespace treadle {
namespace {

using enum DType;

/// The element of each line along `dim` that `choose` names. That gets the lines along the last dimension, and gives a
/// position for each, with that dimension kept.
template <class Choose>
std::array<Tensor, 2> pick(const char* name, const Tensor& input, int64_t dim, bool keepdim, const Choose& choose) {
  const Tensor x = at_least_vector(input);
  if (x.size(dim) == 0) fail(ErrorKind::Index, "dimension {} of shape {} is empty", dim, input.shape());
  const Tensor positions = movedim(choose(movedim(x.detach(), dim, -1)), -1, dim);
  const auto shaped = [&](const Tensor& y) {
    return clone(keepdim && input.dim() > 0 ? y : squeeze(y, dim), MemoryFormat::Contiguous);
  };
  return {named(name, shaped(gather(x, dim, positions))), shaped(positions)};
}

Tensor count_of_numbers(const Tensor& lines) { return sum(~isnan(lines), -1, /*keepdim=*/true); }

Tensor checked_shares(const Operand& q, const Tensor& input) {
  if (!q.is_tensor()) {
    if (!(q.scalar().real() >= 0 && q.scalar().real() <= 1)) fail("`q` must be from 0 to 1, but is {}", q.scalar());
    return full({}, q.scalar(), options_like(input));
  }
  if (q.tensor().dim() > 1) fail("`q` must be a number or a vector, not of shape {}", q.tensor().shape());
  require_same_dtype(input, "input", q.tensor(), "q");
  const Tensor strays = sum(~((q >= 0) & (q <= 1)));
  return where(prim::checked(strays, strays == 0, ErrorKind::Runtime, "{} of `q` are not from 0 to 1") == 0, q, 0);
}

Tensor quantiles(const Tensor& input, const Operand& q, std::optional<int64_t> dim, bool keepdim,
                 std::string_view interpolation, bool skips_nan) {
  if (input.dtype() != Float32 && input.dtype() != Float64) fail("needs float32 or float64, not {}", input.dtype());
  if (input.numel() == 0) fail("needs at least one element, but the shape is {}", input.shape());
  const Tensor shares = checked_shares(q, input);
  const Tensor sorted = sort(dim ? movedim(at_least_vector(input), *dim, -1) : flatten(input))[0];
  const int64_t last = sorted.size(-1) - 1;
  // A rank beyond 2 ** 24 needs double precision.
  const Tensor fractions = flatten(shares).to(last < (1 << 24) ? input.dtype() : Float64);
  Tensor ranks = skips_nan ? fractions * maximum(count_of_numbers(sorted) - 1, 0)
                           : where(isnan(narrow(sorted, -1, last, 1)), last, fractions * last);
  if (interpolation == "lower" || interpolation == "higher" || interpolation == "nearest") {
    ranks = interpolation == "nearest" ? round(ranks) : (interpolation == "lower" ? floor(ranks) : ceil(ranks));
  } else if (interpolation != "linear" && interpolation != "midpoint") {
    fail("`interpolation` must be 'linear', 'lower', 'higher', 'nearest' or 'midpoint', but is '{}'", interpolation);
  }
  const Tensor below = ranks.to(Int64);
  Tensor values = gather(sorted, -1, below);
  if (interpolation == "linear" || interpolation == "midpoint") {
    const Tensor weight = interpolation == "linear" ? ranks - below : full_like(ranks, 0.5);
    values = lerp(values, gather(sorted, -1, ceil(ranks).to(Int64)), weight.to(input.dtype()));
  }

  Shape shape = shares.shape();
  for (int64_t d = 0; d < input.dim(); ++d) {
    const bool is_reduced = !dim || d == wrap_dim(*dim, input.dim());
    if (keepdim || !is_reduced) shape.push_back(is_reduced ? 1 : input.size(d));
  }
  return reshape(movedim(values, -1, 0), shape);
}

/// The running total of an associative `combine`, in linear work: neighbours are paired, and the pairs are scanned.
template <class Combiner>
Tensor scanned(const Tensor& x, int64_t dim, const Combiner& combine) {
  const int64_t length = x.size(dim);
  if (length < 2) return x;
  const Tensor odd = scanned(combine(slice(x, dim, 0, -1, 2), slice(x, dim, 1, {}, 2)), dim, combine);
  const Tensor even = combine(narrow(odd, dim, 0, (length - 1) / 2), slice(x, dim, 2, {}, 2));
  Tensor all = empty(x.shape(), options_like(x));
  narrow(all, dim, 0, 1).copy_(narrow(x, dim, 0, 1));
  slice(all, dim, 1, {}, 2).copy_(odd);
  slice(all, dim, 2, {}, 2).copy_(even);
  return all;
}

/// `Prim::ArgScan` along `dim`, or its decomposition.
Tensor places_of_running_extreme(const Tensor& x, int64_t dim, bool largest) {
  const Shape folded{numel(x.shape(), 0, dim), x.size(dim), numel(x.shape(), dim + 1, x.dim())};
  const Tensors lines{reshape(x.to(arithmetic_dtype(x.dtype())), folded)};
  const prim::Composite whole(Prim::ArgScan, lines, {largest ? 1 : 0});
  if (x.numel() > 0 && whole.is_supported()) return reshape(whole.record({{folded, Int64}})[0], x.shape());
  const Tensor is_record = (x == scanned(x, dim, largest ? maximum : minimum)) | isnan(x);
  const Tensor positions = positions_along(x, dim, x.size(dim) <= INT32_MAX ? Int32 : Int64);
  return scanned(where(is_record, positions, 0), dim, maximum).to(Int64);
}

std::array<Tensor, 2> running_extreme(const char* name, const Tensor& input, int64_t dim, bool largest) {
  if (is_complex(input.dtype())) fail(ErrorKind::NotImplemented, "{} numbers have no order", input.dtype());
  const Tensor x = at_least_vector(input);
  dim = wrap_dim(dim, x.dim());
  const Tensor indices = places_of_running_extreme(x.detach(), dim, largest);
  const Tensor values = take(name, x, Selection::elements(dim, indices));
  if (input.dim() == 0) return {squeeze(values, 0), squeeze(indices, 0)};
  return {values, indices};
}

}  // namespace

std::array<Tensor, 2> kthvalue(const Tensor& input, int64_t k, int64_t dim, bool keepdim) {
  TREADLE_OP(input, k, dim, keepdim);
  return pick("KthvalueBackward0", input, dim, keepdim, [k](const Tensor& lines) {
    if (k < 1 || k > lines.size(-1)) fail("`k` must be from 1 to {}, but is {}", lines.size(-1), k);
    return narrow(topk(lines, k, -1, /*largest=*/false)[1], -1, k - 1, 1);
  });
}

std::array<Tensor, 2> mode(const Tensor& input, int64_t dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  return pick("ModeBackward0", input, dim, keepdim, [](const Tensor& lines) {
    const auto [sorted, order] = sort(lines);
    const Tensor earlier_equals = where(isnan(sorted), 0, positions_along(sorted, -1) - searchsorted(sorted, sorted));
    return gather(order, -1, argmax(earlier_equals, -1, /*keepdim=*/true));
  });
}

std::array<Tensor, 2> nanmedian(const Tensor& input, int64_t dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  return pick("NanmedianBackward1", input, dim, keepdim, [](const Tensor& lines) {
    const Tensor lower_half = topk(lines, (lines.size(-1) + 1) / 2, -1, /*largest=*/false)[1];
    return gather(lower_half, -1, div(count_of_numbers(lines) - 1, 2, "trunc"));
  });
}

Tensor quantile(const Tensor& input, const Operand& q, std::optional<int64_t> dim, bool keepdim,
                std::string_view interpolation) {
  TREADLE_OP(input, q, dim, keepdim, interpolation);
  return quantiles(input, q, dim, keepdim, interpolation, /*skips_nan=*/false);
}

Tensor nanquantile(const Tensor& input, const Operand& q, std::optional<int64_t> dim, bool keepdim,
                   std::string_view interpolation) {
  TREADLE_OP(input, q, dim, keepdim, interpolation);
  return quantiles(input, q, dim, keepdim, interpolation, /*skips_nan=*/true);
}

std::array<Tensor, 2> cummax(const Tensor& input, int64_t dim) {
  TREADLE_OP(input, dim);
  return running_extreme("CummaxBackward0", input, dim, /*largest=*/true);
}

std::array<Tensor, 2> cummin(const Tensor& input, int64_t dim) {
  TREADLE_OP(input, dim);
  return running_extreme("CumminBackward0", input, dim, /*largest=*/false);
}

Tensor logcumsumexp(const Tensor& input, int64_t dim) {
  TREADLE_OP(input, dim);
  require_floating(input);
  const auto combine = [](const Tensor& a, const Tensor& b) {
    // The shares of two empty sums in their total would be NaN.
    const Tensor is_empty = maximum(a.detach(), b.detach()) == -INFINITY;
    return where(is_empty, b, logaddexp(where(is_empty, 0, a), b));
  };
  const Tensor totals = scanned(at_least_vector(widened(input)), wrap_dim(dim, input.dim()), combine);
  return named("LogcumsumexpBackward0", clone(view(totals, input.shape()).to(input.dtype())));
}

namespace {

Tensor nanmedian_of_all(const Tensor& input) {
  TREADLE_OP_NAMED("nanmedian", input);
  if (input.numel() == 0) return median(input);
  Tensor middle = nanmedian(flatten(input.detach()), 0)[0];
  if (!wants_grad(input)) return middle;
  const Tensor ties = (input == middle) | isnan(middle);
  return with_derivative_of("NanmedianBackward0", std::move(middle), sum(where(ties, widened(input), 0)) / sum(ties));
}

Tensor msort(const Tensor& input) { return sort(input, 0)[0]; }

Tensors unique_consecutive(const Tensor& input, bool return_inverse, bool return_counts, std::optional<int64_t> dim) {
  TREADLE_OP(input, return_inverse, return_counts, dim);
  if (dim && input.dim() == 0) fail(ErrorKind::Index, "a tensor of no dimensions has no dimension {}", *dim);
  const Tensor x = dim ? input : flatten(input);
  const int64_t along = dim.value_or(0);
  const int64_t count = x.size(along);
  if (count > 0 && x.numel() == 0) fail("cannot compare the empty slices along dimension {} of {}", along, x.shape());
  const Tensor rows = flatten(unsqueeze(movedim(x.detach(), along, 0), -1), 1);
  const Tensor changes = any(slice(rows, 0, 1, {}) != slice(rows, 0, {}, -1), 1);
  const Tensor is_first = cat({ones({std::min<int64_t>(count, 1)}, options_like(changes)), changes});
  const Tensor firsts = nonzero_positions(is_first);
  Tensors results{index_select(x, along, firsts)};
  if (return_inverse) results.push_back(view(cumsum(is_first, 0) - 1, dim ? Shape{count} : input.shape()));
  if (return_counts) results.push_back(slice(cat({firsts, full({1}, count, options_like(firsts))}), 0, 1, {}) - firsts);
  return results;
}

constexpr const char* kQuantile = "(input, q, dim=None, keepdim=False, *, interpolation='linear')";
constexpr const char* kRunning = "(input, dim) -> (values, indices)";

const table::Rows kRows{
    table::op<kthvalue>("(input, k, dim=-1, keepdim=False) -> (values, indices)", kBoth,
                        "The kth smallest values along dim, and their indices."),
    table::op<mode>("(input, dim=-1, keepdim=False) -> (values, indices)", kBoth,
                    "The most frequent values along dim, and their indices."),
    table::op<nanmedian_of_all>("nanmedian(input)", kBoth, "The lower middle value of all that is not NaN."),
    table::op<nanmedian>("(input, dim, keepdim=False) -> (values, indices)", kBoth,
                         "The lower middle values along dim of what is not NaN, and their indices."),
    table::op<quantile>(kQuantile, kBoth | kFullPrecision, "The values below which the shares q lie."),
    table::op<nanquantile>(kQuantile, kBoth | kFullPrecision, "quantile, among what is not NaN."),
    table::op<msort>("(input)", kBoth | kKeepsOrder, "Sorted along the first dimension."),
    table::op<cummax>(kRunning, kBoth, "The running maximum along dim, and its last index."),
    table::op<cummin>(kRunning, kBoth, "The running minimum along dim, and its last index."),
    table::op<logcumsumexp>("(input, dim)", kBoth, "log(cumsum(exp(input))), without overflow."),
    table::op<unique_consecutive>("(input, return_inverse, return_counts, dim=None)", kPrivate,
                                  "The first of each run of equal elements, and what else was asked for."),
};

}  // namespace
}  // namespace treadle
