#include "treadle/ops/normalization.hpp"

#include "composites/composite.hpp"
#include "tensor/order.hpp"
#include "tensor/whereabouts.hpp"
#include "treadle/ops/statistics.hpp"

namespace treadle {
namespace {

/// The result of a norm's primitive, and any moments.
Tensors standardize(const composite::Definition& norm, Tensors operands, double eps, int64_t first_dim,
                    const Shape& shape) {
  ir::Attributes attributes{composite::attribute_of(eps), first_dim};
  for (const int64_t size : shape) attributes.push_back(size);
  return composite::apply(norm, {std::move(operands), std::move(attributes)});
}

void check_parameter_shape(const Tensor& parameter, std::string_view name, const Shape& shape, const Tensor& input) {
  if (parameter.defined() && parameter.shape() != shape) {
    fail("`{}` must have shape {} for `input` {}, not {}", name, shape, input.shape(), parameter.shape());
  }
}

/// A parameter has the input's dtype, or is float32 beside a 16-bit input.
void check_parameter(const Tensor& parameter, std::string_view name, const Shape& shape, const Tensor& input) {
  check_parameter_shape(parameter, name, shape, input);
  if (!parameter.defined() || parameter.dtype() == input.dtype()) return;
  if (is_half(input.dtype()) && parameter.dtype() == DType::Float32) return;
  require_same_dtype(input, "input", parameter, name);
}

int64_t first_normalized_dim(const Tensor& input, const Dims& normalized_shape) {
  require_floating(input);
  if (normalized_shape.empty()) fail("`normalized_shape` is empty");
  const int64_t first = input.dim() - static_cast<int64_t>(normalized_shape.size());
  if (first < 0 || !std::equal(normalized_shape.begin(), normalized_shape.end(), input.shape().begin() + first)) {
    fail("`input` {} does not end in the `normalized_shape` {}", input.shape(), normalized_shape);
  }
  return first;
}

int64_t channel_count(const Tensor& input) {
  require_floating(input);
  if (input.dim() < 2) fail("`input` must be [N, C, ...], not {}", input.shape());
  return input.size(1);
}

Tensor reshape_if_defined(const Tensor& x, const Shape& shape) {
  return x.defined() ? following(reshape(x, shape), x) : x;
}

/// Moves `running` by `momentum` of the way to `scale * measured`.
void track(const Tensor& running, const Tensor& measured, double scale, double momentum) {
  const NoGrad no_grad;
  running.copy_(widened(running) * (1 - momentum) + reshape(measured, running.shape()) * (scale * momentum));
}

}  // namespace

Tensor layer_norm(const Tensor& input, const Dims& normalized_shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  TREADLE_OP(input, normalized_shape, weight, bias, eps);
  const int64_t first = first_normalized_dim(input, normalized_shape);
  check_parameter(weight, "weight", normalized_shape, input);
  check_parameter(bias, "bias", normalized_shape, input);
  return standardize(composite::kLayerNorm, {input, weight, bias}, eps, first, input.shape())[0];
}

Tensor rms_norm(const Tensor& input, const Dims& normalized_shape, const Tensor& weight, std::optional<double> eps) {
  TREADLE_OP(input, normalized_shape, weight, eps);
  const int64_t first = first_normalized_dim(input, normalized_shape);
  check_parameter_shape(weight, "weight", normalized_shape, input);
  if (weight.defined()) require_floating(weight, "weight");
  if (!eps) eps = epsilon(arithmetic_dtype(input.dtype()));
  return in_format(format_of(input),
                   standardize(composite::kRmsNorm, {input, weight, {}}, *eps, first, input.shape())[0]);
}

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, bool training, double momentum, double eps) {
  TREADLE_OP(input, running_mean, running_var, weight, bias, training, momentum, eps);
  const int64_t channels = channel_count(input);
  check_parameter(running_mean, "running_mean", {channels}, input);
  check_parameter(running_var, "running_var", {channels}, input);
  check_parameter(weight, "weight", {channels}, input);
  check_parameter(bias, "bias", {channels}, input);
  prim::common_device({input, running_mean, running_var, weight, bias});
  if (eps < 0 || (training && eps == 0)) fail(ErrorKind::Value, "`eps` must be positive, not {}", eps);

  Shape per_channel(input.shape().size(), 1);
  per_channel[1] = channels;
  const Tensor gain = reshape_if_defined(weight, per_channel);
  const Tensor shift = reshape_if_defined(bias, per_channel);
  if (!training) {
    if (!running_mean.defined() || !running_var.defined()) {
      fail("`running_mean` and `running_var` are needed outside training");
    }
    Tensor scale = rsqrt(widened(reshape(running_var, per_channel)) + eps);
    if (gain.defined()) scale = scale * widened(gain);
    Tensor result = (widened(input) - widened(reshape(running_mean, per_channel))) * scale;
    if (shift.defined()) result = result + widened(shift);
    return in_format(format_of(input), named("NativeBatchNormBackward0", rounded(std::move(result), input.dtype())));
  }

  const auto size = static_cast<double>(input.size(0) * numel(input.shape(), 2, input.dim()));
  if (size == 1) {
    fail(ErrorKind::Value, "training needs more than 1 value per channel, but `input` is {}", input.shape());
  }
  if (running_mean.defined() != running_var.defined()) {
    fail(ErrorKind::Value, "give both `running_mean` and `running_var`, or neither");
  }
  const Tensors results = standardize(composite::kBatchNorm, {input, gain, shift}, eps, 2, input.shape());
  if (running_mean.defined() && size > 0) {
    track(running_mean, results[1], 1, momentum);
    track(running_var, results[3], size / (size - 1), momentum);
  }
  return in_format(format_of(input), results[0]);
}

Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight, const Tensor& bias, double eps) {
  TREADLE_OP(input, num_groups, weight, bias, eps);
  const int64_t channels = channel_count(input);
  if (num_groups <= 0 || channels % num_groups != 0) {
    fail("cannot divide the {} channels of {} into {} groups", channels, input.shape(), num_groups);
  }
  check_parameter(weight, "weight", {channels}, input);
  check_parameter(bias, "bias", {channels}, input);
  const int64_t members = channels / num_groups;
  const Shape per_channel{num_groups, members, 1};
  Tensors operands{reshape(input, {input.size(0), num_groups, members, numel(input.shape(), 2, input.dim())}),
                   reshape_if_defined(weight, per_channel), reshape_if_defined(bias, per_channel)};
  Tensor result = standardize(composite::kLayerNorm, std::move(operands), eps, 2, input.shape())[0];
  return in_format(format_of(input), named("NativeGroupNormBackward0", std::move(result)));
}

