#include "treadle/ops/normalization.hpp"

#include "compiler/plan.hpp"
#include "ops/precision.hpp"
#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "tensor/whereabouts.hpp"
#include "treadle/ops/statistics.hpp"

namespace treadle {
namespace {

Tensor times(const Tensor& x, const Tensor& weight) { return weight.defined() ? x * widened(weight) : x; }
Tensor plus(const Tensor& x, const Tensor& bias) { return bias.defined() ? x + widened(bias) : x; }

/// What standardises each group of elements, with size 1 along the group.
struct Moments {
  /// Undefined if the groups are not centred.
  Tensor mean;
  Tensor variance;
  Tensor inverse_deviation;

  Tensor centre(const Tensor& x) const { return mean.defined() ? x - mean : x; }
};

/// Which elements are standardised together, and how.
struct Grouping {
  Dims dims;
  double eps = 0;
  bool centred = true;
  /// Each group is a channel, with one weight and one bias.
  bool by_channel = false;

  Tensor total(const Tensor& x) const { return sum(x, dims, /*keepdim=*/true); }
  Tensor average(const Tensor& x) const { return mean(x, dims, /*keepdim=*/true); }
  double size(const Tensor& x) const {
    int64_t count = 1;
    for (const int64_t dim : dims) count *= x.size(dim);
    return static_cast<double>(count);
  }

  /// Fills in the `moments` of `x`, and returns it centred.
  Tensor measure(const Tensor& x, Moments& moments) const {
    if (centred) moments.mean = average(x);
    Tensor deviations = moments.centre(x);
    moments.variance = average(deviations * deviations);
    moments.inverse_deviation = rsqrt(moments.variance + eps);
    // A variance that overflows would give a row of zeros, which looks like an answer.
    if (centred && !by_channel) moments.inverse_deviation = moments.inverse_deviation + moments.variance * 0;
    return deviations;
  }

