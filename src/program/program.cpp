#include "program/program.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "checkpoint/sharing.hpp"
#include "core/fail.hpp"
#include "engine/engine.hpp"
#include "program/trace.hpp"
#include "tensor/impl.hpp"
#include "tensor/tracing.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::jit {
namespace {

using program::Code;
using program::Nesting;
using program::Port;
using program::Weight;

Nesting flat_tuple(std::size_t count) { return {Nesting::Kind::Tuple, std::vector<Nesting>(count)}; }

void check_ports(const char* kind, const std::vector<Port>& ports, const Nesting& nesting, std::size_t value_count) {
  if (ports.size() != value_count || ports.size() != count_leaves(nesting)) {
    fail("the program lists {} {}, but its code has {} and their nesting {}", ports.size(), kind, value_count,
         count_leaves(nesting));
  }
}

/// " (ids, mask)"
std::string listed_inputs(const Code& code) {
  std::string names;
  for (const Port& port : code.inputs) names += (names.empty() ? " (" : ", ") + port.name;
  return names.empty() ? "" : names + ")";
}

/// The likely cause of an error in the code.
std::string describe_changed_shapes(const Code& code, const Tensors& inputs) {
  const auto fits = [](int64_t given, int64_t traced) { return traced < 0 || given == traced; };
  std::string text;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = code.inputs[i];
    if (!port.is_known || std::ranges::equal(inputs[i].shape(), port.shape, fits)) continue;
    text += fmt::format("; the input '{}' has the shape {}, and was traced with {}", port.name, inputs[i].shape(),
                        port.shape);
  }
  return text;
}

nn::NamedTensors named_weights(const Code& code, Weight::Role role) {
  nn::NamedTensors named;
  std::unordered_set<const void*> seen;
  for (const Weight& weight : code.weights) {
    if (weight.role == role && seen.insert(&header_of(weight.tensor)).second)
      named.emplace_back(weight.name, weight.tensor);
  }
  return named;
}

}  // namespace

DefaultDevice::DefaultDevice(Device device) : outer_(default_device()) { set_default_device(device); }

DefaultDevice::~DefaultDevice() {
  try {
    set_default_device(outer_);
  } catch (const Error&) {  // a remote device has gone
    set_default_device(kCpu);
  }
}

