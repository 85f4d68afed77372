// Code within code: the functions that ops take as arguments, and programs that a traced function calls.

#include <algorithm>

#include "core/fail.hpp"
#include "program/program.hpp"
#include "program/trace_recorder.hpp"
#include "tensor/access.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::program {
namespace {

using table::Boxed;

/// Gives the calls of another program the values of this one.
class Renumbering {
 public:
  explicit Renumbering(std::int32_t offset) : offset_(offset) {}

  void redirect(Reference from, Reference to) { redirected_.emplace(from.id, to); }

  Reference operator()(Reference reference) const {
    const auto found = redirected_.find(reference.id);
    return found == redirected_.end() ? Reference{reference.id + offset_, reference.kind} : found->second;
  }
  Call operator()(Call call) const {
    apply(call.arguments);
    apply(call.results);
    return call;
  }
  Argument operator()(Argument argument) const {
    if (const auto* reference = std::get_if<Reference>(&argument)) return (*this)(*reference);
    if (auto* items = std::get_if<List>(&argument)) apply(*items);
    if (const auto* nested = std::get_if<std::shared_ptr<const Block>>(&argument)) {
      Block block = **nested;
      apply(block.parameters);
      apply(block.calls);
      apply(block.results);
      return std::make_shared<const Block>(std::move(block));
    }
    return argument;
  }

 private:
  void apply(auto& items) const {
    for (auto& item : items) item = (*this)(std::move(item));
  }

  std::int32_t offset_;
  std::unordered_map<std::int32_t, Reference> redirected_;
};

}  // namespace

Tensors Recorder::record_block(const Function& function, Tensors inputs, Block& block) {
  open_.push_back({++block_count_});
  Tensors outputs;
  try {
    for (Tensor& input : inputs) {
      block.parameters.push_back(add_value(Reference::Kind::Tensor, "the body's input"));
      bind(input, block.parameters.back());
    }
    {
      const TracerScope tracing(this);
      outputs = function(inputs);
    }
    for (const Tensor& output : outputs) block.results.push_back(reference_of(output));
  } catch (...) {
    open_.pop_back();
    throw;
  }
  block.calls = std::move(calls());
  open_.pop_back();
  return outputs;
}

/// A custom derivative is not called by its op, so it is tried on zeros. One that cannot be traced is left out.
std::optional<Block> Recorder::record_backward(const Function& backward, const Tensors& outputs, const Tensors& saved) {
  Tensors inputs;
  for (const Tensor& output : outputs) inputs.push_back(output.defined() ? zeros_like(output) : output);
  for (const Tensor& tensor : saved) inputs.push_back(tensor.defined() ? clone(tensor.detach()) : tensor);
  const Generator::State random_state = default_generator().state();
  const GradMode as_the_caller_of_backward_likes(began_with_grad_);
  const Autocast as_in_a_backward_pass(accelerator_.type, std::nullopt);
  const bool was_probing = std::exchange(is_probing_, true);
  std::optional<Block> block = Block();
  try {
    record_block(backward, std::move(inputs), *block);
  } catch (const std::exception&) {
    block.reset();
  }
  is_probing_ = was_probing;
  default_generator().set_state(random_state);
  return block;
}

Boxed Recorder::record_with_body(Call call, std::vector<Boxed> arguments) {
  const auto is_function = [](const Boxed& argument) { return std::holds_alternative<Function>(argument); };
  const auto position = std::ranges::find_if(arguments, is_function) - arguments.begin();
  const Function function = std::get<Function>(arguments[position]);
  const bool is_derivative = call.op->name == "custom_derivative";
  std::optional<Block> block;
  if (!is_derivative) {
    arguments[position] = Function([&](const Tensors& inputs) {
      if (block) return function(inputs);
      // The op may try again after an exception.
      Block recorded;
      Tensors outputs = record_block(function, inputs, recorded);
      block = std::move(recorded);
      return outputs;
    });
  }
  Boxed result = call.op->call(arguments.data());
  if (is_derivative) {
    // A derivative within a derivative would be tried without end.
    if (!is_probing_)
      block = record_backward(function, std::get<Tensors>(arguments[2]), std::get<Tensors>(arguments[3]));
  } else if (!block) {
    fail_trace(fmt::format("a {} whose body never runs", call.op->name));
  }
  if (block) call.arguments[position] = std::make_shared<const Block>(*std::move(block));
  if (call.op->parameters.back().name == "devices") call.arguments.back() = Boxed();
  append(std::move(call), arguments, result);
  return result;
}

Tensors Recorder::splice(const jit::Program& program, const Tensors& inputs) {
  const Untraced untraced;
  const Code& inner = jit::code_of(program);
  Tensors outputs = program.run(inputs);

  Renumbering renumbered(code_.value_count);
  for (std::int32_t id = 0; id < inner.value_count; ++id) {
    add_value(Reference::Kind::Tensor, inner.name + "(...)");
    values_.back().has_free_rank = true;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i)
    renumbered.redirect(inner.body.parameters[i], reference_of(inputs[i]));
  for (const Weight& weight : inner.weights) {
    const auto found = seen_.find(&header_of(weight.tensor));
    if (found == seen_.end()) add_weight(weight.name, weight.tensor, weight.role);
    renumbered.redirect(weight.reference, reference_of(weight.tensor));
  }
  for (const Call& original : inner.body.calls) {
    Call call = renumbered(original);
    const Call modes = begin_call(*call.op, program.device());
    call.no_grad |= modes.no_grad;
    if (!call.autocast) call.autocast = modes.autocast;
    call.scope = scope + (scope.empty() || call.scope.empty() ? "" : "/") + call.scope;
    calls().push_back(std::move(call));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (inner.body.results[i].kind != Reference::Kind::Tensor) fail_trace("a program that returns a number");
    bind(outputs[i], renumbered(inner.body.results[i]));
  }
  return outputs;
}

}  // namespace treadle::program
