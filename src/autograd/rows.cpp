// Differentiation as calls of a program.

#include "core/fail.hpp"
#include "door/table.hpp"
#include "treadle/autograd.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::autograd {
namespace {

Tensors gradients_of(const Tensors& outputs, const Tensors& inputs, const Tensors& gradients,
                     std::optional<bool> retain_graph, bool create_graph, bool allow_unused) {
  return grad(outputs, inputs, gradients, {retain_graph, create_graph, allow_unused});
}

/// `backward` takes a gradient for each output and then `saved`. It gives a tensor for each input: a bool one for none.
Tensors with_block_as_derivative(std::string_view name, const Tensors& inputs, const Tensors& outputs,
                                 const Tensors& saved, const Function& backward) {
  std::vector<std::pair<Shape, TensorOptions>> types;
  for (const Tensor& output : outputs)
    output.defined() ? types.emplace_back(output.shape(), options_like(output)) : types.emplace_back();
  const auto rule = [name = std::string(name), types, backward](Tensors arguments, const Tensors& unpacked) {
    if (!backward) {
      fail(ErrorKind::NotImplemented, "{} could not be traced, so the program cannot be differentiated through it",
           name);
    }
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (!arguments[i].defined() && types[i].second.dtype) arguments[i] = zeros(types[i].first, types[i].second);
    }
    arguments.insert(arguments.end(), unpacked.begin(), unpacked.end());
    Tensors gradients = backward(arguments);
    for (Tensor& gradient : gradients) {
      if (gradient.dtype() == DType::Bool) gradient = Tensor();
    }
    return gradients;
  };
  return with_derivative(std::string(name), inputs, outputs, saved, rule);
}

Tensor dropped_hook(const Tensor& input) {
  if (!input.requires_grad() || (input.is_leaf() && !is_grad_enabled())) return input;
  register_hook(input, [](const Tensor& /*gradient*/) -> Tensor {
    fail(ErrorKind::NotImplemented,
         "backward: the traced function had a hook on this gradient, which a program cannot hold; train the original, "
         "trace it without its hooks, or use an autograd.Function");
  });
  return input;
}

const table::Rows kRows{
    table::op<gradients_of>(
        "grad(outputs, inputs, gradients=None, retain_graph=None, create_graph=False, allow_unused=False)", 0,
        "The gradients of outputs with respect to inputs, from the tape of the calls before it."),
    table::op<with_block_as_derivative>(
        "custom_derivative(name, inputs, outputs, saved, backward=None)", 0,
        "The outputs, with a derivative of their own. Without one, a backward pass fails."),
    table::op<dropped_hook>("dropped_hook_(input)", 0, "The input. A backward pass that reaches it fails."),
};

}  // namespace
}  // namespace treadle::autograd
