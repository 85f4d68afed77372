// Runs a program on an example, which tells the dtype and the rank of each value, and gives each call to its rule.

#include <algorithm>
#include <set>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "core/warning.hpp"
#include "onnx/model.hpp"
#include "onnx/rule.hpp"
#include "onnx/variables.hpp"
#include "program/free_sizes.hpp"
#include "program/program.hpp"
#include "tensor/impl.hpp"
#include "tensor/tracing.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle::onnx {
namespace {

using program::Code;
using program::FreeSizes;
using program::Reference;
using table::Boxed;
using Axes = std::map<int64_t, std::string>;

/// A constant result that is larger than this, and than its operands, is left to the runtime.
constexpr int64_t kMostFolded = 1 << 16;

bool is_any_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

/// It ends as an op that writes does, but changes at most how its first argument sees the elements.
bool changes_only_the_view(const table::Op& op) {
  return is_any_of(op.name,
                   {"squeeze_", "unsqueeze_", "transpose_", "t_", "detach_", "requires_grad_", "dropped_hook_"});
}

DType dtype_of_number(const Scalar& number) {
  if (number.kind() == NumberKind::Bool) return DType::Bool;
  return number.is_integral() ? DType::Int64 : DType::Float64;
}

bool all_values(const Call& call, const auto& holds) {
  return std::ranges::all_of(call.arguments, [&](const Argument& argument) {
    return std::ranges::all_of(argument.values, [&](const Value& value) { return !value || holds(value); });
  });
}

bool is_constant(const Call& call) {
  return all_values(call, [](const Value& value) { return value.constant() != nullptr; });
}

/// Whether the sizes of its results are the same in every run.
bool has_fixed_sizes(const Call& call) {
  const std::string& name = call.op.name;
  const bool counts_elements = is_any_of(name, {"nonzero", "argwhere", "masked_select", "one_hot"}) ||
                               (name == "where" && call.arguments.size() == 1);
  for (const Argument& argument : call.arguments) {
    const bool is_tensor =
        std::holds_alternative<Tensor>(argument.example) || std::holds_alternative<Tensors>(argument.example);
    for (const Value& value : argument.values) {
      if (!value || value.constant()) continue;
      const bool is_mask = name == "getitem" && &argument != call.arguments.data() && itemsize(value.dtype) == 1;
      if (!is_tensor || is_mask || value.varying != 0) return false;
    }
  }
  return !counts_elements;
}

class Translator {
 public:
  /// With `is_made_up` inputs, a guard on their elements need not hold.
  Translator(const Code& code, Graph& graph, bool is_made_up)
      : graph_(graph), is_made_up_(is_made_up), examples_(code.value_count), ids_(code.value_count) {
    for (const program::Weight& weight : code.weights) {
      // A copy, since running the example may write to it.
      const Tensor example = clone(weight.tensor.detach());
      examples_[weight.reference.id] = example;
      ids_[weight.reference.id] =
          variables_.add(graph.constant(weight.tensor.detach(), weight.name), example, weight.name);
    }
  }

  void define(Reference reference, const Value& value, const Tensor& example) {
    examples_[reference.id] = example;
    ids_[reference.id] = variables_.add(value, example);
  }

  Value read(Reference reference) { return variables_.read(ids_[reference.id]); }

  void translate(const program::Block& block) {
    for (const program::Call& call : block.calls) {
      graph_.scope = call.scope;
      try {
        translate(call);
      } catch (const Error& error) {
        if (!unmapped_.empty()) break;
        const bool is_placed = call.scope.empty() || std::string_view(error.what()).ends_with(call.scope + ')');
        throw Error(error.kind(), is_placed ? error.what() : fmt::format("{} (in {})", error.what(), call.scope));
      }
    }
    std::string names;
    for (const std::string& name : unmapped_) names += (names.empty() ? "" : ", ") + name;
    if (!names.empty()) fail(ErrorKind::NotImplemented, "there is no mapping to ONNX for {}", names);
  }

