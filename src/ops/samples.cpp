// What is computed from samples: histograms, covariances, and integrals and derivatives on a grid.

#include <cmath>

#include "ops/selection.hpp"
#include "ops/support.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matmul.hpp"
#include "treadle/ops/scan.hpp"
#include "treadle/ops/sorting.hpp"
#include "treadle/ops/statistics.hpp"

namespace treadle {
namespace {

using enum DType;
using Numbers = std::vector<double>;

/// The sum of `weights`, or the count, in each of `size` bins. `bins` is in range wherever `is_inside`.
Tensor tally(const Tensor& bins, const Tensor& is_inside, int64_t size, const Tensor& weights = {}) {
  const Tensor amounts = weights.defined() ? weights.detach().to(Float64) : ones({}, options_like(bins));
  const Tensor totals = zeros({size + 1}, options_like(amounts));
  const Selection slots = Selection::slices(totals.shape(), 0, where(is_inside, bins, size));
  return narrow(put(totals, {"HistcBackward0", slots, amounts, ir::Combine::Add}), 0, 0, size);
}

void require_bins(int64_t bins) {
  if (bins <= 0 || bins >= kMostShapeElements) fail("`bins` must be positive and fit in memory, but is {}", bins);
}

void require_range(double low, double high) {
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) fail("[{}, {}] is no finite range", low, high);
}

Tensor even_bin(const Tensor& x, const Operand& low, const Operand& high, int64_t bins) {
  const Tensor width = zeros({}, options_like(x)) + high - low;
  return clamp(nan_to_num((x - low) * bins / width).to(Int64), 0, bins - 1);
}

Tensor histc(const Tensor& input, int64_t bins, double min, double max) {
  TREADLE_OP(input, bins, min, max);
  if (is_complex(input.dtype())) fail(ErrorKind::NotImplemented, "{} numbers have no order", input.dtype());
  require_bins(bins);
  require_range(min, max);
  const Tensor x = widened(flatten(input.detach()).to(is_integral(input.dtype()) ? Float64 : input.dtype()));
  Tensor low = full({}, min, options_like(x));
  Tensor high = full({}, max, options_like(x));
  if (min == max && x.numel() > 0) {
    const Tensor strays = sum(~isfinite(x));
    const Tensor none = prim::checked(strays, strays == 0, ErrorKind::Runtime, "{} elements are in no finite range");
    const Tensor margin = (amin(x) == amax(x)).to(x.dtype()) + none;
    low = amin(x) - margin;
    high = amax(x) + margin;
  }
  return clone(tally(even_bin(x, low, high, bins), (x >= low) & (x <= high), bins).to(input.dtype()));
}

/// The histogram of `points` [..., n], and then the `edges` of each of its n dimensions.
Tensors histogram_between(const Tensor& points, Tensors edges, bool are_even, const Tensor& weight, bool density) {
  const Shape count_shape(points.shape().begin(), points.shape().end() - 1);
  if (weight.defined() && weight.numel() != numel(count_shape))
    fail("`weight` must have one element for each point, so the shape {}, not {}", count_shape, weight.shape());
  require_same_dtype(points, "input", weight, "weight");
  Tensor bins = zeros({}, {Int64, points.device()});
  Tensor is_inside = ones({}, {Bool, points.device()});
  Tensor volumes = ones({}, options_like(points));
  for (int64_t d = 0; d < std::ssize(edges); ++d) {
    require_same_dtype(points, "input", edges[d], "bins");
    if (edges[d].dim() != 1 || edges[d].numel() < 2) fail("edges must be 2 or more in a row, not {}", edges[d].shape());
    const Tensor& edge = edges[d] = clone(edges[d].detach());
    const int64_t count = edge.numel() - 1;
    const Tensor x = flatten(select(points.detach(), -1, d));
    const Tensor low = select(edge, 0, 0);
    const Tensor high = select(edge, 0, -1);
    Tensor bin = are_even ? even_bin(x, low, high, count) : searchsorted(edge, x, /*right=*/true) - 1;
    if (are_even) {
      // Rounding may have put a point beside an edge on its wrong side.
      const auto edge_at = [&](const Tensor& i) { return take("", edge, Selection::slices(edge.shape(), 0, i)); };
      bin = bin - (x < edge_at(bin)).to(Int64) + (x >= edge_at(bin + 1));
    }
    bins = bins * count + clamp(bin, 0, count - 1);
    is_inside = is_inside & (x >= low) & (x <= high);
    volumes = unsqueeze(volumes, -1) * (slice(edge, 0, 1, {}) - slice(edge, 0, 0, -1));
  }
  const Tensor weights = weight.defined() ? flatten(weight) : Tensor();
  const Tensor totals = view(tally(bins, is_inside, volumes.numel(), weights), volumes.shape()).to(points.dtype());
  edges.insert(edges.begin(), density ? totals / sum(totals) / volumes : clone(totals));
  return edges;
}

int64_t dimensions_of_points(const Tensor& points, std::size_t given) {
  require_floating(points);
  if (points.dim() < 2 || points.size(-1) == 0) fail("expects points [..., dimensions], not {}", points.shape());
  if (std::cmp_not_equal(given, points.size(-1)))
    fail("the points have {} dimensions, but there are bins for {}", points.size(-1), given);
  return points.size(-1);
}

Tensors histogramdd_with_edges(const Tensor& input, const Tensors& bins, const Tensor& weight, bool density) {
  TREADLE_OP(input, bins, weight, density);
  dimensions_of_points(input, bins.size());
  return histogram_between(input, bins, /*are_even=*/false, weight, density);
}

Tensors histogramdd(const Tensor& input, const Dims& bins, const Numbers& range, const Tensor& weight, bool density) {
  TREADLE_OP(input, bins, range, weight, density);
  const int64_t dimensions = dimensions_of_points(input, bins.size());
  if (!range.empty() && std::ssize(range) != 2 * dimensions)
    fail("`range` must have {} numbers, not {}", 2 * dimensions, range.size());
  Tensors edges;
  for (int64_t d = 0; d < dimensions; ++d) {
    require_bins(bins[d]);
    const Tensor x = select(input.detach(), -1, d);
    const double low = !range.empty() ? range[2 * d] : (x.numel() > 0 ? amin(x).item<double>() : 0);
    const double high = !range.empty() ? range[2 * d + 1] : (x.numel() > 0 ? amax(x).item<double>() : 1);
    require_range(low, high);
    const double margin = low == high ? 0.5 : 0;
    edges.push_back(linspace(low - margin, high + margin, bins[d] + 1, options_like(input)));
  }
  return histogram_between(input, std::move(edges), /*are_even=*/true, weight, density);
}

Tensor as_points(const Tensor& x) { return unsqueeze(flatten(x), 1); }

Tensors histogram_with_edges(const Tensor& input, const Tensor& bins, const Tensor& weight, bool density) {
  return histogramdd_with_edges(as_points(input), {bins}, weight, density);
}

Tensors histogram(const Tensor& input, int64_t bins, const Numbers& range, const Tensor& weight, bool density) {
  return histogramdd(as_points(input), bins, range, weight, density);
}

Tensor checked_weights(const Tensor& weights, std::string_view name, int64_t count, DType dtype) {
  if (weights.dim() > 1 || weights.numel() != count)
    fail("`{}` must have one weight for each of {} observations, not the shape {}", name, count, weights.shape());
  const Tensor strays = sum(weights < 0);
  const Tensor none = prim::checked(strays, strays == 0, ErrorKind::Runtime, "{} of the weights are negative");
  return flatten(where(none == 0, weights, 0)).to(dtype);
}

Tensor cov(const Tensor& input, int64_t correction, const Tensor& fweights, const Tensor& aweights) {
  TREADLE_OP(input, correction, fweights, aweights);
  if (input.dim() > 2) fail("expects [variables, observations], not the shape {}", input.shape());
  if (input.dtype() == Bool) fail(ErrorKind::NotImplemented, "bool is not supported");
  if (fweights.defined() && kind_of(fweights.dtype()) != NumberKind::Integer)
    fail("`fweights` must be integers, not {}", fweights.dtype());
  if (aweights.defined() && !is_floating(aweights.dtype())) fail("`aweights` must be floats, not {}", aweights.dtype());
  const DType dtype =
      floating_dtype(aweights.defined() ? promote_types(input.dtype(), aweights.dtype()) : input.dtype());
  const Tensor x = widened((input.dim() < 2 ? reshape(input, {1, input.numel()}) : input).to(dtype));
  const int64_t count = x.size(1);
  const DType real_type = real_dtype(x.dtype());
  const Tensor one = expand(ones({}, {real_type, x.device()}), {count});
  const Tensor reliability = aweights.defined() ? checked_weights(aweights, "aweights", count, real_type) : one;
  const Tensor weights =
      reliability * (fweights.defined() ? checked_weights(fweights, "fweights", count, real_type) : one);
  const Tensor total = sum(weights);
  const Tensor freedom =
      total - (aweights.defined() ? sum(weights * reliability) / total : ones_like(total)) * correction;
  const Tensor centred = x - sum(x * weights, 1, /*keepdim=*/true) / total;
  return squeeze(mm(centred, conj(t(centred * weights))) / maximum(freedom, 0)).to(dtype);
}

Tensor corrcoef(const Tensor& input) {
  const Tensor covariance = cov(input, 1, {}, {});
  if (covariance.dim() == 0) return covariance / covariance;
  const Tensor deviations = sqrt(real(diagonal(covariance)));
  const Tensor ratios = covariance / unsqueeze(deviations, 1) / deviations;
  const auto limited = [](const Tensor& x) { return clamp(x, -1, 1); };
  return is_complex(ratios.dtype()) ? on_parts(ratios, limited) : limited(ratios);
}

Tensor renorm(const Tensor& input, double p, int64_t dim, double maxnorm) {
  if (!(p > 0) || !(maxnorm >= 0)) fail("`p` must be positive and `maxnorm` not negative, not {} and {}", p, maxnorm);
  if (input.dim() < 2) fail("needs at least 2 dimensions, but the shape is {}", input.shape());
  Dims others = wrap_dims({}, input.dim());
  others.erase(wrap_dim(dim, input.dim()));
  constexpr double kMargin = 1e-7;
  const Tensor norms = linalg::vector_norm(widened(input), p, others, /*keepdim=*/true);
  return (input * where(norms > maxnorm, maxnorm / (norms + kMargin), 1)).to(input.dtype());
}

Tensor differences(const Tensor& x, int64_t dim) { return slice(x, dim, 1, {}) - slice(x, dim, 0, -1); }

/// A vector, shaped to broadcast along the wrapped `dim` of `like`.
Tensor along(const Tensor& vector, const Tensor& like, int64_t dim) {
  Shape shape(like.dim() - dim, 1);
  shape[0] = vector.numel();
  return reshape(vector, shape);
}

Tensor trapezoids(const Tensor& y, const Tensor& x, std::optional<double> dx, int64_t dim) {
  if (y.dim() == 0) fail(ErrorKind::Index, "a tensor of no dimensions has no dimension {}", dim);
  if (y.dtype() == Bool) fail("cannot integrate bools");
  if (x.defined() && dx) fail(ErrorKind::Type, "takes `x` or `dx`, but not both");
  dim = wrap_dim(dim, y.dim());
  const Tensor sides = slice(y, dim, 1, {}) + slice(y, dim, 0, -1);
  if (!x.defined()) return sides * (dx.value_or(1) / 2);
  if (x.dim() == 1 && x.numel() != y.size(dim)) fail("`x` has {} points, but `y` has {}", x.numel(), y.size(dim));
  Tensor points = x.dim() == 1 ? along(x, y, dim) : x;
  while (points.dim() < y.dim()) points = unsqueeze(points, 0);
  return sides * differences(points, dim) / 2;
}

Tensor trapezoid(const Tensor& y, const Tensor& x, std::optional<double> dx, int64_t dim) {
  return sum(trapezoids(y, x, dx, dim), wrap_dim(dim, y.dim()));
}

Tensor cumulative_trapezoid(const Tensor& y, const Tensor& x, std::optional<double> dx, int64_t dim) {
  return cumsum(trapezoids(y, x, dx, dim), wrap_dim(dim, y.dim()));
}

/// The slope of the parabola through each point and its neighbours. `steps` is a number, or has the gaps along `dim`.
Tensor slopes_along(const Tensor& y, const Tensor& steps, int64_t dim, int64_t edge_order) {
  const auto part = [&](const Tensor& x, int64_t start, std::optional<int64_t> end) {
    return x.dim() == 0 ? x : slice(x, dim - y.dim(), start, end);
  };
  const Tensor secants = differences(y, dim) / steps;
  const Tensor spans = part(steps, 0, -1) + part(steps, 1, {});
  const Tensor bends = differences(secants, dim) / spans;
  const Tensor inner =
      steps.dim() == 0 ? (part(y, 2, {}) - part(y, 0, -2)) / spans : part(secants, 0, -1) + bends * part(steps, 0, -1);
  Tensor first = part(secants, 0, 1);
  Tensor last = part(secants, -1, {});
  if (edge_order == 2) {
    first = first - part(bends, 0, 1) * part(steps, 0, 1);
    last = last + part(bends, -1, {}) * part(steps, -1, {});
  }
  return cat({first, inner, last}, dim);
}

/// `steps_for(i, dim)` gives the steps of the `i`th of `dims`. There are `spacings` of those, or any number if that is
/// 0.
template <class Steps>
Tensors slopes(const Tensor& input, Dims dims, std::size_t spacings, int64_t edge_order, const Steps& steps_for) {
  if (edge_order != 1 && edge_order != 2) fail("`edge_order` must be 1 or 2, but is {}", edge_order);
  if (input.dtype() == UInt8 || input.dtype() == Bool) fail("{} has no negative differences", input.dtype());
  const Dims distinct = wrap_dims(dims, input.dim());
  if (dims.empty()) dims = distinct;
  if (spacings != 0 && spacings != dims.size()) fail("there are {} spacings for {} dimensions", spacings, dims.size());
  Tensors results;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (input.size(dims[i]) <= edge_order)
      fail("dimension {} of shape {} needs more points than `edge_order`", dims[i], input.shape());
    const int64_t dim = wrap_dim(dims[i], input.dim());
    results.push_back(slopes_along(input, steps_for(i, dim), dim, edge_order));
  }
  return results;
}

