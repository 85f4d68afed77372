#include <algorithm>
#include <mutex>
#include <set>

#include "autograd/after_backward.hpp"
#include "autograd/anomaly.hpp"
#include "core/fail.hpp"
#include "tensor/access.hpp"
#include "tensor/derivative.hpp"
#include "tensor/impl.hpp"
#include "tensor/tracing.hpp"
#include "treadle/autograd.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::autograd {
namespace {

struct CustomRule final : tape::JointRule {
  Tensors apply(tape::Node& owner, const Tensors& gradients, const Needed& needed) const override {
    Tensors unpacked;
    for (const tape::Saved& item : saved) unpacked.push_back(item.unpack(owner));
    // The user's code may write to a gradient, which can be another tensor's too.
    Tensors own;
    for (const Tensor& gradient : gradients) own.push_back(gradient.defined() ? clone(gradient) : gradient);
    Tensors results = backward(own, unpacked);
    if (results.size() != needed.size())
      fail("{}: returned {} gradients for {} inputs", owner.name, results.size(), needed.size());
    return results;
  }

  std::vector<tape::Saved> saved;
  Backward backward;
};

/// Nodes hold plain pointers to their names. There are only as many as a program has kinds of custom op.
const char* intern(const std::string& name) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string>;
  const std::lock_guard guard(mutex);
  return names->insert(name).first->c_str();
}

/// `backward` in the form that the row `custom_derivative` takes.
Function as_block(Backward backward, std::ptrdiff_t output_count) {
  return [backward = std::move(backward), output_count](const Tensors& arguments) {
    const auto first_saved = arguments.begin() + output_count;
    Tensors gradients = backward({arguments.begin(), first_saved}, {first_saved, arguments.end()});
    for (Tensor& gradient : gradients) {
      if (!gradient.defined()) gradient = empty({0}, {.dtype = DType::Bool});
    }
    return gradients;
  };
}

std::function<void()> add_hook(const tape::Port& port, Hook hook) {
  auto entry = std::make_shared<tape::Hook>(tape::Hook{port.output, std::move(hook)});
  auto& hooks = port.node->observe().hooks;
  std::erase_if(hooks, [](const auto& old) { return !old->function; });
  hooks.push_back(entry);
  return [weak = std::weak_ptr(entry)] {
    if (const auto live = weak.lock()) live->function = nullptr;
  };
}

}  // namespace

std::function<void()> register_hook(const Tensor& tensor, Hook hook) {
  const tape::Port port = tape::port_of(tensor);
  if (!port.node) fail("register_hook: cannot register a hook on a tensor that does not require grad");
  // A weight keeps its hooks, since the program shares it.
  if (is_tracing() && header_of(tensor).is_traced) door::call("dropped_hook_", {tensor});
  return add_hook(port, std::move(hook));
}

std::function<void()> register_accumulation_hook(const Tensor& leaf, Hook hook) {
  if (!leaf.is_leaf() || !leaf.requires_grad())
    fail("register_post_accumulate_grad_hook: the tensor must be a leaf that requires grad");
  return add_hook({tape::port_of(leaf).node, kAccumulated}, std::move(hook));
}

Tensors with_derivative(const std::string& name, const Tensors& inputs, const Tensors& outputs, const Tensors& saved,
                        Backward backward) {
  if (is_tracing()) {
    const Function block = as_block(std::move(backward), std::ssize(outputs));
    return door::call("custom_derivative", {name, inputs, outputs, saved, block});
  }
  const auto position = [](const Tensors& tensors, const Tensor& wanted) {
    const auto found = std::ranges::find_if(tensors, [&](const Tensor& tensor) { return tensor.is_same(wanted); });
    return found == tensors.end() ? -1 : static_cast<int>(found - tensors.begin());
  };
  // New handles, since an output may be an input, or the same tensor twice.
  Tensors results;
  for (const Tensor& output : outputs) results.push_back(output.defined() ? output.detach() : output);
  const Ref<tape::Node> node = tape::joint_node(intern(name), inputs, results);
  if (!node) return results;
  note_origin(*node);
  for (const Tensor& result : results) {
    for (const Tensor& input : inputs) {
      if (result.defined() && wants_grad(input) && impl(input).storage == impl(result).storage)
        impl(result).untracked_base = input;
    }
  }

  auto rule = make_ref<CustomRule>();
  rule->is_foreign = true;
  rule->saves_tensors = !saved.empty();
  rule->backward = std::move(backward);
  for (const Tensor& tensor : saved) {
    const int output = position(inputs, tensor) < 0 ? position(outputs, tensor) : -1;
    rule->saved.push_back(output >= 0 ? tape::Saved(tensor, Output{output}) : tape::Saved(tensor));
  }
  node->joint_rule = std::move(rule);
  return results;
}

}  // namespace treadle::autograd
