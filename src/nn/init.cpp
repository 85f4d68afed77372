#include "treadle/nn/init.hpp"

#include <cmath>
#include <numbers>

#include "nn/reset.hpp"
#include "ops/support.hpp"
#include "treadle/ops/linalg.hpp"
#include "treadle/ops/random.hpp"
#include "treadle/ops/sorting.hpp"
#include "treadle/ops/special.hpp"

namespace treadle::nn::init {
namespace {

struct Fans {
  double in;
  double out;
};

Fans fans_of(const Tensor& weight) {
  if (weight.dim() < 2)
    fail(ErrorKind::Value, "a fan needs at least 2 dimensions, but the tensor is {}", weight.shape());
  const int64_t kernel = numel(weight.shape(), 2, weight.dim());
  return {static_cast<double>(weight.size(1) * kernel), static_cast<double>(weight.size(0) * kernel)};
}

/// The fan of an empty tensor may be 0.
double deviation(double gain, double fan) { return fan > 0 ? gain / std::sqrt(fan) : 0; }

double xavier_deviation(const Tensor& weight, double gain) {
  const Fans fans = fans_of(weight);
  return deviation(gain, (fans.in + fans.out) / 2);
}

double kaiming_deviation(const Tensor& weight, double slope, std::string_view mode, std::string_view nonlinearity) {
  if (mode != "fan_in" && mode != "fan_out")
    fail(ErrorKind::Value, "`mode` must be 'fan_in' or 'fan_out', not '{}'", mode);
  const Fans fans = fans_of(weight);
  return deviation(calculate_gain(nonlinearity, slope), mode == "fan_in" ? fans.in : fans.out);
}

Tensor uniform_with_deviation(const Tensor& tensor, double deviation, const std::optional<Generator>& generator) {
  const double bound = std::numbers::sqrt3 * deviation;
  return init::uniform_(tensor, -bound, bound, generator);
}

}  // namespace

double calculate_gain(std::string_view nonlinearity, std::optional<double> param) {
  const OpCall call("calculate_gain");
  for (const std::string_view linear : {"linear", "sigmoid", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
                                        "conv_transpose2d", "conv_transpose3d"}) {
    if (nonlinearity == linear) return 1;
  }
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "relu") return std::numbers::sqrt2;
  if (nonlinearity == "selu") return 0.75;
  if (nonlinearity != "leaky_relu") fail(ErrorKind::Value, "no gain is known for the nonlinearity '{}'", nonlinearity);
  const double slope = param.value_or(0.01);
  return std::sqrt(2 / (1 + slope * slope));
}

Tensor constant_(const Tensor& tensor, const Scalar& val) {
  const OpCall call("constant_");
  const NoGrad no_grad;
  return tensor.fill_(val);
}

Tensor zeros_(const Tensor& tensor) {
  const OpCall call("zeros_");
  return constant_(tensor, 0);
}

Tensor ones_(const Tensor& tensor) {
  const OpCall call("ones_");
  return constant_(tensor, 1);
}

Tensor eye_(const Tensor& tensor) {
  const OpCall call("eye_");
  const NoGrad no_grad;
  if (tensor.dim() != 2) fail(ErrorKind::Value, "the tensor must be a matrix, not {}", tensor.shape());
  return tensor.copy_(eye(tensor.size(0), tensor.size(1), options_like(tensor)));
}

Tensor uniform_(const Tensor& tensor, double a, double b, const std::optional<Generator>& generator) {
  const OpCall call("uniform_");
  const NoGrad no_grad;
  return treadle::uniform_(tensor, a, b, generator);
}

Tensor normal_(const Tensor& tensor, double mean, double std, const std::optional<Generator>& generator) {
  const OpCall call("normal_");
  const NoGrad no_grad;
  return treadle::normal_(tensor, mean, std, generator);
}

