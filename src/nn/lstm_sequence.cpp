#include "nn/lstm_sequence.hpp"

#include "ops/product.hpp"
#include "treadle/autograd.hpp"
#include "treadle/ops/join.hpp"

namespace treadle::nn {
namespace {

/// A pass that is itself differentiated runs the sequence again, step by step.
Tensors differentiable_gradients(LstmSequence* stepwise, Tensors inputs, bool reverse, const Tensors& gradients,
                                 const Needed& needed) {
  Tensors wanted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // The copies keep each gradient partial, where one input depends on another.
    inputs[i] = clone(inputs[i]);
    if (needed[i]) wanted.push_back(inputs[i]);
  }
  const Tensors outputs = stepwise(inputs[0], inputs[1], inputs[2], inputs[3], reverse);
  const Tensors found = autograd::grad(outputs, wanted, gradients, {.create_graph = true});
  Tensors results(inputs.size());
  for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (needed[i]) results[i] = found[next++];
  }
  return results;
}

/// The sum over the steps of each one's gates' gradient times the hidden state that it started from.
Tensor weight_gradient(const Tensor& of_gates, const Tensor& hidden, const Tensor& outputs, bool reverse) {
  const int64_t steps = outputs.size(0);
  const Tensor first = unsqueeze(hidden, 0);
  const Tensor others = narrow(outputs, 0, reverse ? 1 : 0, steps - 1);
  const Tensor before = reverse ? cat({others, first}) : cat({first, others});
  return matrix_product(t(flatten(of_gates, 0, 1)), flatten(before, 0, 1));
}

}  // namespace

Tensors fused_lstm(const Tensor& projected, const Tensor& weight, const Tensor& hidden, const Tensor& memory,
                   bool reverse, LstmSequence* stepwise) {
  const Tensors inputs{projected, weight, hidden, memory};
  const int64_t steps = projected.size(0);
  const int64_t batch = hidden.size(0);
  const int64_t size = hidden.size(1);
  SmallVector<prim::ResultType, 4> types{{{steps, batch, size}, DType::Float32}, {{batch, size}, DType::Float32}};
  const bool is_recorded = std::ranges::any_of(inputs, [](const Tensor& x) { return wants_grad(x); });
  if (is_recorded) types.push_back({{steps, batch, ir::kLstmTraceRows, size}, DType::Float32});

  const Tensor state = stack({hidden.detach(), memory.detach()});
  const auto results = prim::call(Prim::Lstm, {projected, weight, state}, types, {reverse});
  Tensors outputs{results[0], results[1]};
  if (!is_recorded) return outputs;

  const auto rule = [reverse, stepwise](Tensors gradients, const Needed& needed, const Tensor& projected,
                                        const Tensor& weight, const Tensor& hidden, const Tensor& memory,
                                        const Tensor& outputs, const Tensor& trace) {
    if (!gradients[0].defined()) gradients[0] = zeros_like(outputs);
    if (!gradients[1].defined()) gradients[1] = zeros_like(memory);
    if (is_grad_enabled())
      return differentiable_gradients(stepwise, {projected, weight, hidden, memory}, reverse, gradients, needed);
    const Tensor seeds = cat({gradients[0], unsqueeze(gradients[1], 0)});
    const SmallVector<prim::ResultType, 4> types{
        {projected.shape(), DType::Float32}, {hidden.shape(), DType::Float32}, {memory.shape(), DType::Float32}};
    const auto found = prim::call(Prim::LstmGrad, {seeds, weight, trace}, types, {reverse});
    return Tensors{found[0], needed[1] ? weight_gradient(found[0], hidden, outputs, reverse) : Tensor(), found[1],
                   found[2]};
  };
  // The outputs are saved as a copy, since the caller may write to them.
  joint_derivative("MkldnnRnnLayerBackward0", inputs, outputs, rule, projected, weight, hidden, memory,
                   prim::copy(outputs[0]), results[2]);
  return outputs;
}

}  // namespace treadle::nn