Tensors gradient(const Tensor& input, const Numbers& spacing, const Dims& dim, int64_t edge_order) {
  const DType dtype = promote_types(real_dtype(floating_dtype(input.dtype())), Float32);
  const Tensor y = input.to(floating_dtype(input.dtype()));
  return slopes(y, dim, spacing.size() > 1 ? spacing.size() : 0, edge_order, [&](std::size_t i, int64_t /*dim*/) {
    return full({}, spacing.empty() ? 1 : spacing[std::min(i, spacing.size() - 1)], {dtype, input.device()});
  });
}

Tensors gradient_at(const Tensor& input, const Tensors& spacing, const Dims& dim, int64_t edge_order) {
  if (spacing.empty()) fail("there are no coordinates");
  return slopes(input, dim, spacing.size(), edge_order, [&](std::size_t i, int64_t d) {
    if (spacing[i].shape() != Shape{input.size(d)})
      fail("the coordinates of dimension {} must have the shape [{}], not {}", d, input.size(d), spacing[i].shape());
    return along(differences(spacing[i], 0), input, d);
  });
}

constexpr const char* kGradientDoc = "The slopes along each of dim, estimated from neighbours.";

const table::Rows kRows{
    table::op<histc>("(input, bins=100, min=0, max=0)", kBoth,
                     "How many elements lie in each of even bins from min to max, or if those are equal, over all."),
    table::op<histogram>("(input, bins=100, *, range=None, weight=None, density=False) -> (hist, bin_edges)", kBoth,
                         "The count or the weight in each of even bins, and their edges."),
    table::op<histogram_with_edges>("histogram(input, bins, *, weight=None, density=False) -> (hist, bin_edges)", kBoth,
                                    "The count or the weight between each two of the edges bins."),
    table::op<histogramdd>("(input, bins, range=None, weight=None, density=False)", kPrivate,
                           "A histogram of points, and then the edges of each dimension."),
    table::op<histogramdd_with_edges>("(input, bins, weight=None, density=False)", kPrivate,
                                      "A histogram of points, and then the given edges."),
    table::op<cov>("(input, *, correction=1, fweights=None, aweights=None)", kBoth,
                   "The covariances of the rows, whose columns are observations."),
    table::op<corrcoef>("(input)", kBoth, "Pearson's correlations of the rows."),
    table::op<renorm>("(input, p, dim, maxnorm)", kEverywhere,
                      "Scales down each slice along dim whose p-norm exceeds maxnorm."),
    table::op<trapezoid>("trapezoid|trapz(y, x=None, *, dx=None, dim=-1)", kFunction,
                         "The integral along dim by the trapezoidal rule, over the points x or in steps of dx."),
    table::op<cumulative_trapezoid>("(y, x=None, *, dx=None, dim=-1)", kFunction, "The running total of trapezoid."),
    table::op<gradient>("(input, *, spacing=None, dim=None, edge_order=1)", kFunction, kGradientDoc),
    table::op<gradient_at>("gradient(input, *, spacing, dim=None, edge_order=1)", kFunction, kGradientDoc),
};

}  // namespace
}  // namespace treadle
