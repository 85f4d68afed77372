#include "autograd/forward_mode.hpp"

#include <unordered_set>
#include <utility>

#include "tensor/tape.hpp"
#include "treadle/autograd.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::autograd {

thread_local constinit int forward_levels = 0;
thread_local constinit bool is_transposing = false;

namespace {

Tensors recorded_gradients(const Tensors& outputs, const Tensors& inputs, const Tensors& seeds) {
  struct Transposing {
    ~Transposing() { is_transposing = outer; }
    bool outer = std::exchange(is_transposing, true);
  } const transposing;
  return grad(outputs, inputs, seeds, {.create_graph = true, .allow_unused = true});
}

}  // namespace

Tensors tangents_of(const Tensors& outputs, const Tensors& inputs, const Tensors& tangents, bool create_graph) {
  Tensors results(outputs.size()), varying, seeds;
  for (const Tensor& output : outputs) {
    if (!output.requires_grad()) continue;
    varying.push_back(output);
    seeds.push_back(zeros_like(output).requires_grad_());
  }
  if (varying.empty() || inputs.empty()) return results;

  const Tensors gradients = recorded_gradients(varying, inputs, seeds);
  Tensors reached, weights;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined() || !gradients[i].requires_grad()) continue;
    reached.push_back(gradients[i]);
    weights.push_back(tangents.at(i));
  }
  if (reached.empty()) return results;

  const Tensors found =
      grad(reached, seeds, weights, {.retain_graph = true, .create_graph = create_graph, .allow_unused = true});
  for (std::size_t i = 0, next = 0; i < outputs.size(); ++i) {
    if (outputs[i].requires_grad()) results[i] = found[next++];
  }
  return results;
}

bool has_other_leaves(const Tensors& outputs, const Tensors& leaves) {
  std::unordered_set<const tape::Node*> seen{nullptr};
  for (const Tensor& leaf : leaves) seen.insert(tape::port_of(leaf).node.get());
  std::vector<const tape::Node*> waiting;
  for (const Tensor& output : outputs) waiting.push_back(tape::port_of(output).node.get());
  while (!waiting.empty()) {
    const tape::Node* node = waiting.back();
    waiting.pop_back();
    if (!seen.insert(node).second) continue;
    if (node->is_sink && !node->is_released) return true;
    for (const tape::Edge& edge : node->edges) waiting.push_back(edge.target.node.get());
  }
  return false;
}

}  // namespace treadle::autograd