 private:
  Values constants_in(const Boxed& constant) {
    if (const auto* number = std::get_if<Scalar>(&constant)) return {constant_of(*number)};
    Values values;
    const auto add_all = [&](const auto* numbers) {
      for (std::size_t i = 0; numbers && i < numbers->size(); ++i) values.push_back(constant_of(Scalar((*numbers)[i])));
    };
    add_all(std::get_if<Dims>(&constant));
    add_all(std::get_if<std::vector<double>>(&constant));
    return values;
  }

  Value constant_of(const Boxed& example) {
    const auto* number = std::get_if<Scalar>(&example);
    if (number && number->kind() == NumberKind::Complex) code_of(DType::Complex128);
    return number ? graph_.constant(*number, dtype_of_number(*number))
                  : graph_.constant(clone(std::get<Tensor>(example)));
  }

  Argument argument_of(const program::Argument& given, table::Type type) {
    if (const auto* constant = std::get_if<Boxed>(&given)) return {*constant, constants_in(*constant)};
    if (const auto* reference = std::get_if<Reference>(&given)) return {examples_[reference->id], {read(*reference)}};
    const auto* items = std::get_if<program::List>(&given);
    if (!items) return {};
    Values values;
    Dims integers;
    std::vector<double> reals;
    for (const program::Argument& item : *items) {
      const Argument one = argument_of(item, type);
      values.push_back(one.value());
      if (const auto* number = std::get_if<Scalar>(&one.example)) {
        integers.push_back(number->integer());
        reals.push_back(number->real());
      }
    }
    if (type == table::Type::Tensors) return {Tensors(), values};
    return {type == table::Type::Ints ? Boxed(integers) : Boxed(reals), values};
  }

  void translate(const program::Call& stored) {
    const table::Op& op = *stored.op;
    if (stored.autocast) fail(ErrorKind::NotImplemented, "{} was traced under autocast, which ONNX lacks", op.name);
    Call call{graph_, op, {}};
    for (const table::Parameter* parameter : table::passed_parameters(op))
      call.arguments.push_back(argument_of(stored.arguments[call.arguments.size()], parameter->type));
    const Rule rule = find_rule(op);
    const bool has_block = std::ranges::any_of(stored.arguments, [](const program::Argument& argument) {
      return std::holds_alternative<std::shared_ptr<const program::Block>>(argument);
    });
    if (!rule && (has_block || !is_constant(call))) unmapped_.insert(program::qualified_name(op));

    const Generator::State before = default_generator().state();
    if (!(is_made_up_ && op.name.starts_with("guard"))) program::run(stored, examples_);
    const bool is_random = default_generator().state().counter != before.counter;
    if (!rule && is_random) unmapped_.insert(program::qualified_name(op));

    call.result_count = stored.results.size();
    if (call.result_count > 0) call.dtype = dtype_at(stored.results[0]);
    const bool is_folded = !is_random && is_constant(call) && (!rule || is_worth_folding(call, stored));
    Values results = is_folded || !rule ? stand_ins(stored, is_folded) : rule(call);
    if (!is_folded && rule) call.check_all_read();
    if (results.size() < stored.results.size()) call.refuse("with these results");
    for (std::size_t i = 0; i < stored.results.size(); ++i) {
      results[i] = cast(results[i], dtype_at(stored.results[i]));
      const auto* example = std::get_if<Tensor>(&examples_[stored.results[i].id]);
      results[i].shape = example ? example->shape() : Shape();
      results[i].varying = results[i].shape.empty() || has_fixed_sizes(call) ? 0 : Value::kAllVary;
      bind(stored, call, rule, i, results[i]);
    }
  }

  DType dtype_at(Reference reference) const {
    const auto* number = std::get_if<Scalar>(&examples_[reference.id]);
    return number ? dtype_of_number(*number) : std::get<Tensor>(examples_[reference.id]).dtype();
  }

