#include "treadle/ops/scan.hpp"

#include "ops/support.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/rearrange.hpp"

namespace treadle {
namespace {

Tensor converted(const Tensor& input, std::optional<DType> dtype) {
  return input.to(dtype.value_or(is_integral(input.dtype()) ? DType::Int64 : input.dtype()));
}

bool has_nothing_to_scan(const Tensor& x, int64_t dim) { return x.numel() <= 1 || x.shape()[dim] == 1; }

/// `x` is real.
Tensor scan(Prim prim, const Tensor& x, int64_t dim) {
  const Shape& shape = x.shape();
  const ir::Fold fold{numel(shape, 0, dim), shape[dim], numel(shape, dim + 1, x.dim())};
  const Tensor wide = prim::cast(x, arithmetic_dtype(x.dtype()));
  return prim::cast(prim::call(prim, {wide}, {{shape, wide.dtype()}}, fold.attributes())[0], x.dtype());
}

Tensor cumsum_from_end(const Tensor& x, int64_t dim) { return flip(cumsum(flip(x, dim), dim), dim); }

/// `x` moved by `steps` along `dim`, towards the end if they are positive, with `fill` in the gap.
Tensor shifted(const Tensor& x, int64_t dim, int64_t steps, const Scalar& fill) {
  Dims amounts(Shape(2 * (x.dim() - 1 - dim), 0));
  amounts.push_back(steps);
  amounts.push_back(-steps);
  return pad(x, amounts, "constant", fill);
}

/// The running product in log2(length) multiplications, for numbers that the primitive does not take.
Tensor cumprod_by_doubling(Tensor x, int64_t dim) {
  const int64_t length = x.shape()[dim];
  for (int64_t steps = 1; steps < length; steps *= 2) {
    x = cat({narrow(x, dim, 0, steps), slice(x, dim, steps, {}) * narrow(x, dim, 0, length - steps)}, dim);
  }
  return x;
}

/// The gradient of cumprod is y[i - 1] * s[i], where s[i] = g[i] + x[i + 1] * s[i + 1]. Solving for s by doubling
/// divides by nothing, so that this can itself be differentiated at zeros.
Tensor smooth_cumprod_gradient(const Tensor& g, const Tensor& x, const Tensor& y, int64_t dim) {
  Tensor sums = g;
  Tensor factors = shifted(x, dim, -1, 0);
  for (int64_t steps = 1; steps < x.shape()[dim]; steps *= 2) {
    sums = sums + factors * shifted(sums, dim, -steps, 0);
    factors = factors * shifted(factors, dim, -steps, 0);
  }
  return shifted(y, dim, 1, 1) * sums;
}

/// The same in linear time. Before a row's first zero it may divide by x, and after that zero it is 0.
Tensor cumprod_gradient(const Tensor& g, const Tensor& x, int64_t dim) {
  const Tensor is_zero = x == 0;
  const Tensor zeros_so_far = cumsum(is_zero, dim, DType::Int32);
  const Tensor is_before = zeros_so_far == 0;
  const Tensor is_first = is_zero & (zeros_so_far == 1);
  const Tensor terms = g * cumprod(where(is_first, 1, x), dim);
  const Tensor before = cumsum_from_end(where(is_before, terms, 0), dim) / x;
  const Tensor at_first = sum(where(is_before, 0, terms), dim, /*keepdim=*/true);
  return where(is_before, before, where(is_first, at_first, 0));
}

}  // namespace

Tensor cumsum(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  TREADLE_OP(input, dim, dtype);
  dim = wrap_dim(dim, input.dim());
  const Tensor x = converted(input, dtype);
  if (has_nothing_to_scan(x, dim)) return named("CumsumBackward0", clone(x));
  if (is_complex(x.dtype())) return on_parts(x, [dim](const Tensor& part) { return cumsum(part, dim); });
  return Derivative("CumsumBackward0", scan(Prim::ScanSum, x, dim)).wrt(x, [dim](const Tensor& g) {
    return cumsum_from_end(g, dim);
  });
}

Tensor cumprod(const Tensor& input, int64_t dim, std::optional<DType> dtype) {
  TREADLE_OP(input, dim, dtype);
  dim = wrap_dim(dim, input.dim());
  const Tensor x = converted(input, dtype);
  if (has_nothing_to_scan(x, dim)) return named("CumprodBackward0", clone(x));
  if (is_complex(x.dtype())) return cumprod_by_doubling(x, dim);
  const auto rule = [dim](const Tensor& g, const Tensor& x, const Tensor& y) {
    if (is_grad_enabled()) return smooth_cumprod_gradient(widened(g), widened(x), widened(y), dim);
    return cumprod_gradient(widened(g), widened(x), dim);
  };
  return Derivative("CumprodBackward0", scan(Prim::ScanProd, x, dim)).wrt(x, rule, x, kResult);
}

namespace {

const table::Rows kRows{
    table::op<cumsum>("(input, dim, *, dtype=None)", kEverywhere, "The running sum along dim."),
    table::op<cumprod>("(input, dim, *, dtype=None)", kEverywhere, "The running product along dim."),
};

}  // namespace
}  // namespace treadle
