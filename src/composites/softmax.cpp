#include "composites/composite.hpp"

namespace treadle::composite {
namespace {

/// `input`, wide, less its maximum along `dim`: the exponentials of this cannot overflow.
Tensor below_peak(const Tensor& input, int64_t dim) {
  const Tensor x = widened(input);
  return x.numel() == 0 ? x : x - amax(x, dim, /*keepdim=*/true);
}

Types like_input(const Call& call) { return {{call.operands[0].shape(), call.operands[0].dtype()}}; }

Tensors decomposed_softmax(const Call& call) {
  const Tensor& x = call.operands[0];
  const int64_t dim = call.attributes[0];
  Tensor result;
  {
    const NoGrad no_grad;
    const Tensor terms = exp(below_peak(x, dim));
    result = (terms * reciprocal(sum(terms, dim, /*keepdim=*/true))).to(x.dtype());
  }
  const auto rule = [dim](const Tensor& gradient, const Tensor& output) {
    const Tensor g = widened(gradient);
    const Tensor y = widened(output);
    return y * (g - sum(g * y, dim, /*keepdim=*/true));
  };
  return {Derivative(kSoftmax.derivative, std::move(result)).wrt(x, rule, kResult)};
}

Tensors decomposed_log_softmax(const Call& call) {
  const Tensor& x = call.operands[0];
  const int64_t dim = call.attributes[0];
  Tensor result;
  {
    const NoGrad no_grad;
    const Tensor shifted = below_peak(x, dim);
    result = (shifted - log(sum(exp(shifted), dim, /*keepdim=*/true))).to(x.dtype());
  }
  const auto rule = [dim](const Tensor& gradient, const Tensor& output) {
    const Tensor g = widened(gradient);
    return g - exp(widened(output)) * sum(g, dim, /*keepdim=*/true);
  };
  return {Derivative(kLogSoftmax.derivative, std::move(result)).wrt(x, rule, kResult)};
}

}  // namespace

const Definition kSoftmax{Prim::Softmax, "SoftmaxBackward0", 1, like_input, decomposed_softmax};
const Definition kLogSoftmax{Prim::LogSoftmax, "LogSoftmaxBackward0", 1, like_input, decomposed_log_softmax};

}  // namespace treadle::composite
