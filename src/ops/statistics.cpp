#include "treadle/ops/statistics.hpp"

#include <bit>
#include <cmath>

#include "ops/support.hpp"

namespace treadle {
namespace {

/// What reducing some dimensions of a shape comes to.
struct Extent {
  Extent(const Shape& shape, const Dims& dim) : kept(shape) {
    for (const int64_t d : wrap_dims(dim, static_cast<int64_t>(shape.size()))) {
      if (!shape.empty()) count *= std::exchange(kept[d], 1);
    }
  }

  /// The shape under `keepdim`.
  Shape kept;
  /// The elements behind each result.
  int64_t count = 1;
};

void require_inexact(const Tensor& x) {
  if (is_integral(x.dtype())) fail("needs a floating or complex tensor, but got {}", x.dtype());
}

Tensor squared_magnitude(const Tensor& x) {
  return is_complex(x.dtype()) ? square(real(x)) + square(imag(x)) : square(x);
}

/// numerator / denominator, or 0 where the denominator is. Its own derivatives are finite there too.
Tensor divide_or_zero(const Tensor& numerator, const Tensor& denominator) {
  const Tensor is_zero = denominator == 0;
  return where(is_zero, 0, numerator / where(is_zero, 1, denominator));
}

/// For each result, a power of two that brings its elements to where no square or sum of squares leaves the range of
/// their dtype. It is 1 for all but extreme numbers.
Tensor safe_scale(const Tensor& x, const Dims& dim, const Extent& extent) {
  const DType dtype = real_dtype(x.dtype());
  if (x.numel() == 0) return ones(extent.kept, {dtype, x.device()});
  const bool is_double = dtype == DType::Float64;
  const double factor = is_double ? 0x1p640 : 0x1p80;
  const Tensor peak = amax(is_complex(x.dtype()) ? maximum(abs(real(x)), abs(imag(x))) : abs(x), dim, /*keepdim=*/true);
  const Tensor raised = prim::select((peak < (is_double ? 0x1p-400 : 0x1p-36)) & (peak > 0), factor, 1, dtype);
  return prim::select(peak > (is_double ? 0x1p400 : 0x1p44), 1 / factor, raised, dtype);
}

/// `x` less its mean, times its `safe_scale`. Measured from the first element, equal elements give exactly 0, which a
/// rounded mean does not.
Tensor deviations(const Tensor& x, const Tensor& scale, const Dims& dim, const Extent& extent) {
  if (x.numel() == 0) return x;
  const Tensor first = prim::alias(x, {extent.kept, x.strides(), x.storage_offset()});
  // This sum cannot overflow and does not wait for the scale, so one pass over `x` gives both.
  const double share = 0.25 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(extent.count)));
  const Tensor total = sum(x * share - first * share, dim, /*keepdim=*/true);
  const Tensor offset = total * scale / (share * static_cast<double>(extent.count));
  const Tensor origin = first * scale;
  return x * scale - origin - offset;
}

/// The variance, or its root.
Tensor spread(const char* name, const Tensor& input, const Dims& dim, double correction, bool keepdim, bool root) {
  require_inexact(input);
  const Extent extent(input.shape(), dim);
  const double freedom = std::max(0.0, static_cast<double>(extent.count) - correction);
  Tensor scale;
  const Tensor result = [&] {
    const NoGrad no_grad;
    const Tensor x = widened(input);
    scale = safe_scale(x, dim, extent);
    const Tensor variance = sum(squared_magnitude(deviations(x, scale, dim, extent)), dim, keepdim) / freedom;
    const Tensor unit = prim::reshape(scale, variance.shape());
    return ((root ? sqrt(variance) : variance / unit) / unit).to(real_dtype(input.dtype()));
  }();
  const auto rule = [dim, extent, freedom](const Tensor& g, const Tensor& x, const Tensor& scale,
                                           const Tensor& deviation = {}) {
    const Tensor pull = reshape(widened(g), extent.kept);
    const Tensor scaled = deviations(widened(x), scale, dim, extent);
    if (!deviation.defined()) return scaled * (pull * 2 / freedom) / scale;
    return scaled * (divide_or_zero(pull, reshape(widened(deviation), extent.kept) * scale) / freedom);
  };
  if (root) return Derivative(name, result).wrt(input, rule, input, scale, kResult);
  return Derivative(name, result).wrt(input, rule, input, scale);
}

/// The gradient of `x`, given that of its `norm` of a finite order other than 0. Those two broadcast to it.
Tensor power_norm_gradient(const Tensor& g, const Tensor& x, const Tensor& norm, double ord) {
  Tensor linear = x * divide_or_zero(g, norm);
  if (ord == 2) return linear;
  const Tensor share = divide_or_zero(abs(x), norm);
  return linear * pow(where(share == 0, 1, share), ord - 2);
}

