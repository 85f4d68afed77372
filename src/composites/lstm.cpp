#include "composites/composite.hpp"
#include "ops/product.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matmul.hpp"

namespace treadle::composite {
namespace {

Types types(const Call& call) {
  const Tensor& state = call.operands[2];
  const DType dtype = result_type(call.operands[0], state);
  const int64_t steps = call.operands[0].size(0);
  const int64_t batch = state.size(1);
  const int64_t size = state.size(2);
  Types all{{{steps, batch, size}, dtype}, {{batch, size}, dtype}};
  if (std::ranges::any_of(call.operands, [](const Tensor& x) { return wants_grad(x); }))
    all.push_back({{steps, batch, ir::kLstmTraceRows, size}, dtype});
  return all;
}

Tensors step_by_step(const Call& call) {
  Tensors steps = unbind(call.operands[0]);
  Tensors state = unbind(call.operands[2]);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Tensor& slot = steps[call.attributes[0] ? steps.size() - 1 - i : i];
    state = lstm_step(slot + linear(state[0], call.operands[1]), state[1]);
    slot = state[0];
  }
  return {stack(steps), state[1]};
}

/// The sum over the steps of each one's gates' gradient times the hidden state that it started from.
Tensor weight_gradient(const Tensor& of_gates, const Tensor& state, const Tensor& outputs, bool reverse) {
  const Tensor first = narrow(state, 0, 0, 1);
  const Tensor others = narrow(outputs, 0, reverse ? 1 : 0, outputs.size(0) - 1);
  const Tensor before = reverse ? cat({others, first}) : cat({first, others});
  return matrix_product(t(flatten(of_gates, 0, 1)), flatten(before, 0, 1));
}

Tensors gradients(const Call& call, const Tensors& results, const Tensors& of_outputs, const Needed& needed) {
  const Tensor seeds = cat({of_outputs[0], unsqueeze(of_outputs[1], 0)});
  const prim::ResultType half_of_state{results[1].shape(), seeds.dtype()};
  const Tensors operands{seeds, prim::dense(call.operands[1]), prim::dense(results[2])};
  const prim::Composite whole(Prim::LstmGrad, operands, call.attributes);
  if (!whole.is_supported()) return {};
  const Tensors found = whole.record({{call.operands[0].shape(), seeds.dtype()}, half_of_state, half_of_state});
  return {found[0],
          needed[1] ? weight_gradient(found[0], call.operands[2], results[0], call.attributes[0] != 0) : Tensor(),
          needed[2] ? stack({found[1], found[2]}) : Tensor()};
}

}  // namespace

Tensors lstm_step(const Tensor& all_gates, const Tensor& memory) {
  const Tensors gates = chunk(all_gates, 4, -1);
  const Tensor updated = sigmoid(gates[1]) * memory + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(updated), updated};
}

const Definition kLstm{Prim::Lstm, "MkldnnRnnLayerBackward0", 2, types, step_by_step, gradients};

}  // namespace treadle::composite