Tensor trunc_normal_(const Tensor& tensor, double mean, double std, double a, double b,
                     const std::optional<Generator>& generator) {
  const OpCall call("trunc_normal_");
  const NoGrad no_grad;
  require_floating(tensor, "tensor");
  if (!(std > 0) || !(a <= b)) fail("cannot restrict a normal distribution with `std` {} to [{}, {}]", std, a, b);
  constexpr double kBelowOne = 1 - 0x1p-53;
  const double width = std * std::numbers::sqrt2;
  const double low = std::erf((a - mean) / width);
  const double high = std::erf((b - mean) / width);
  const Tensor shares = rand_like(tensor, {.dtype = DType::Float64}, generator);
  const Tensor levels = clamp(shares * (high - low) + low, -kBelowOne, kBelowOne);
  return tensor.copy_(clamp(erfinv(levels) * width + mean, a, b));
}

Tensor xavier_uniform_(const Tensor& tensor, double gain, const std::optional<Generator>& generator) {
  const OpCall call("xavier_uniform_");
  return uniform_with_deviation(tensor, xavier_deviation(tensor, gain), generator);
}

Tensor xavier_normal_(const Tensor& tensor, double gain, const std::optional<Generator>& generator) {
  const OpCall call("xavier_normal_");
  return init::normal_(tensor, 0, xavier_deviation(tensor, gain), generator);
}

Tensor kaiming_uniform_(const Tensor& tensor, double a, std::string_view mode, std::string_view nonlinearity,
                        const std::optional<Generator>& generator) {
  const OpCall call("kaiming_uniform_");
  return uniform_with_deviation(tensor, kaiming_deviation(tensor, a, mode, nonlinearity), generator);
}

Tensor kaiming_normal_(const Tensor& tensor, double a, std::string_view mode, std::string_view nonlinearity,
                       const std::optional<Generator>& generator) {
  const OpCall call("kaiming_normal_");
  return init::normal_(tensor, 0, kaiming_deviation(tensor, a, mode, nonlinearity), generator);
}

Tensor orthogonal_(const Tensor& tensor, double gain, const std::optional<Generator>& generator) {
  const OpCall call("orthogonal_");
  const NoGrad no_grad;
  if (tensor.dim() < 2) fail(ErrorKind::Value, "the tensor needs at least 2 dimensions, but is {}", tensor.shape());
  require_floating(tensor, "tensor");
  if (tensor.numel() == 0) return tensor;
  const int64_t rows = tensor.size(0);
  const int64_t columns = tensor.numel() / rows;
  const Tensor tall = randn({std::max(rows, columns), std::min(rows, columns)},
                            {.dtype = arithmetic_dtype(tensor.dtype()), .device = tensor.device()}, generator);
  const auto [q, r] = linalg::qr(tall);
  // With a positive diagonal in R, Q is uniform among the orthogonal matrices.
  const Tensor basis = where(diagonal(r) < 0, -q, q) * gain;
  return tensor.copy_(reshape(rows < columns ? t(basis) : basis, tensor.shape()));
}

Tensor dirac_(const Tensor& tensor, int64_t groups) {
  const OpCall call("dirac_");
  const NoGrad no_grad;
  if (tensor.dim() < 3 || tensor.dim() > 5 || groups < 1 || tensor.size(0) % groups != 0) {
    fail(ErrorKind::Value, "needs the weight of a convolution with {} groups, not {}", groups, tensor.shape());
  }
  Tensor is_one =
      positions_along(tensor, 0) % std::max<int64_t>(tensor.size(0) / groups, 1) == positions_along(tensor, 1);
  for (int64_t dim = 2; dim < tensor.dim(); ++dim)
    is_one = is_one & (positions_along(tensor, dim) == tensor.size(dim) / 2);
  return tensor.copy_(is_one);
}

