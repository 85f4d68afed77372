#include "composites/composite.hpp"

#include "tensor/batching.hpp"
#include "treadle/autograd.hpp"

namespace treadle::composite {
namespace {

Tensors gradients_of_decomposition(const Definition& definition, Call call, const Tensors& of_outputs,
                                   const Needed& needed) {
  const bool is_differentiated = is_grad_enabled();
  const GradMode recording(true);
  Tensors wanted;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (!needed[i]) continue;
    // The copies keep each gradient partial, where one operand depends on another.
    wanted.push_back(call.operands[i] = clone(call.operands[i]));
  }
  Tensors outputs = definition.decomposition(call);
  outputs.resize(definition.output_count);
  const Tensors found =
      autograd::grad(outputs, wanted, of_outputs, {.create_graph = is_differentiated, .allow_unused = true});
  Tensors gradients(needed.size());
  for (std::size_t i = 0, next = 0; i < needed.size(); ++i) {
    if (needed[i]) gradients[i] = found[next++];
  }
  return gradients;
}

struct WholeRule final : tape::JointRule {
  WholeRule(const Definition& definition, const Call& call, const Tensors& results)
      : definition(definition),
        attributes(call.attributes),
        types(definition.types(call)),
        operands(call.operands.begin(), call.operands.end()) {
    saves_tensors = true;
    // Copies, since the caller may write to the results.
    for (const Tensor& result : results) saved_results.emplace_back(prim::copy(result));
  }

  Tensors apply(tape::Node& owner, const Tensors& gradients, const Needed& needed) const override {
    const auto unpacked = [&](const std::vector<tape::Saved>& saved) {
      Tensors tensors;
      for (const tape::Saved& item : saved) tensors.push_back(item.unpack(owner));
      return tensors;
    };
    const Call call{unpacked(operands), attributes};
    Tensors of_outputs = gradients;
    for (std::size_t i = 0; i < of_outputs.size(); ++i) {
      if (!of_outputs[i].defined())
        of_outputs[i] = prim::fill(types[i].shape, 0, types[i].dtype, call.operands[0].device());
    }
    if (definition.gradients && !is_grad_enabled() && std::ranges::none_of(of_outputs, is_batched)) {
      Tensors found = definition.gradients(call, unpacked(saved_results), of_outputs, needed);
      if (!found.empty()) return found;
    }
    return gradients_of_decomposition(definition, call, of_outputs, needed);
  }

  const Definition& definition;
  ir::Attributes attributes;
  Types types;
  std::vector<tape::Saved> operands;
  std::vector<tape::Saved> saved_results;
};

template <class Compute>
Tensors derived(const Definition& definition, const Call& call, const Compute& compute) {
  Tensors results;
  {
    const NoGrad no_grad;
    results = compute();
  }
  if (is_grad_enabled()) definition.derive(call, results);
  return results;
}

}  // namespace

Tensors decompose(const Definition& definition, const Call& call) {
  if (!definition.derive) return definition.decomposition(call);
  return derived(definition, call, [&] { return definition.decomposition(call); });
}

Tensors apply(const Definition& definition, const Call& call) {
  const prim::Composite whole(definition.prim, call.operands, call.attributes);
  if (!whole.is_supported()) return decompose(definition, call);
  if (definition.derive) return derived(definition, call, [&] { return whole.record(definition.types(call)); });
  Tensors results = whole.record(definition.types(call));
  const Tensors outputs(results.begin(), results.begin() + static_cast<std::ptrdiff_t>(definition.output_count));
  if (const Ref<tape::Node> node = tape::joint_node(definition.derivative, call.operands, outputs))
    node->joint_rule = make_ref<WholeRule>(definition, call, results);
  return results;
}

}  // namespace treadle::composite