  /// `x` with mean 0 and variance 1, times `weight`.
  Tensor standardize(const Tensor& x, const Tensor& weight, Moments& moments) const {
    const Tensor deviations = measure(x, moments);
    // Channels and long groups take several kernels. Each centres the input for itself, which costs less than passing
    // that through memory.
    if (by_channel) return moments.centre(x) * times(moments.inverse_deviation, weight);
    return times((size(x) > compiler::kShortRow ? moments.centre(x) : deviations) * moments.inverse_deviation, weight);
  }
};

// The gradients of the input, the weight and the bias.

Tensors channel_gradients(const Grouping& grouping, const Tensor& g, const Needed& needed, const Tensor& x,
                          const Tensor& weight, const Moments& moments) {
  // The moments of no elements are NaN, which must not reach the weight.
  if (x.numel() == 0) return {g, grouping.total(g), grouping.total(g)};
  const Tensor of_weight = grouping.total(g * moments.centre(x)) * moments.inverse_deviation;
  const Tensor of_bias = grouping.total(g);
  if (!needed[0]) return {{}, of_weight, of_bias};
  const double size = grouping.size(x);
  const Tensor slope = of_weight * moments.inverse_deviation / size;
  const Tensor offset = of_bias / size;
  const Tensor scale = times(moments.inverse_deviation, weight);
  return {(g - offset - moments.centre(x) * slope) * scale, of_weight, of_bias};
}

Tensors row_gradients(const Grouping& grouping, const Tensor& g, const Needed& needed, const Tensor& x,
                      const Tensor& weight, const Moments& moments) {
  const Tensor unit = moments.centre(x) * moments.inverse_deviation;
  Tensors gradients(3);
  if (needed[0]) {
    const Tensor pull = times(g, weight);
    Tensor tangent = pull - unit * grouping.average(pull * unit);
    if (grouping.centred) tangent = tangent - grouping.average(pull);
    gradients[0] = tangent * moments.inverse_deviation;
  }
  if (needed[1]) gradients[1] = g * unit;
  if (needed[2]) gradients[2] = g;
  return gradients;
}

struct Normalized {
  Tensor result;
  Moments moments;
};

/// Standardises the groups of `input`, applies a weight and a bias that broadcast, and gives the result `shape`.
Normalized normalize_groups(const char* derivative, const Tensor& input, const Grouping& grouping, const Tensor& weight,
                            const Tensor& bias, const Shape& shape) {
  Normalized out;
  {
    const NoGrad no_grad;
    out.result = plus(grouping.standardize(widened(input), weight, out.moments), bias).to(input.dtype());
    if (shape != input.shape()) out.result = prim::reshape(out.result, shape);
  }
  if (!is_grad_enabled()) return out;
  const auto rule = [grouping](const Tensors& gradients, const Needed& needed, const Tensor& input,
                               const Tensor& weight, const Tensor& mean, const Tensor& inverse_deviation) {
    const Tensor x = widened(input);
    const Tensor g = widened(gradients[0].shape() == x.shape() ? gradients[0] : reshape(gradients[0], x.shape()));
    Moments moments{mean, {}, inverse_deviation};
    // The saved moments have no history, so a pass that is itself differentiated measures them again.
    if (is_grad_enabled()) grouping.measure(x, moments);
    return (grouping.by_channel ? channel_gradients : row_gradients)(grouping, g, needed, x, weight, moments);
  };
  joint_derivative(derivative, {input, weight, bias}, {out.result}, rule, input, weight, out.moments.mean,
                   out.moments.inverse_deviation);
  return out;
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
  require_same_dtype(input, "input", autocast_full_on_accelerator(parameter), name);
}

Dims trailing_dims(const Tensor& input, const Dims& normalized_shape) {
  require_floating(input);
  if (normalized_shape.empty()) fail("`normalized_shape` is empty");
  const int64_t first = input.dim() - static_cast<int64_t>(normalized_shape.size());
  if (first < 0 || !std::equal(normalized_shape.begin(), normalized_shape.end(), input.shape().begin() + first)) {
    fail("`input` {} does not end in the `normalized_shape` {}", input.shape(), normalized_shape);
  }
  Dims dims;
  for (int64_t dim = first; dim < input.dim(); ++dim) dims.push_back(dim);
  return dims;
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
  if (is_tracing()) return traced("layer_norm", {input, normalized_shape, weight, bias, eps});
  const OpCall call("layer_norm");
  const Tensor x = autocast_full_on_accelerator(input);
  const Grouping grouping{trailing_dims(x, normalized_shape), eps};
  check_parameter(weight, "weight", normalized_shape, x);
  check_parameter(bias, "bias", normalized_shape, x);
  return normalize_groups("NativeLayerNormBackward0", x, grouping, weight, bias, x.shape()).result;
}

Tensor rms_norm(const Tensor& input, const Dims& normalized_shape, const Tensor& weight, std::optional<double> eps) {
  if (is_tracing()) return traced("rms_norm", {input, normalized_shape, weight, eps});
  const OpCall call("rms_norm");
  const Grouping grouping{.dims = trailing_dims(input, normalized_shape),
                          .eps = eps.value_or(epsilon(arithmetic_dtype(input.dtype()))),
                          .centred = false};
  check_parameter_shape(weight, "weight", normalized_shape, input);
  if (weight.defined()) require_floating(weight, "weight");
  return in_format(format_of(input),
                   normalize_groups("MulBackward0", input, grouping, weight, {}, input.shape()).result);
}

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, bool training, double momentum, double eps) {
  if (is_tracing())
    return traced("batch_norm", {input, running_mean, running_var, weight, bias, training, momentum, eps});
  const OpCall call("batch_norm");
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
    const Tensor scale = times(rsqrt(widened(reshape(running_var, per_channel)) + eps), gain);
    const Tensor deviations = widened(input) - widened(reshape(running_mean, per_channel));
    return in_format(format_of(input),
                     named("NativeBatchNormBackward0", rounded(plus(deviations * scale, shift), input.dtype())));
  }