/// The norm of any finite order but 0.
Tensor power_norm(const Tensor& x, double ord, const Dims& dim, bool keepdim, const Shape& kept) {
  const Tensor result = [&] {
    const NoGrad no_grad;
    if (ord == 2) return sqrt(sum(squared_magnitude(x), dim, keepdim));
    return pow(sum(pow(abs(x), ord), dim, keepdim), 1 / ord);
  }();
  const auto rule = [ord, kept](const Tensor& g, const Tensor& x, const Tensor& norm) {
    return power_norm_gradient(reshape(g, kept), x, reshape(norm, kept), ord);
  };
  return Derivative("LinalgVectorNormBackward0", result).wrt(x, rule, x, kResult);
}

}  // namespace

Tensor var(const Tensor& input, const Dims& dim, double correction, bool keepdim) {
  TREADLE_OP(input, dim, correction, keepdim);
  return spread("VarBackward0", input, dim, correction, keepdim, /*root=*/false);
}

Tensor std(const Tensor& input, const Dims& dim, double correction, bool keepdim) {
  TREADLE_OP(input, dim, correction, keepdim);
  return spread("StdBackward0", input, dim, correction, keepdim, /*root=*/true);
}

Tensor logsumexp(const Tensor& input, const Dims& dim, bool keepdim) {
  TREADLE_OP(input, dim, keepdim);
  const DType dtype = floating_dtype(input.dtype());
  const Tensor x = widened(input.to(dtype));
  if (x.numel() == 0) return (sum(x, dim, keepdim) - INFINITY).to(dtype);
  const Tensor largest = amax(real(x.detach()), dim, /*keepdim=*/true);
  const Tensor peak = where(isinf(largest), 0, largest);
  const Tensor total = sum(exp(x - peak), dim, keepdim);
  Tensor result = (log(total) + reshape(peak, total.shape())).to(dtype);
  return named("LogsumexpBackward0", std::move(result));
}

Tensor norm(const Tensor& input, double p, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  TREADLE_OP(input, p, dim, keepdim, dtype);
  return linalg::vector_norm(input, p, dim, keepdim, dtype);
}

Tensor linalg::vector_norm(const Tensor& x, double ord, const Dims& dim, bool keepdim, std::optional<DType> dtype) {
  TREADLE_OP(x, ord, dim, keepdim, dtype);
  require_inexact(x);
  const DType type = dtype.value_or(x.dtype());
  if (kind_of(type) != kind_of(x.dtype()) || promote_types(type, x.dtype()) != type) {
    fail("`dtype` must be of the same kind as the input's {}, and no narrower, but is {}", x.dtype(), type);
  }
  const Extent extent(x.shape(), dim);
  if (extent.count == 0 && (ord < 0 || std::isinf(ord))) {
    fail("the norm of order {} needs elements to reduce, but the shape is {}", ord, x.shape());
  }

  const Tensor wide = widened(x.to(type));
  Tensor result = [&]() -> Tensor {
    if (ord == 0) {
      return Derivative("LinalgVectorNormBackward0", sum(wide != 0, dim, keepdim).to(real_dtype(type)))
          .wrt(x, [shape = x.shape()](const Tensor& g) { return zeros(shape, options_like(g)); });
    }
    if (ord == 1 || extent.count == 1) return sum(abs(wide), dim, keepdim);
    if (std::isinf(ord)) return (ord > 0 ? amax : amin)(abs(wide), dim, keepdim);
    return power_norm(wide, ord, dim, keepdim, extent.kept);
  }();
  result = result.to(real_dtype(type));
  return named("LinalgVectorNormBackward0", std::move(result));
}

