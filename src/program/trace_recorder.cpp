#include "program/trace_recorder.hpp"

#include <algorithm>
#include <atomic>

#include "core/fail.hpp"
#include "tensor/access.hpp"
#include "tensor/order.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/view.hpp"

namespace treadle::program {
namespace {

using table::Boxed;
using table::Op;

std::atomic<std::uint64_t> last_serial = 0;

std::span<Tensor> tensors_in(Boxed& boxed) {
  if (auto* tensor = std::get_if<Tensor>(&boxed)) return {tensor, 1};
  if (auto* tensors = std::get_if<Tensors>(&boxed)) return *tensors;
  return {};
}

std::optional<Device> device_of_first_tensor(std::span<const Boxed> arguments) {
  for (const Boxed& argument : arguments) {
    const auto* tensors = std::get_if<Tensors>(&argument);
    const Tensor* tensor = tensors && !tensors->empty() ? tensors->data() : std::get_if<Tensor>(&argument);
    if (tensor && tensor->defined()) return tensor->device();
  }
  return std::nullopt;
}

bool is_move(const Op& op, const std::vector<Boxed>& arguments) {
  const bool names_device = op.name == "to" && op.parameters[1].type == table::Type::Device;
  return names_device || ((op.name == "cpu" || op.name == "cuda") && std::holds_alternative<Tensor>(arguments[0]));
}

List items_of(const Boxed& numbers) {
  List items;
  const auto add_all = [&](const auto& all) {
    for (const auto number : all) items.emplace_back(Boxed(Scalar(number)));
  };
  const auto* integers = std::get_if<Dims>(&numbers);
  integers ? add_all(*integers) : add_all(std::get<std::vector<double>>(numbers));
  return items;
}

bool mentions(const Argument& argument, const auto& is_wanted) {
  if (const auto* reference = std::get_if<Reference>(&argument)) return is_wanted(*reference);
  const auto* items = std::get_if<List>(&argument);
  return items && std::ranges::any_of(*items, [&](const Argument& item) { return mentions(item, is_wanted); });
}

}  // namespace

Recorder::Recorder(Reporter reporter)
    : reporter_(std::move(reporter)), serial_(++last_serial), began_with_grad_(is_grad_enabled()), open_(1) {}

Recorder::~Recorder() {
  for (const void* address : bound_) header_of(seen_.find(address)->second.tensor).is_traced = false;
}

Reference Recorder::add_value(Reference::Kind kind, std::string text) {
  values_.push_back({.text = std::move(text), .block = open_.back().serial});
  return code_.add_value(kind);
}

void Recorder::bind(Tensor& tensor, Reference reference) {
  if (!tensor.defined()) return;
  // An op that returns its argument at these sizes, as `broadcast_tensors` can, may not at others.
  if (seen_.contains(&header_of(tensor)) || header_of(tensor).is_traced) {
    const GradMode keeps_history(true);
    tensor = view(tensor, tensor.shape());
  }
  header_of(tensor).is_traced = values_[reference.id].is_computed;
  if (accelerator_.is_cpu() && open_.size() == 1) accelerator_ = tensor.device();
  seen_.emplace(&header_of(tensor), Seen{tensor, reference});
  bound_.push_back(&header_of(tensor));
}

void Recorder::forget_dead_tensors() {
  constexpr std::size_t kVisitsPerCall = 64;
  if (++calls_since_sweep_ * kVisitsPerCall < bound_.size()) return;
  calls_since_sweep_ = 0;
  std::erase_if(bound_, [&](const void* address) {
    return header_of(seen_.find(address)->second.tensor).unique() && seen_.erase(address) > 0;
  });
}

Tensor Recorder::add_input(std::string name, const Tensor& example) {
  const Reference reference = add_value(Reference::Kind::Tensor, name);
  code_.inputs.push_back({std::move(name), example.dtype(), example.shape()});
  open_.back().block.parameters.push_back(reference);
  Tensor input = example;
  bind(input, reference);
  return input;
}

std::string Recorder::free_name(const std::string& wanted) {
  std::string name = wanted;
  for (int count = 1; !weight_names_.insert(name).second; ++count) name = fmt::format("{}_{}", wanted, count);
  return name;
}

Reference Recorder::new_weight(const std::string& name, const Tensor& tensor, Weight::Role role) {
  const Reference reference = add_value(Reference::Kind::Tensor, name);
  values_.back().block = 0;
  values_.back().is_computed = false;
  // The history of a tensor from outside would be freed by the first backward pass through the program.
  code_.weights.push_back({free_name(name), role, reference, tensor.is_leaf() ? tensor : tensor.detach()});
  if (accelerator_.is_cpu()) accelerator_ = tensor.device();
  return reference;
}

void Recorder::add_weight(const std::string& name, const Tensor& tensor, Weight::Role role) {
  const Untraced untraced;
  if (const auto found = seen_.find(&header_of(tensor)); found != seen_.end()) {
    const std::int32_t id = found->second.reference.id;
    if (values_[id].is_computed) return;
    if (const auto unnamed = unnamed_.extract(id)) {
      code_.weights[unnamed.mapped()].name = free_name(name);
      code_.weights[unnamed.mapped()].role = role;
      return;
    }
  }
  seen_.emplace(&header_of(tensor), Seen{tensor, new_weight(name, tensor, role)});
}

Reference Recorder::visible(Reference reference) const {
  const Value& value = values_[reference.id];
  if (std::ranges::count(open_, value.block, &OpenBlock::serial) == 0)
    fail("jit.trace: {} was computed in the body of a loop or a shard, but is used outside; return it", value.text);
  return reference;
}

Reference Recorder::reference_of(const Tensor& tensor) {
  if (const auto found = seen_.find(&header_of(tensor)); found != seen_.end()) {
    values_[found->second.reference.id].is_used = true;
    return visible(found->second.reference);
  }
  const bool is_trained = tensor.is_leaf() && tensor.requires_grad();
  const Reference reference =
      new_weight(fmt::format("{}_{}", is_trained ? "parameter" : "constant", code_.weights.size()), tensor,
                 is_trained ? Weight::Role::Parameter : Weight::Role::Constant);
  values_[reference.id].is_used = true;
  unnamed_.emplace(reference.id, code_.weights.size() - 1);
  seen_.emplace(&header_of(tensor), Seen{tensor, reference});
  return reference;
}

bool Recorder::uses(const Tensor& tensor) const {
  const auto found = seen_.find(&header_of(tensor));
  return found != seen_.end() && values_[found->second.reference.id].is_used;
}

Argument Recorder::argument_of(const Boxed& boxed) {
  const auto refer = [&](const Tensor& tensor) { return tensor.defined() ? Argument(reference_of(tensor)) : Boxed(); };
  if (const auto* tensor = std::get_if<Tensor>(&boxed)) return refer(*tensor);
  if (const auto* tensors = std::get_if<Tensors>(&boxed)) {
    List items;
    for (const Tensor& tensor : *tensors) items.push_back(refer(tensor));
    return items;
  }
  if (const auto* options = std::get_if<TensorOptions>(&boxed))
    return Boxed(TensorOptions{options->dtype, std::nullopt, options->requires_grad, options->memory_format});
  if (std::holds_alternative<Generator>(boxed)) fail_trace("a draw with a `generator` of its own");
  return std::holds_alternative<Device>(boxed) || std::holds_alternative<Function>(boxed) ? Boxed() : boxed;
}

Call Recorder::begin_call(const Op& op, std::optional<Device> device) const {
  // A trace that is taken under no_grad is still a program that can be trained.
  return {.op = &op,
          .arguments = {},
          .results = {},
          .no_grad = began_with_grad_ && !is_grad_enabled(),
          .autocast = device ? autocast_dtype(device->type) : std::nullopt,
          .scope = scope,
          .row_major = RowMajorResults::is_active()};
}

Call Recorder::describe(const Op& op, std::span<const Boxed> arguments, std::span<const NumberArgument> numbers) {
  Call call = begin_call(op, device_of_first_tensor(arguments));
  for (const Boxed& argument : arguments) call.arguments.push_back(argument_of(argument));
  for (const auto& [position, item, number] : numbers) {
    Argument& argument = call.arguments[position];
    if (item && !std::holds_alternative<List>(argument)) argument = items_of(arguments[position]);
    (item ? std::get<List>(argument)[*item] : argument) = argument_of(number);
  }
  return call;
}

void Recorder::append(Call call, const std::vector<Boxed>& arguments, Boxed& result) {
  const std::string& name = call.op->name;
  const bool frees_rank =
      name.starts_with("squeeze") || std::ranges::any_of(call.arguments, [&](const Argument& given) {
        return mentions(given, [&](Reference reference) { return values_[reference.id].has_free_rank; });
      });
  const Tensor* target = name.ends_with('_') ? std::get_if<Tensor>(arguments.data()) : nullptr;
  for (Tensor& tensor : tensors_in(result)) {
    call.results.push_back(add_value(Reference::Kind::Tensor, name + "(...)"));
    const bool is_target = target && tensor.is_same(*target);
    // A write may change its target's shape.
    Value& value = values_[is_target ? reference_of(tensor).id : call.results.back().id];
    value.has_free_rank |= frees_rank;
    value.pinned.clear();
    if (!is_target) bind(tensor, call.results.back());
  }
  calls().push_back(std::move(call));
  guard_shared_elements();
}

/// The code names no device, so only the cast and the copy remain.
Boxed Recorder::record_move(const Op& op, const std::vector<Boxed>& arguments) {
  const auto& input = std::get<Tensor>(arguments[0]);
  Boxed result = op.call(arguments.data());
  const Tensor& moved = std::get<Tensor>(result);
  const bool is_copy = !moved.is_same(input);
  const bool casts = op.name == "to" && std::holds_alternative<DType>(arguments[2]);
  // Another input may need the copy that the format, which is the last argument, did not ask of this one.
  const bool has_format = std::holds_alternative<std::string>(arguments.back());
  if (!casts && !is_copy && !has_format) return result;
  std::vector<Boxed> rest{input};
  if (casts || has_format) {
    const bool must_copy = is_copy && (casts || moved.device() != input.device() || !has_format);
    rest.insert(rest.end(), {Boxed(moved.dtype()), Boxed(Scalar(must_copy)), has_format ? arguments.back() : Boxed()});
  }
  const Op& remainder = find_row(rest.size() > 1 ? "to" : "clone", rest);
  append(describe(remainder, rest, {}), rest, result);
  return result;
}

Boxed Recorder::record(const Op& op, std::vector<Boxed> arguments, std::span<const NumberArgument> numbers) {
  const Untraced untraced;
  forget_dead_tensors();
  if (is_move(op, arguments)) return record_move(op, arguments);
  const bool takes_tensors = device_of_first_tensor(arguments).has_value();
  const bool gives_tensors = op.result == table::Type::Tensor || op.result == table::Type::Tensors;
  const bool tests_elements = takes_tensors && op.result == table::Type::Bool && op.name != "is_contiguous";
  const bool reads_files = !takes_tensors && op.places == kPrivate;
  if (reads_files || !(gives_tensors || tests_elements || (takes_tensors && op.result == table::Type::None))) {
    for (const NumberArgument& traced : numbers) pin(traced.number);
    Boxed answer = op.call(arguments.data());
    for (Tensor& tensor : tensors_in(answer)) tensor = literal(tensor);
    return answer;
  }

  Call call = describe(op, arguments, numbers);
  if (std::ranges::any_of(arguments, [](const Boxed& given) { return std::holds_alternative<Function>(given); }))
    return record_with_body(std::move(call), std::move(arguments));
  // A copy, since the later interceptors may replace the arguments.
  std::vector<Boxed> passed = arguments;
  Boxed result = door::call(op, passed);
  if (tests_elements) {
    branch_on(add_number(op.name, std::move(call.arguments), std::get<Scalar>(result), op.name + "(...)"));
    return result;
  }
  if (!takes_tensors && op.parameters.back().type == table::Type::Options) {
    // The default dtype may be another where the program runs.
    std::get<TensorOptions>(std::get<Boxed>(call.arguments.back())).dtype = std::get<Tensor>(result).dtype();
  }
  append(std::move(call), arguments, result);
  return result;
}

Boxed Recorder::intercept(const Op& op, std::span<Boxed> arguments) {
  return record(op, {arguments.begin(), arguments.end()}, std::exchange(expected_numbers_, {}));
}

Tensor Recorder::literal(Tensor made) {
  const Untraced untraced;
  // Each run has a copy of its own to write to.
  const std::string name = fmt::format("constant_{}", code_.weights.size());
  Call copy = begin_call(find_row("clone"));
  copy.arguments.emplace_back(new_weight(name, clone(made.detach()), Weight::Role::Constant));
  copy.arguments.emplace_back(Boxed());
  Boxed result = made;
  append(std::move(copy), {}, result);
  if (made.requires_grad()) record(find_row("requires_grad_"), {made, Scalar(true)});
  return made;
}

Device Recorder::device() const {
  std::optional<Device> device;
  for (const Weight& weight : code_.weights) {
    if (weight.role != Weight::Role::Constant && device.value_or(kCpu).is_cpu()) device = weight.tensor.device();
  }
  return device.value_or(accelerator_);
}

void Recorder::add_output(std::string name, const Tensor& output) {
  const Untraced untraced;
  if (!output.defined()) fail(ErrorKind::Type, "jit.trace: the function returned an undefined tensor");
  open_.back().block.results.push_back(reference_of(output));
  code_.outputs.push_back({std::move(name), output.dtype(), output.shape()});
}

Code Recorder::finish() && {
  code_.body = std::move(open_.front().block);
  simplify(code_);
  return std::move(code_);
}

}  // namespace treadle::program