Tensor sparse_(const Tensor& tensor, double sparsity, double std, const std::optional<Generator>& generator) {
  const OpCall call("sparse_");
  const NoGrad no_grad;
  if (tensor.dim() != 2) fail(ErrorKind::Value, "the tensor must be a matrix, not {}", tensor.shape());
  const Tensor ranks = argsort(rand_like(tensor, {.dtype = DType::Float64}, generator), 0);
  const Tensor draws = normal(0, std, tensor.shape(), options_like(tensor), generator);
  return tensor.copy_(where(ranks < std::ceil(sparsity * static_cast<double>(tensor.size(0))), 0, draws));
}

void reset_linear(const Tensor& weight, const Tensor& bias) {
  const OpCall call("reset_linear");
  const double bound = deviation(1, fans_of(weight).in);
  init::uniform_(weight, -bound, bound);
  if (bias.defined()) init::uniform_(bias, -bound, bound);
}

void reset_embedding(const Tensor& weight, std::optional<int64_t> padding_idx) {
  const OpCall call("reset_embedding");
  const NoGrad no_grad;
  init::normal_(weight);
  if (padding_idx) select(weight, 0, *padding_idx).zero_();
}

namespace {

// Older programs use the names without an underscore.
const table::Rows kRows{
    table::op<calculate_gain>("(nonlinearity, param=None)", kInit,
                              "The factor that keeps the variance through a nonlinearity."),
    table::op<constant_>("constant_|constant(tensor, val)", kInit, "Fills with val."),
    table::op<zeros_>("(tensor)", kInit, "Fills with 0."),
    table::op<ones_>("(tensor)", kInit, "Fills with 1."),
    table::op<eye_>("(tensor)", kInit, "Fills a matrix with the identity."),
    table::op<uniform_>("uniform_|uniform(tensor, a=0.0, b=1.0, generator=None)", kInit,
                        "Draws uniformly from [a, b)."),
    table::op<normal_>("normal_|normal(tensor, mean=0.0, std=1.0, generator=None)", kInit, "Draws normally."),
    table::op<trunc_normal_>("(tensor, mean=0.0, std=1.0, a=-2.0, b=2.0, generator=None)", kInit,
                             "Draws from a normal distribution restricted to [a, b]."),
    table::op<xavier_uniform_>("xavier_uniform_|xavier_uniform(tensor, gain=1.0, generator=None)", kInit,
                               "Draws uniformly, with deviation gain * sqrt(2 / (fan_in + fan_out))."),
    table::op<xavier_normal_>("xavier_normal_|xavier_normal(tensor, gain=1.0, generator=None)", kInit,
                              "Draws normally, with deviation gain * sqrt(2 / (fan_in + fan_out))."),
    table::op<kaiming_uniform_>(
        "kaiming_uniform_|kaiming_uniform(tensor, a=0, mode='fan_in', nonlinearity='leaky_relu', generator=None)",
        kInit, "Draws uniformly, with deviation gain / sqrt(fan)."),
    table::op<kaiming_normal_>(
        "kaiming_normal_|kaiming_normal(tensor, a=0, mode='fan_in', nonlinearity='leaky_relu', generator=None)", kInit,
        "Draws normally, with deviation gain / sqrt(fan)."),
    table::op<orthogonal_>("orthogonal_|orthogonal(tensor, gain=1, generator=None)", kInit,
                           "Draws orthonormal rows or columns, times gain."),
    table::op<dirac_>("(tensor, groups=1)", kInit, "Fills with filters that pass their first channels on unchanged."),
    table::op<sparse_>("(tensor, sparsity, std=0.01, generator=None)", kInit,
                       "Draws normally, and leaves the fraction sparsity of each column at 0."),
    table::op<reset_linear>("(weight, bias=None)", kPrivate,
                            "The initial parameters of a linear layer or a convolution."),
    table::op<reset_embedding>("(weight, padding_idx=None)", kPrivate, "The initial table of an embedding."),
};

}  // namespace
}  // namespace treadle::nn::init