void check_inputs(const Code& code, const Tensors& inputs, Device device) {
  if (inputs.size() != code.inputs.size()) {
    fail(ErrorKind::Type, "{} takes {} input{}{}, but got {}", code.name, code.inputs.size(),
         code.inputs.size() == 1 ? "" : "s", listed_inputs(code), inputs.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    const Port& port = code.inputs[i];
    if (!input.defined()) fail(ErrorKind::Type, "{}: the input '{}' must be a tensor, not None", code.name, port.name);
    if (!port.is_known) continue;
    // Under autocast, the layers before a program choose the precision of what they hand it.
    if (input.dtype() != port.dtype && !(is_floating(port.dtype) && input.dtype() == autocast_dtype(device.type)))
      fail("{}: the input '{}' must be {}, but is {}", code.name, port.name, port.dtype, input.dtype());
    if (input.dim() != std::ssize(port.shape)) {
      fail("{}: the input '{}' must have {} dimension{}, as {} has, but its shape is {}", code.name, port.name,
           port.shape.size(), port.shape.size() == 1 ? "" : "s", port.shape, input.shape());
    }
  }
}

std::vector<std::size_t> places_of_inputs(const Code& code, const std::vector<std::string>& names) {
  std::vector<std::size_t> places;
  for (const std::string& name : names) {
    const auto port = std::ranges::find(code.inputs, name, &Port::name);
    if (port == code.inputs.end())
      fail(ErrorKind::Type, "{}{} has no input '{}'", code.name, listed_inputs(code), name);
    if (std::ranges::count(names, name) > 1)
      fail(ErrorKind::Type, "{}: the input '{}' is given twice", code.name, name);
    places.push_back(port - code.inputs.begin());
  }
  for (std::size_t i = 0; i < code.inputs.size(); ++i) {
    if (std::ranges::count(places, i) == 0)
      fail(ErrorKind::Type, "{}: the input '{}' is missing", code.name, code.inputs[i].name);
  }
  return places;
}

Tensors weights_of(const Code& code) {
  Tensors tensors;
  for (const Weight& weight : code.weights) tensors.push_back(weight.tensor);
  return tensors;
}

Tensors moved_together(const Tensors& tensors, Device device) {
  const NoGrad no_grad;
  Tensors moved = tensors;
  if (std::ranges::all_of(tensors, [&](const Tensor& tensor) { return tensor.device() == device; })) return moved;
  std::unordered_map<const void*, Tensor> copies;
  for (const auto& [elements, members] : checkpoint::find_clusters(tensors)) {
    if (elements.device() == device) continue;
    const Tensor there = elements.to(device);
    for (const auto& [index, view] : members) {
      Tensor& copy = copies[&header_of(tensors[index])];
      if (!copy.defined()) copy = view ? checkpoint::checked_view(there, *view) : there.detach();
      moved[index] = copy.requires_grad_(tensors[index].requires_grad());
    }
  }
  return moved;
}

Program make_program(Code code, Device device) {
  device = engine::resolve(device);
  if (code.input_nesting.kind == Nesting::Kind::Leaf) code.input_nesting = flat_tuple(code.inputs.size());
  if (code.output_nesting.kind == Nesting::Kind::Leaf && code.outputs.size() != 1)
    code.output_nesting = flat_tuple(code.outputs.size());
  check_ports("inputs", code.inputs, code.input_nesting, code.body.parameters.size());
  check_ports("outputs", code.outputs, code.output_nesting, code.body.results.size());

  const Tensors weights = moved_together(weights_of(code), device);
  for (std::size_t i = 0; i < weights.size(); ++i) code.weights[i].tensor = weights[i];
  const bool is_elsewhere = device.type == DeviceType::Remote || device.type == DeviceType::Meta;
  const auto origin = is_elsewhere ? std::nullopt : std::optional(device.type);
  bool differentiates = false;
  program::for_each_call(code.body, [&](const program::Call& call) {
    differentiates |= call.op->name == "grad" || call.op->name == "graph_gradients";
  });
  return program_with({program::Replay(std::move(code)), device, origin, differentiates});
}

Tensors Program::run(const Tensors& inputs) const {
  const Code& code = code_of(*this);
  const Device here = device();
  check_inputs(code, inputs, here);
  if (is_tracing()) return program::run_in_trace(*this, inputs);

  const CompoundCall call;
  program::Values values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) values.emplace_back(input.to(here));
  program::Values results;
  try {
    const DefaultDevice placement(here);
    const GradMode mode(is_grad_enabled() || state_->differentiates);
    results = state_->replay(values);
  } catch (const Error& error) {
    throw Error(error.kind(), error.what() + describe_changed_shapes(code, inputs));
  }

  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // The code wrote in place to the copy that was brought here.
    const Tensor& brought = std::get<Tensor>(values[i]);
    if (brought.device() != inputs[i].device() && impl(brought).storage->version() > 0) inputs[i].copy_(brought);
  }
  const Device home = inputs.empty() ? here : inputs.front().device();
  Tensors outputs;
  outputs.reserve(results.size());
  for (const table::Boxed& result : results) {
    const auto* number = std::get_if<Scalar>(&result);
    const Tensor output = number ? full({}, *number, {.device = home}) : std::get<Tensor>(result).to(home);
    outputs.push_back(state_->differentiates && !is_grad_enabled() ? output.detach() : output);
  }
  return outputs;
}

nn::NamedTensors Program::run_named(const nn::NamedTensors& inputs) const {
  const Code& code = code_of(*this);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : inputs) names.push_back(name);
  const std::vector<std::size_t> places = places_of_inputs(code, names);
  Tensors ordered(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) ordered[places[i]] = inputs[i].second;
  nn::NamedTensors outputs;
  for (Tensor& output : run(ordered)) outputs.emplace_back(code.outputs[outputs.size()].name, std::move(output));
  return outputs;
}

Tensor Program::forward(const Tensor& input) const {
  const Code& code = code_of(*this);
  if (code.outputs.size() != 1)
    fail(ErrorKind::Type, "{} has {} outputs; call run() to get them", code.name, code.outputs.size());
  return run({input}).front();
}

Device Program::device() const {
  // A trace shares its weights with the model, which may move them.
  const std::vector<Weight>& weights = code_of(*this).weights;
  return weights.empty() ? state_->device : weights.front().tensor.device();
}

Program& Program::to(Device device) {
  device = engine::resolve(device);
  const Tensors weights = weights_of(code_of(*this));
  const Tensors moved = moved_together(weights, device);
  const NoGrad no_grad;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i].device() == device) continue;
    const Tensor gradient = weights[i].grad();
    weights[i].set_data(moved[i]);
    if (gradient.defined()) weights[i].set_grad(gradient.to(device));
  }
  state_->device = device;
  return *this;
}

Tensors Program::parameters() const {
  Tensors tensors;
  for (auto& named : named_parameters()) tensors.push_back(std::move(named.second));
  return tensors;
}

nn::NamedTensors Program::named_parameters() const { return named_weights(code_of(*this), Weight::Role::Parameter); }

nn::NamedTensors Program::named_buffers() const { return named_weights(code_of(*this), Weight::Role::Buffer); }

}  // namespace treadle::jit
