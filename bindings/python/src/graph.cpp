#include "graph.hpp"

#include <nanobind/stl/function.h>

#include "core/fail.hpp"
#include "graph/node.hpp"

// Building static graphs. `treadle.graph` gives these TensorFlow's spelling.

namespace treadle::python {
namespace {

using namespace nb::literals;
using graph::Graph;
using graph::Optimizer;
using graph::Symbol;
using graph::Symbols;

/// Python's form of a static shape.
using Sizes = std::optional<std::vector<std::optional<int64_t>>>;

graph::StaticShape static_shape(const Sizes& sizes) {
  if (!sizes) return std::nullopt;
  Shape shape;
  for (const auto size : *sizes) shape.push_back(size.value_or(graph::kAnySize));
  return shape;
}

Sizes sizes_of(const Symbol& symbol) {
  Sizes sizes{std::in_place};
  if (symbol.is_text()) return sizes;
  if (!symbol.shape()) return std::nullopt;
  for (const int64_t size : *symbol.shape()) sizes->push_back(size < 0 ? std::nullopt : std::optional(size));
  return sizes;
}

graph::Argument argument_from(nb::handle object, int depth = 0) {
  if (object.is_none()) return {};
  if (nb::isinstance<Symbol>(object)) return nb::cast<Symbol>(object);
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (const std::optional<DType> dtype = as_dtype(object)) return *dtype;
  if (const std::optional<Scalar> number = as_scalar(object)) return *number;
  if (!nb::isinstance<nb::list>(object) || depth > 1)
    fail(ErrorKind::Type, "a node cannot take {} as an argument", nb::repr(object).c_str());
  graph::Arguments items;
  for (const nb::handle item : object) items.push_back(argument_from(item, depth + 1));
  return items;
}

graph::Arguments arguments_from(const nb::list& list) { return std::get<graph::Arguments>(argument_from(list)); }

/// A scope that Python ends.
struct OpenScope {
  std::optional<graph::Scope> scope;
};

void define_symbol(nb::module_& module) {
  nb::class_<Symbol>(module, "Symbol")
      .def_prop_ro("key", [](const Symbol& self) { return node_of(self).id << 21 | (self.index() + 1); })
      .def_prop_ro("index", &Symbol::index)
      .def_prop_ro("name", &Symbol::name)
      .def_prop_ro("type", &Symbol::type)
      .def_prop_ro("device", &Symbol::device)
      .def_prop_ro("dtype", [](const Symbol& self) { return self.is_text() ? nb::none() : wrap(self.dtype()); })
      .def_prop_ro("shape", sizes_of)
      .def_prop_ro("is_variable", &Symbol::is_variable)
      .def_prop_ro("is_trainable", [](const Symbol& self) { return node_of(self).is_trainable; })
      .def(
          "set_shape", [](const Symbol& self, const Sizes& sizes) { self.set_shape(static_shape(sizes)); },
          "sizes"_a.none())
      .def("constant_value",
           [](const Symbol& self) {
             const Tensor value = self.constant_value();
             return value.defined() ? to_numpy_value(value) : nb::none();
           })
      .def("operation", &Symbol::operation)
      .def("inputs", &Symbol::inputs)
      .def("control_inputs", &Symbol::control_inputs)
      .def("outputs", &Symbol::outputs)
      .def("initializer", graph::initializer_of);
}

void define_graph(nb::module_& module) {
  nb::class_<OpenScope>(module, "Scope")
      .def("__enter__", [](OpenScope& /*self*/) {})
      .def("__exit__", [](OpenScope& self, const nb::args& /*error*/) { self.scope.reset(); });
  nb::enum_<graph::Reuse>(module, "Reuse")
      .value("No", graph::Reuse::No)
      .value("Yes", graph::Reuse::Yes)
      .value("Auto", graph::Reuse::Auto);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("name_scope", [](const Graph& self, std::string_view name) { return OpenScope{self.name_scope(name)}; })
      .def("variable_scope", [](const Graph& self, std::string_view name,
                                graph::Reuse reuse) { return OpenScope{self.variable_scope(name, reuse)}; })
      .def(
          "device",
          [](const Graph& self, std::optional<std::string_view> name) { return OpenScope{self.device(name)}; },
          "name"_a.none())
      .def(
          "control_dependencies",
          [](const Graph& self, const std::optional<Symbols>& nodes) {
            return OpenScope{self.control_dependencies(nodes)};
          },
          "nodes"_a.none())
      .def_prop_ro("current_name_scope", &Graph::current_name_scope)
      .def_prop_ro("current_variable_scope", &Graph::current_variable_scope)
      .def_prop_rw("reuse", &Graph::reuse, &Graph::set_reuse)
      .def_prop_rw("seed", &Graph::seed, &Graph::set_seed, nb::for_setter("seed"_a.none()))
      .def_prop_ro("is_finalized", &Graph::is_finalized)
      .def("finalize", &Graph::finalize)
      .def("add_to_collection", &Graph::add_to_collection)
      .def("clear_collection", &Graph::clear_collection)
      .def("collection", &Graph::collection)
      .def("operations", &Graph::operations)
      .def("find", [](const Graph& self, std::string_view name) { return or_none(self.find(name)); })
      .def("write_to", [](const Graph& self, summary::Writer& writer) { writer.add_graph(self.outline()); });
}

void define_nodes(nb::module_& module) {
  module.def(
      "apply",
      [](const Graph& graph, std::string_view type, const nb::list& arguments, std::string name,
         std::optional<int64_t> seed) {
        return apply(graph, type, arguments_from(arguments), {std::move(name), seed});
      },
      "graph"_a, "type"_a, "arguments"_a, "name"_a, "seed"_a.none());
  module.def("constant", graph::constant);
  module.def("text_constant", [](const Graph& graph, const nb::bytes& text, std::string_view name) {
    return text_constant(graph, {text.c_str(), text.size()}, name);
  });
  module.def(
      "placeholder",
      [](const Graph& graph, DType dtype, const Sizes& sizes, std::string_view name) {
        return placeholder(graph, dtype, static_shape(sizes), name);
      },
      "graph"_a, "dtype"_a, "sizes"_a.none(), "name"_a);
  module.def(
      "placeholder_with_default",
      [](const Symbol& input, const Sizes& sizes, std::string_view name) {
        return placeholder_with_default(input, static_shape(sizes), name);
      },
      "input"_a, "sizes"_a.none(), "name"_a);
  module.def("group", graph::group);
  module.def("scalar_summary", graph::scalar_summary);
  module.def("histogram_summary", graph::histogram_summary);
  module.def("image_summary", graph::image_summary);
  module.def("text_summary", graph::text_summary);
  module.def("merge_summaries", graph::merge_summaries);
  module.def("rewrite", graph::rewrite);
  module.def("repeat", [](const Graph& graph, nb::handle count, const graph::Builder& body, const Symbols& inputs) {
    return graph::repeat(graph, argument_from(count), body, inputs);
  });
  module.def("batch_parallel", graph::batch_parallel);
}

void define_training(nb::module_& module) {
  using OptionalSymbols = std::vector<std::optional<Symbol>>;
  module.def("variable", [](const Graph& graph, const graph::Initializer& initializer, std::string name, bool trainable,
                            std::vector<std::string> collections, bool validate_shape, bool is_shared) {
    const graph::VariableOptions options{std::move(name), trainable, std::move(collections), validate_shape};
    return is_shared ? get_variable(graph, initializer, options) : variable(graph, initializer, options);
  });
  module.def("global_step", graph::global_step);
  module.def("gradients",
             [](const Symbols& ys, const Symbols& xs, const OptionalSymbols& weights, std::string_view name) {
               Symbols seeds;
               for (const auto& weight : weights) seeds.push_back(or_undefined(weight));
               OptionalSymbols found;
               for (const Symbol& gradient : gradients(ys, xs, seeds, name)) found.push_back(or_none(gradient));
               return found;
             });

  module.def("optimizer", [](std::string_view algorithm, const nb::list& settings) {
    const graph::Arguments all = arguments_from(settings);
    if (algorithm == "Momentum") return Optimizer::momentum(all.at(0), all.at(1), nb::cast<bool>(settings[2]));
    if (algorithm == "Adam") return Optimizer::adam(all.at(0), all.at(1), all.at(2), all.at(3));
    if (algorithm == "Adagrad") return Optimizer::adagrad(all.at(0), nb::cast<double>(settings[1]));
    if (algorithm == "Adadelta") return Optimizer::adadelta(all.at(0), all.at(1), all.at(2));
    if (algorithm == "RMSProp") return Optimizer::rmsprop(all.at(0), all.at(1), all.at(2), all.at(3));
    return Optimizer::gradient_descent(all.at(0));
  });
  nb::class_<Optimizer>(module, "Optimizer")
      .def_rw("name", &Optimizer::name)
      .def(
          "apply_gradients",
          [](Optimizer& self, const OptionalSymbols& gradients, const Symbols& variables,
             const std::optional<Symbol>& step_count, std::string_view name) {
            std::vector<Optimizer::Step> steps;
            for (const Symbol& variable : variables)
              steps.emplace_back(or_undefined(gradients.at(steps.size())), variable);
            return self.apply_gradients(steps, or_undefined(step_count), name);
          },
          "gradients"_a, "variables"_a, "step_count"_a.none(), "name"_a)
      .def("slot_names", &Optimizer::slot_names)
      .def("slot", [](const Optimizer& self, const Symbol& variable,
                      std::string_view name) { return or_none(self.slot(variable, name)); })
      .def("variables", &Optimizer::variables);
}

const Section kSection{[](nb::module_& parent) {
  nb::module_ module = parent.def_submodule("graph");
  define_symbol(module);
  define_graph(module);
  define_nodes(module);
  define_training(module);
  define_graph_sessions(module);
}};

}  // namespace
}  // namespace treadle::python