  bool is_worth_folding(const Call& call, const program::Call& stored) const {
    int64_t most = kMostFolded;
    all_values(call, [&](const Value& value) { return (most += numel(value.shape)) > 0; });
    return std::ranges::none_of(stored.results, [&](Reference result) {
      const auto* example = std::get_if<Tensor>(&examples_[result.id]);
      return example && example->numel() > most;
    });
  }

  /// The results in the example; or, to go on and find the other ops that have no rule, values that nothing computes.
  Values stand_ins(const program::Call& stored, bool is_folded) {
    Values values;
    for (const Reference result : stored.results) {
      values.push_back(is_folded ? constant_of(examples_[result.id])
                                 : graph_.add_node("RandomUnmapped", {}, {}, {dtype_at(result)})[0]);
    }
    return values;
  }

  void bind(const program::Call& stored, const Call& call, Rule rule, std::size_t index, const Value& value) {
    Variables::Id& id = ids_[stored.results[index].id];
    const auto* example = std::get_if<Tensor>(&examples_[stored.results[index].id]);
    const auto* first = stored.arguments.empty() ? nullptr : std::get_if<Reference>(stored.arguments.data());
    const auto* base = first ? std::get_if<Tensor>(&examples_[first->id]) : nullptr;
    if (!example || !base || impl(*example).storage != impl(*base).storage) {
      id = variables_.add(value, example ? *example : Tensor());
    } else if (stored.in_place || (call.op.name.ends_with('_') && !changes_only_the_view(call.op))) {
      variables_.write(id = ids_[first->id], value);
    } else {
      const auto view = [call, rule, index, example = example->detach()](const Value& elements) {
        Call again = call;
        again.arguments[0].values = {elements};
        again.dtype = elements.dtype;
        if (is_constant(again)) return again.graph.constant(clone(example));
        if (!rule) again.refuse("as a view of a tensor that changes");
        return rule(again)[index];
      };
      id = variables_.add_view(value, *example, ids_[first->id], view);
      if (changes_only_the_view(call.op)) ids_[first->id] = id;
    }
  }

  Graph& graph_;
  const bool is_made_up_;
  Variables variables_;
  /// Both by the id of a reference.
  program::Values examples_;
  std::vector<Variables::Id> ids_;
  std::set<std::string> unmapped_;
};

std::vector<std::string> names_of(const std::vector<program::Port>& ports, std::vector<std::string> given,
                                  const char* kind) {
  if (given.size() > ports.size())
    fail(ErrorKind::Value, "got {} names for {}s, but the program has {}", given.size(), kind, ports.size());
  while (given.size() < ports.size()) given.push_back(ports[given.size()].name);
  return given;
}

Axes axes_of(const Options& options, const std::string& name, int64_t rank) {
  Axes axes;
  if (const auto found = options.dynamic_axes.find(name); found != options.dynamic_axes.end()) {
    for (const auto& [dim, label] : found->second) {
      if (dim < -rank || dim >= rank) fail(ErrorKind::Value, "'{}' has {} dimensions, and no axis {}", name, rank, dim);
      axes[wrap_dim(dim, rank)] = label.empty() ? fmt::format("{}_{}", name, wrap_dim(dim, rank)) : label;
    }
  }
  return axes;
}

Tensors examples_for(const jit::Program& program, const Options& options) {
  Tensors examples;
  for (const Tensor& given : options.examples) examples.push_back(clone(given.detach().to(program.device())));
  for (const program::Port& port : jit::code_of(program).inputs) {
    if (!options.examples.empty()) break;
    if (!port.is_known || std::ranges::count(port.shape, -1) > 0)
      fail(ErrorKind::Value, "the program does not say what shape '{}' has, so give an example of each input",
           port.name);
    examples.push_back(zeros(port.shape, {.dtype = port.dtype, .device = program.device()}));
  }
  jit::check_inputs(jit::code_of(program), examples, program.device());
  return examples;
}

/// A name for each of the free sizes that is to vary; an empty one unless all its axes have the same.
Axes labels_of(const FreeSizes& free, const Graph& graph) {
  std::map<int64_t, std::vector<Size>> axes;
  for (std::size_t i = 0; i < free.inputs.size(); ++i) {
    for (std::size_t dim = 0; dim < free.inputs[i].size(); ++dim)
      axes[free.inputs[i][dim]].push_back(graph.inputs[i].sizes[dim]);
  }
  Axes labels;
  for (const auto& [which, sizes] : axes) {
    const bool are_alike = std::ranges::count(sizes, sizes[0]) == std::ssize(sizes);
    const auto* name = std::get_if<std::string>(sizes.data());
    if (which != FreeSizes::kFixed && (name || !are_alike)) labels[which] = are_alike ? *name : "";
  }
  return labels;
}
std::vector<Size> output_sizes(const Value& output, const Axes& axes, const Shape* free, const Axes& labels) {
  std::vector<Size> sizes;
  for (int64_t dim = 0; dim < output.rank(); ++dim) {
    const int64_t which = free ? (*free)[dim] : FreeSizes::kDerived;
    const bool is_fixed = output.varying == 0 || (which != FreeSizes::kDerived && !labels.contains(which));
    const std::string label = labels.contains(which) ? labels.at(which) : "";
    sizes.push_back(axes.contains(dim) ? axes.at(dim) : (is_fixed ? Size(output.shape[dim]) : label));
  }
  return sizes;
}

}  // namespace

