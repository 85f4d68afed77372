#include "treadle/nn/module.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/fail.hpp"
#include "engine/op_call.hpp"
#include "tensor/access.hpp"
#include "treadle/modes.hpp"

namespace treadle::nn {
namespace {

NamedTensors without_repeats(NamedTensors tensors) {
  std::unordered_set<const void*> seen;
  std::erase_if(tensors, [&](const auto& item) { return !seen.insert(&header_of(item.second)).second; });
  return tensors;
}

/// Converts `tensor` and its gradient to a device or a dtype, behind the same handle.
template <class Target>
void convert(const Tensor& tensor, Target target) {
  const NoGrad no_grad;
  const Tensor converted = tensor.to(target);
  if (converted.is_same(tensor)) return;
  const Tensor gradient = tensor.grad();
  tensor.set_data(converted);
  if (gradient.defined()) tensor.set_grad(gradient.to(target));
}

}  // namespace

Tensor Module::forward(const Tensor& /*input*/) {
  const OpCall call("forward");
  fail(ErrorKind::NotImplemented, "this module does not override it");
}

Tensors Module::parameters() const {
  Tensors tensors;
  for (const auto& [name, tensor] : named_parameters()) tensors.push_back(tensor);
  return tensors;
}

NamedTensors Module::named_parameters() const { return without_repeats(all(&Module::parameters_)); }

NamedTensors Module::named_buffers() const { return without_repeats(all(&Module::buffers_)); }

StateDict Module::state_dict() const {
  StateDict state;
  for (const auto kind : {&Module::parameters_, &Module::buffers_}) {
    for (const auto& [name, tensor] : all(kind)) state.emplace(name, tensor.detach());
  }
  return state;
}

void Module::load_state_dict(const StateDict& state, bool strict) {
  const OpCall call("load_state_dict");
  const StateDict own = state_dict();
  for (const auto& [name, tensor] : own) {
    if (strict && !state.contains(name)) fail("the state lacks '{}'", name);
  }
  for (const auto& [name, given] : state) {
    const auto found = own.find(name);
    if (found == own.end()) {
      if (strict) fail("the module has nothing called '{}'", name);
    } else if (given.shape() != found->second.shape()) {
      fail("'{}' is {} in the state, but {} in the module", name, given.shape(), found->second.shape());
    }
  }
  const NoGrad no_grad;
  for (const auto& [name, tensor] : own) {
    if (const auto found = state.find(name); found != state.end()) tensor.copy_(found->second);
  }
}

Module& Module::to(Device device) {
  for (const auto kind : {&Module::parameters_, &Module::buffers_}) {
    for (const auto& [name, tensor] : all(kind)) convert(tensor, device);
  }
  return *this;
}

Module& Module::to(DType dtype) {
  const OpCall call("to");
  if (is_integral(dtype)) fail(ErrorKind::Type, "a module needs a floating or complex dtype, not {}", dtype);
  for (const auto kind : {&Module::parameters_, &Module::buffers_}) {
    for (const auto& [name, tensor] : all(kind)) {
      if (!is_integral(tensor.dtype())) convert(tensor, dtype);
    }
  }
  return *this;
}

Module& Module::train(bool training) {
  training_ = training;
  for (const auto& [name, child] : children_) child->train(training);
  return *this;
}

void Module::zero_grad() {
  for (const auto& [name, parameter] : parameters_) parameter.set_grad({});
  for (const auto& [name, child] : children_) child->zero_grad();
}

Tensor Module::register_parameter(std::string name, const Tensor& tensor) {
  const OpCall call("register_parameter");
  check_new_name(name);
  if (!tensor.is_leaf()) fail(ErrorKind::Value, "'{}' was computed from other parameters; detach it first", name);
  parameters_.emplace_back(std::move(name), tensor.requires_grad_());
  return tensor;
}

Tensor Module::register_buffer(std::string name, const Tensor& tensor) {
  const OpCall call("register_buffer");
  check_new_name(name);
  if (!tensor.defined()) fail(ErrorKind::Value, "'{}' is an undefined tensor", name);
  buffers_.emplace_back(std::move(name), tensor);
  return tensor;
}

Module& Module::adopt(std::string name, std::unique_ptr<Module> module) {
  const OpCall call("register_module");
  check_new_name(name);
  return *children_.emplace_back(std::move(name), std::move(module)).second;
}

void Module::check_new_name(const std::string& name) const {
  if (name.empty() || name.find('.') != std::string::npos)
    fail(ErrorKind::Value, "the name '{}' is empty or has a dot", name);
  const auto in = [&](const auto& members) {
    return std::ranges::any_of(members, [&](const auto& member) { return member.first == name; });
  };
  if (in(parameters_) || in(buffers_) || in(children_)) fail(ErrorKind::Value, "the name '{}' is taken", name);
}

void Module::collect(NamedTensors Module::* kind, const std::string& prefix, NamedTensors& found) const {
  for (const auto& [name, tensor] : this->*kind) found.emplace_back(prefix + name, tensor);
  for (const auto& [name, child] : children_) child->collect(kind, prefix + name + '.', found);
}

NamedTensors Module::all(NamedTensors Module::* kind) const {
  NamedTensors found;
  collect(kind, "", found);
  return found;
}

Module& Sequential::operator[](std::size_t index) const {
  const OpCall call("Sequential");
  if (index >= size()) fail(ErrorKind::Index, "there is no layer {} among {}", index, size());
  return *layers_[index];
}

Tensor Sequential::forward(const Tensor& input) {
  Tensor x = input;
  for (Module* layer : layers_) x = (*layer)(x);
  return x;
}

}  // namespace treadle::nn