namespace {

/// Each row of `x1` less each row of `x2`. Only a reduction may read this, or it would be stored.
Tensor row_differences(const Tensor& x1, const Tensor& x2) {
  return unsqueeze(contiguous(x1), -2) - unsqueeze(contiguous(x2), -3);
}

/// The gradient of `row_differences`, given that of the `distances`, summed along `dim`.
Tensor difference_gradient(const Tensor& g, const Tensor& x1, const Tensor& x2, const Tensor& distances, double p,
                           int64_t dim) {
  const Tensor differences = widened(row_differences(x1, x2));
  const Tensor pull = unsqueeze(contiguous(widened(g)), -1);
  const Tensor norm = unsqueeze(widened(distances), -1);
  if (p == 0) return sum(zeros_like(differences), dim);
  if (p == 1) return sum(sign(differences) * pull, dim);
  if (std::isinf(p)) return sum(where(abs(differences) == norm, sign(differences) * pull, 0), dim);
  return sum(power_norm_gradient(pull, differences, norm, p), dim);
}

Tensor cdist(const Tensor& x1, const Tensor& x2, double p) {
  TREADLE_OP(x1, x2, p);
  require_floating(x1, "x1");
  require_same_dtype(x1, "x1", x2, "x2");
  if (x1.dim() < 2 || x2.dim() < 2 || x1.size(-1) != x2.size(-1)) {
    fail("expects matrices with rows of one length, but the shapes are {} and {}", x1.shape(), x2.shape());
  }
  if (!(p >= 0)) fail("`p` must not be negative, but is {}", p);
  const auto of_first = [p](const Tensor& g, const Tensor& x1, const Tensor& x2, const Tensor& distances) {
    return difference_gradient(g, x1, x2, distances, p, -2);
  };
  const auto of_second = [p](const Tensor& g, const Tensor& x1, const Tensor& x2, const Tensor& distances) {
    return -difference_gradient(g, x1, x2, distances, p, -3);
  };
  return Derivative("CdistBackward0", norm(row_differences(x1.detach(), x2.detach()), p, -1))
      .wrt(x1, of_first, x1, x2, kResult)
      .wrt(x2, of_second, x1, x2, kResult);
}

template <auto Spread>
std::array<Tensor, 2> with_mean(const Tensor& input, const Dims& dim, double correction, bool keepdim) {
  TREADLE_OP_NAMED(Spread == &var ? "var_mean" : "std_mean", input, dim, correction, keepdim);
  const Tensor first = Spread(input, dim, correction, keepdim);
  const Tensor scale = safe_scale(widened(input.detach()), dim, Extent(input.shape(), dim));
  return {first, (mean(widened(input) * scale, dim, keepdim) / reshape(scale, first.shape())).to(input.dtype())};
}

// The three ways in which Python calls `var` and `std`.

template <auto Spread>
auto corrected(const Tensor& input, const Dims& dim, std::optional<double> correction, bool keepdim) {
  return Spread(input, dim, correction.value_or(1), keepdim);
}

template <auto Spread>
auto unbiased_along(const Tensor& input, const Dims& dim, bool unbiased, bool keepdim) {
  return Spread(input, dim, unbiased ? 1 : 0, keepdim);
}

template <auto Spread>
auto unbiased_over_all(const Tensor& input, bool unbiased) {
  return unbiased_along<Spread>(input, {}, unbiased, /*keepdim=*/false);
}

constexpr const char* kVarDoc = "The sum of squared distances from the mean, over the count less `correction` (1).";
constexpr const char* kStdDoc = "The root of `var`.";
constexpr const char* kVarMeanDoc = "`var` and `mean`.";
constexpr const char* kStdMeanDoc = "`std` and `mean`.";

const table::Rows kRows{
    table::op<corrected<var>>("var(input, dim=None, *, correction=None, keepdim=False)", kBoth, kVarDoc),
    table::op<unbiased_along<var>>("var(input, dim, unbiased=True, keepdim=False)", kBoth, kVarDoc),
    table::op<unbiased_over_all<var>>("var(input, unbiased)", kBoth, kVarDoc),
    table::op<corrected<std>>("std(input, dim=None, *, correction=None, keepdim=False)", kBoth, kStdDoc),
    table::op<unbiased_along<std>>("std(input, dim, unbiased=True, keepdim=False)", kBoth, kStdDoc),
    table::op<unbiased_over_all<std>>("std(input, unbiased)", kBoth, kStdDoc),
    table::op<corrected<with_mean<var>>>("var_mean(input, dim=None, *, correction=None, keepdim=False)", kFunction,
                                         kVarMeanDoc),
    table::op<unbiased_along<with_mean<var>>>("var_mean(input, dim, unbiased=True, keepdim=False)", kFunction,
                                              kVarMeanDoc),
    table::op<unbiased_over_all<with_mean<var>>>("var_mean(input, unbiased)", kFunction, kVarMeanDoc),
    table::op<corrected<with_mean<std>>>("std_mean(input, dim=None, *, correction=None, keepdim=False)", kFunction,
                                         kStdMeanDoc),
    table::op<unbiased_along<with_mean<std>>>("std_mean(input, dim, unbiased=True, keepdim=False)", kFunction,
                                              kStdMeanDoc),
    table::op<unbiased_over_all<with_mean<std>>>("std_mean(input, unbiased)", kFunction, kStdMeanDoc),
    table::op<cdist>("(x1, x2, p=2.0, ~compute_mode=None)", kFunction,
                     "The distance, by the p-norm, from each row of x1 to each row of x2."),
    table::op<logsumexp>("(input, dim, keepdim=False)", kBoth | kFullPrecision,
                         "log(sum(exp(input))), without overflow."),
    table::op<linalg::vector_norm>("(x, ord=2, dim=None, keepdim=False, *, dtype=None)", kLinalg,
                                   "sum(abs(x) ** ord) ** (1 / ord)."),
};

}  // namespace
}  // namespace treadle
