#pragma once

#include <functional>
#include <string>

#include "treadle/modes.hpp"
#include "treadle/tensor.hpp"

namespace treadle::autograd {

struct Options {
  /// Keeps the saved tensors for another pass. By default, as `create_graph`.
  std::optional<bool> retain_graph{};
  /// Records the backward pass itself, for higher derivatives.
  bool create_graph = false;
  /// Lets `grad` return an undefined tensor for an input that the outputs do not depend on.
  bool allow_unused = false;
};

/// Adds the gradients of `outputs` to the `grad()` of `inputs`, or of every leaf if there are none. `gradients` weighs
/// the outputs; it may be empty, or hold undefined tensors, for outputs of one element.
void backward(const Tensors& outputs, const Tensors& gradients = {}, const Options& options = {},
              const Tensors& inputs = {});

/// The gradients of `outputs` with respect to `inputs`. No `grad()` changes.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& gradients = {}, const Options& options = {});

/// Sees a tensor's gradient, and returns one to use in its place, or an undefined tensor.
using Hook = std::function<Tensor(const Tensor& gradient)>;

/// Returns a function that removes the hook again.
std::function<void()> register_hook(const Tensor& tensor, Hook hook);

/// Maps the gradients of a custom op's outputs (undefined where there is none) and its saved tensors to one gradient
/// for each input.
using Backward = std::function<Tensors(const Tensors& gradients, const Tensors& saved)>;

/// Gives `outputs`, which were computed from `inputs` under `NoGrad`, a derivative of the caller's own. Returns the
/// tensors to use in their place. An input may be undefined; `saved` may hold inputs and outputs.
Tensors with_derivative(const std::string& name, const Tensors& inputs, const Tensors& outputs, const Tensors& saved,
                        Backward backward);

}  // namespace treadle::autograd
