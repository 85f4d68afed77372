#include "treadle/autograd.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "autograd/anomaly.hpp"
#include "core_types.hpp"

namespace treadle::python {
namespace {

using namespace nb::literals;

void backward_from(const Tensor& x, const Tensor& gradient, std::optional<bool> retain_graph, bool create_graph,
                   nb::handle inputs) {
  if (!create_graph && inputs.is_none()) return x.backward(gradient, retain_graph.value_or(false));
  nb::module_::import_("treadle.autograd")
      .attr("backward")(x, gradient, retain_graph, create_graph, "inputs"_a = inputs);
}

Tensors with_derivative(const std::string& name, const Tensors& inputs, const Tensors& outputs, const Tensors& saved,
                        nb::handle backward) {
  return autograd::with_derivative(
      name, inputs, outputs, saved, [kept = keep_alive(backward)](const Tensors& gradients, const Tensors& unpacked) {
        Tensors results;
        for (const nb::handle item : nb::handle(kept.get())(wrap_all(gradients), wrap_all(unpacked))) {
          results.push_back(item.is_none() ? Tensor() : to_tensor(item));
        }
        return results;
      });
}

std::string python_stack() {
  return nb::cast<std::string>(nb::str("").attr("join")(nb::module_::import_("traceback").attr("format_stack")()));
}

const Section kSection{[](nb::module_& module) {
  module.attr("Tensor").attr("backward") = nb::cpp_function(
      backward_from, nb::is_method(), nb::name("backward"), "gradient"_a = nb::none(), "retain_graph"_a = nb::none(),
      "create_graph"_a = false, "inputs"_a = nb::none(), "Adds this tensor's gradients to the grad of each leaf.");
  module.def(
      "backward",
      [](const Tensors& outputs, const Tensors& gradients, const Tensors& inputs, std::optional<bool> retain_graph,
         bool create_graph) { autograd::backward(outputs, gradients, {retain_graph, create_graph}, inputs); },
      "outputs"_a, "gradients"_a, "inputs"_a, "retain_graph"_a.none(), "create_graph"_a);
  module.def(
      "grad",
      [](const Tensors& outputs, const Tensors& gradients, const Tensors& inputs, std::optional<bool> retain_graph,
         bool create_graph, bool allow_unused) {
        return wrap_all(autograd::grad(outputs, inputs, gradients, {retain_graph, create_graph, allow_unused}));
      },
      "outputs"_a, "gradients"_a, "inputs"_a, "retain_graph"_a.none(), "create_graph"_a, "allow_unused"_a);
  module.def("detect_anomalies", [](bool notes_origins, bool checks_for_nan) {
    autograd::note_origins(notes_origins ? python_stack : nullptr);
    autograd::checks_for_nan = checks_for_nan;
  });
  module.def("with_derivative", with_derivative);
  module.def("is_grad_enabled", is_grad_enabled, "Whether this thread records derivatives.");
  module.def("set_grad_enabled", set_grad_enabled);
}};

}  // namespace
}  // namespace treadle::python