void translate(const jit::Program& program, const Options& options, Graph& graph) {
  const Untraced untraced;
  const NoGrad no_grad;
  const Autocast as_it_was_traced(program.device().type, std::nullopt);
  const jit::DefaultDevice placement(program.device());
  const Code& code = jit::code_of(program);
  const Tensors examples = examples_for(program, options);
  const auto input_names = names_of(code.inputs, options.input_names, "input");
  const auto output_names = names_of(code.outputs, options.output_names, "output");
  for (const auto& [name, axes] : options.dynamic_axes) {
    if (std::ranges::count(input_names, name) + std::ranges::count(output_names, name) == 0)
      fail(ErrorKind::Value, "'{}' has dynamic axes, but is no input or output", name);
  }

  graph.name = code.name;
  std::optional<FreeSizes> free = options.dynamic_axes.empty() ? std::nullopt : find_free_sizes(code, examples);
  Translator translator(code, graph, options.examples.empty());
  for (std::size_t i = 0; i < examples.size(); ++i) {
    const Shape& shape = examples[i].shape();
    std::vector<Size> sizes(shape.begin(), shape.end());
    std::uint64_t varying = 0;
    for (const auto& [dim, label] : axes_of(options, input_names[i], examples[i].dim())) {
      sizes[dim] = label;
      varying |= std::uint64_t{1} << dim;
      if (free && free->inputs[i][dim] == FreeSizes::kFixed) {
        warn(
            fmt::format("onnx.export: axis {} of '{}' is dynamic, but the program refused each size that was tried "
                        "other than {}",
                        dim, input_names[i], shape[dim]));
        free.reset();
      }
    }
    Value input = graph.add_input(input_names[i], examples[i].dtype(), std::move(sizes));
    input.shape = shape;
    input.varying = varying;
    translator.define(code.body.parameters[i], input, examples[i]);
  }

  const program::KeptRandomState random_state;
  translator.translate(code.body);
  const Axes labels = free ? labels_of(*free, graph) : Axes();
  Values outputs;
  for (const Reference result : code.body.results) outputs.push_back(translator.read(result));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Axes axes = axes_of(options, output_names[i], outputs[i].rank());
    graph.add_output(output_names[i], outputs[i],
                     output_sizes(outputs[i], axes, free ? &free->outputs[i] : nullptr, labels));
  }
}

}  // namespace treadle::onnx