  Grouping grouping{.dims = 0, .eps = eps, .by_channel = true};
  for (int64_t dim = 2; dim < input.dim(); ++dim) grouping.dims.push_back(dim);
  const double size = grouping.size(input);
  if (size == 1) {
    fail(ErrorKind::Value, "training needs more than 1 value per channel, but `input` is {}", input.shape());
  }
  if (running_mean.defined() != running_var.defined()) {
    fail(ErrorKind::Value, "give both `running_mean` and `running_var`, or neither");
  }
  const Normalized out = normalize_groups("NativeBatchNormBackward0", input, grouping, gain, shift, input.shape());
  if (running_mean.defined() && size > 0) {
    track(running_mean, out.moments.mean, 1, momentum);
    track(running_var, out.moments.variance, size / (size - 1), momentum);
  }
  return in_format(format_of(input), out.result);
}

Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight, const Tensor& bias, double eps) {
  if (is_tracing()) return traced("group_norm", {input, num_groups, weight, bias, eps});
  const OpCall call("group_norm");
  const Tensor x = autocast_full_on_accelerator(input);
  const int64_t channels = channel_count(x);
  if (num_groups <= 0 || channels % num_groups != 0) {
    fail("cannot divide the {} channels of {} into {} groups", channels, x.shape(), num_groups);
  }
  check_parameter(weight, "weight", {channels}, x);
  check_parameter(bias, "bias", {channels}, x);
  const int64_t members = channels / num_groups;
  const Tensor grouped = reshape(x, {x.size(0), num_groups, members, numel(x.shape(), 2, x.dim())});
  const Shape per_channel{num_groups, members, 1};
  const Normalized out =
      normalize_groups("NativeGroupNormBackward0", grouped, {{2, 3}, eps}, reshape_if_defined(weight, per_channel),
                       reshape_if_defined(bias, per_channel), x.shape());
  return in_format(format_of(input), out.result);
}

Tensor normalize(const Tensor& input, double p, const Dims& dim, double eps) {
  if (is_tracing()) return traced("normalize", {input, p, dim, eps});
  const OpCall call("normalize");
  const Tensor x = autocast_full_on_accelerator(input);
  const Tensor wide = widened(x);
  return (wide / clamp(linalg::vector_norm(wide, p, dim, /*keepdim=*/true), eps)).to(x.dtype());
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, int64_t dim, double eps) {
  if (is_tracing()) return traced("cosine_similarity", {x1, x2, dim, eps});
  const OpCall call("cosine_similarity");
  const DType dtype = result_type(autocast_full_on_accelerator(x1), autocast_full_on_accelerator(x2));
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

const table::Rows kRows{
    table::op<layer_norm>("layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-05)", kFunctional,
                          "Gives the last dimensions a mean of 0 and a variance of 1."),
    table::op<rms_norm>("rms_norm(input, normalized_shape, weight=None, eps=None)", kFunctional,
                        "Gives the last dimensions a root mean square of 1."),
    table::op<batch_norm_row>(
        "batch_norm(input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-05)",
        kFunctional, "Normalises each channel by the batch's statistics in training, or else by the running ones."),
    table::op<group_norm>("group_norm(input, num_groups, weight=None, bias=None, eps=1e-05)", kFunctional,
                          "Normalises each group of channels in each sample."),
    table::op<normalize>("normalize(input, p=2.0, dim=1, eps=1e-12, !out=None)", kFunctional,
                         "Divides by the p-norm along dim."),
    table::op<cosine_similarity>("cosine_similarity(x1, x2, dim=1, eps=1e-08)", kFunctional | kFunction,
                                 "The cosine of the angle between the vectors along dim."),
};

}  // namespace
}  // namespace treadle