Tensor normalize(const Tensor& input, double p, const Dims& dim, double eps) {
  TREADLE_OP(input, p, dim, eps);
  const Tensor wide = widened(input);
  return (wide / clamp(linalg::vector_norm(wide, p, dim, /*keepdim=*/true), eps)).to(input.dtype());
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, int64_t dim, double eps) {
  TREADLE_OP(x1, x2, dim, eps);
  const DType dtype = result_type(x1, x2);
  if (!is_floating(dtype)) fail("`x1` and `x2` must be floating, not {} and {}", x1.dtype(), x2.dtype());
  if (eps < 0) fail("`eps` must not be negative, but is {}", eps);
  const Tensors pair = broadcast_tensors({x1.to(arithmetic_dtype(dtype)), x2.to(arithmetic_dtype(dtype))});
  return sum(normalize(pair[0], 2, dim, eps) * normalize(pair[1], 2, dim, eps), dim).to(dtype);
}

namespace {

/// The running statistics have no default, but may be None.
Tensor batch_norm_row(const Tensor& input, const std::optional<Tensor>& running_mean,
                      const std::optional<Tensor>& running_var, const Tensor& weight, const Tensor& bias, bool training,
                      double momentum, double eps) {
  return batch_norm(input, running_mean.value_or(Tensor()), running_var.value_or(Tensor()), weight, bias, training,
                    momentum, eps);
}

Tensor instance_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                     const Tensor& bias, bool use_input_stats, double momentum, double eps) {
  TREADLE_OP(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps);
  if (!use_input_stats) return contiguous(batch_norm(input, running_mean, running_var, weight, bias, false, 0, eps));
  const int64_t channels = channel_count(input);
  check_parameter(running_mean, "running_mean", {channels}, input);
  check_parameter(running_var, "running_var", {channels}, input);
  if (numel(input.shape(), 2, input.dim()) == 1) {
    fail(ErrorKind::Value, "needs more than 1 value per channel, but `input` is {}", input.shape());
  }
  if (running_mean.defined() != running_var.defined()) {
    fail(ErrorKind::Value, "give both `running_mean` and `running_var`, or neither");
  }
  Tensor result = group_norm(contiguous(input), std::max<int64_t>(channels, 1), weight, bias, eps);
  if (running_mean.defined() && input.numel() > 0) {
    const Tensor values = flatten(widened(input.detach()), 2);
    track(running_mean, mean(values, {0, 2}), 1, momentum);
    track(running_var, mean(var(values, 2), 0), 1, momentum);
  }
  return result;
}

const table::Rows kRows{
    table::op<instance_norm>("(input, running_mean=None, running_var=None, weight=None, bias=None, "
                             "use_input_stats=True, momentum=0.1, eps=1e-05)",
                             kFunctional,
                             "Normalises each channel of each sample, by its own or the running statistics."),
    table::op<layer_norm>("(input, normalized_shape, weight=None, bias=None, eps=1e-05)",
                          kFunctional | kFullOnAccelerators,
                          "Gives the last dimensions a mean of 0 and a variance of 1."),
    table::op<rms_norm>("(input, normalized_shape, weight=None, eps=None)", kFunctional,
                        "Gives the last dimensions a root mean square of 1."),
    table::op<batch_norm_row>(
        "batch_norm(input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-05)",
        kFunctional, "Normalises each channel by the batch's statistics in training, or else by the running ones."),
    table::op<group_norm>("(input, num_groups, weight=None, bias=None, eps=1e-05)", kFunctional | kFullOnAccelerators,
                          "Normalises each group of channels in each sample."),
    table::op<normalize>("(input, p=2.0, dim=1, eps=1e-12, !out=None)", kFunctional | kKeepsOrder | kFullOnAccelerators,
                         "Divides by the p-norm along dim."),
    table::op<cosine_similarity>("(x1, x2, dim=1, eps=1e-08)", kFunctional | kFunction | kFullOnAccelerators,
                                 "The cosine of the angle between the vectors along dim."),
};

}  // namespace
}  // namespace treadle
