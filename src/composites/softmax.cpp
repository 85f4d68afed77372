#include "composites/composite.hpp"

namespace treadle::composite {
namespace {

/// `input`, wide, less its maximum along `dim`: the exponentials of this cannot overflow.
Tensor below_peak(const Tensor& input, int64_t dim) {
  const Tensor x = widened(input);
  return x.numel() == 0 ? x : x - amax(x, dim, /*keepdim=*/true);
}

Types like_input(const Call& call) { return {{call.operands[0].shape(), call.operands[0].dtype()}}; }

Tensor softmax_of(const Tensor& x, int64_t dim) {
  const Tensor terms = exp(below_peak(x, dim));
  return terms * reciprocal(sum(terms, dim, /*keepdim=*/true));
}

Tensor log_softmax_of(const Tensor& x, int64_t dim) {
  const Tensor shifted = below_peak(x, dim);
  return shifted - log(sum(exp(shifted), dim, /*keepdim=*/true));
}

template <Prim kPrim>
Tensor gradient_from(const Tensor& gradient, const Tensor& output, int64_t dim) {
  const Tensor g = widened(gradient);
  const Tensor y = widened(output);
  if constexpr (kPrim == Prim::Softmax) return y * (g - sum(g * y, dim, /*keepdim=*/true));
  return g - exp(y) * sum(g, dim, /*keepdim=*/true);
}

template <Prim kPrim>
Tensors decomposition(const Call& call) {
  const Tensor& x = call.operands[0];
  return {(kPrim == Prim::Softmax ? softmax_of : log_softmax_of)(x, call.attributes[0]).to(x.dtype())};
}

template <const Definition& kDefinition, Prim kPrim>
void derive(const Call& call, Tensors& results) {
  const auto rule = [dim = call.attributes[0]](const Tensor& g, const Tensor& y) {
    return gradient_from<kPrim>(g, y, dim);
  };
  results[0] = Derivative(kDefinition.derivative, std::move(results[0])).wrt(call.operands[0], rule, kResult);
}

template <const Definition& kDefinition, Prim kPrim>
constexpr Definition definition(const char* derivative) {
  return {kPrim, derivative, 1, like_input, decomposition<kPrim>, nullptr, derive<kDefinition, kPrim>};
}

}  // namespace

const Definition kSoftmax = definition<kSoftmax, Prim::Softmax>("SoftmaxBackward0");
const Definition kLogSoftmax = definition<kLogSoftmax, Prim::LogSoftmax>("LogSoftmaxBackward0");

}  // namespace treadle::composite
