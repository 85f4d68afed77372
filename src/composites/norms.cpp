#include "compiler/plan.hpp"
#include "composites/composite.hpp"

namespace treadle::composite {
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

Shape result_shape(const Call& call) { return {call.attributes.begin() + 2, call.attributes.end()}; }

template <Prim kPrim>
Grouping grouping_of(const Call& call) {
  Grouping grouping{{}, real_attribute(call, 0), kPrim != Prim::RmsNorm, kPrim == Prim::BatchNorm};
  if (grouping.by_channel) grouping.dims.push_back(0);
  for (int64_t dim = call.attributes[1]; dim < call.operands[0].dim(); ++dim) grouping.dims.push_back(dim);
  return grouping;
}

template <Prim kPrim>
Types types(const Call& call) {
  const Tensor& input = call.operands[0];
  prim::ResultType moment{input.shape(), arithmetic_dtype(input.dtype())};
  for (const int64_t dim : grouping_of<kPrim>(call).dims) moment.shape[dim] = 1;
  Types types{{result_shape(call), input.dtype()}, moment, moment};
  if (kPrim == Prim::BatchNorm) types.push_back(moment);
  return types;
}

template <Prim kPrim>
Tensors decomposition(const Call& call) {
  const Tensor& input = call.operands[0];
  Moments measured;
  const Tensor scaled = grouping_of<kPrim>(call).standardize(widened(input), call.operands[1], measured);
  Tensor result = plus(scaled, call.operands[2]).to(input.dtype());
  if (const Shape shape = result_shape(call); shape != input.shape()) result = prim::reshape(result, shape);
  return {result, measured.mean, measured.inverse_deviation, measured.variance};
}

template <const Definition& kNorm, Prim kPrim>
void derive(const Call& call, Tensors& results) {
  const Grouping grouping = grouping_of<kPrim>(call);
  const auto rule = [grouping](const Tensors& gradients, const Needed& needed, const Tensor& input,
                               const Tensor& weight, const Tensor& mean, const Tensor& inverse_deviation) {
    const Tensor x = widened(input);
    const Tensor g = widened(gradients[0].shape() == x.shape() ? gradients[0] : reshape(gradients[0], x.shape()));
    Moments moments{mean, {}, inverse_deviation};
    // The saved moments have no history, so a pass that is itself differentiated measures them again.
    if (is_grad_enabled()) grouping.measure(x, moments);
    return (grouping.by_channel ? channel_gradients : row_gradients)(grouping, g, needed, x, weight, moments);
  };
  joint_derivative(kNorm.derivative, call.operands, {results[0]}, rule, call.operands[0], call.operands[1],
                   grouping.centred ? results[1] : Tensor(), results[2]);
}

template <const Definition& kNorm, Prim kPrim>
constexpr Definition definition(const char* derivative) {
  return {kPrim, derivative, 1, types<kPrim>, decomposition<kPrim>, nullptr, derive<kNorm, kPrim>};
}

}  // namespace

const Definition kLayerNorm = definition<kLayerNorm, Prim::LayerNorm>("NativeLayerNormBackward0");
const Definition kRmsNorm = definition<kRmsNorm, Prim::RmsNorm>("MulBackward0");
const Definition kBatchNorm = definition<kBatchNorm, Prim::BatchNorm>("NativeBatchNormBackward0");

}  // namespace treadle::composite
