#include "tracing.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "core/fail.hpp"
#include "core_types.hpp"
#include "program.hpp"
#include "program/program.hpp"
#include "program/trace.hpp"
#include "program/trace_recorder.hpp"
#include "treadle/ops/view.hpp"

namespace treadle::python {
namespace {

using program::Nesting;
using program::NumberArgument;
using program::Recorder;
using program::TracedNumber;

PyTypeObject* number_type = nullptr;

const TracedNumber& number_in(nb::handle object) { return *nb::inst_ptr<TracedNumber>(object); }

nb::object wrap_number(const TracedNumber& number) {
  if (!Recorder::current().is_traced(number)) return wrap(number.value);
  return nb::module_::import_("treadle.jit._numbers").attr("Number")(number);
}

TracedNumber to_number(nb::handle object) {
  return is_traced_number(object) ? number_in(object) : TracedNumber{nb::cast<Scalar>(object)};
}

/// What stands where a number is expected, if it is not a constant: a size, or a tensor of one element.
std::optional<TracedNumber> varying_number(nb::handle object) {
  if (is_traced_number(object)) return number_in(object);
  if (const Tensor* tensor = as_tensor(object)) return Recorder::current().item(*tensor);
  return std::nullopt;
}

void add_traced_numbers(std::vector<NumberArgument>& numbers, std::size_t position, const table::Boxed& argument,
                        nb::handle source) {
  if (std::holds_alternative<Scalar>(argument)) {
    if (const auto number = varying_number(source)) numbers.push_back({position, std::nullopt, *number});
  } else if (std::holds_alternative<Dims>(argument) || std::holds_alternative<std::vector<double>>(argument)) {
    const bool is_sequence = PyTuple_Check(source.ptr()) || PyList_Check(source.ptr());
    const nb::tuple items = is_sequence ? nb::tuple(source) : nb::make_tuple(source);
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (const auto number = varying_number(items[i])) numbers.push_back({position, i, *number});
    }
  }
}

Nesting to_nesting(nb::handle object) {
  if (object.is_none()) return {Nesting::Kind::None};
  if (as_tensor(object)) return {};
  const bool is_dict = PyDict_Check(object.ptr());
  Nesting nesting{is_dict ? Nesting::Kind::Dict
                          : (PyList_Check(object.ptr()) ? Nesting::Kind::List : Nesting::Kind::Tuple)};
  for (const nb::handle item : object) {
    if (is_dict) nesting.keys.push_back(nb::cast<std::string>(item));
    nesting.items.push_back(to_nesting(is_dict ? nb::object(object[item]) : nb::borrow(item)));
  }
  return nesting;
}

/// `session` is a `treadle.jit._trace.Session`, which nests and names what goes in and out.
nb::object trace(const std::string& name, const Tensors& examples, const std::vector<std::string>& input_names,
                 nb::handle session) {
  const Untraced untraced;
  Recorder recorder({[&] { return nb::cast<std::string>(session.attr("locate")()); },
                     [&](const std::string& message) { session.attr("warn")(message); }});
  Tensors inputs = program::scratch_copies(examples);
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = recorder.add_input(input_names.at(i), inputs[i]);
  {
    const TracerScope tracing(&recorder);
    for (const nb::handle port : session.attr("run")(inputs))
      recorder.add_output(nb::cast<std::string>(port[0]), to_tensor(nb::object(port[1])));
  }
  const Device device = recorder.device();
  program::Code code = std::move(recorder).finish();
  code.name = name;
  code.input_nesting = to_nesting(session.attr("examples"));
  code.output_nesting = to_nesting(session.attr("result"));
  return wrap(jit::make_program(std::move(code), device));
}

std::string compare(nb::handle traced, nb::handle original, const Tensors& examples, double tolerance) {
  const Function function = [&](const Tensors& inputs) { return nb::cast<Tensors>(original(inputs)); };
  return program::compare(to_program(traced), function, examples, tolerance);
}

const Section kSection{[](nb::module_& module) {
  const nb::object type = nb::class_<TracedNumber>(module, "TracedNumber")
                              .def(nb::init<const TracedNumber&>())
                              .def_prop_ro("_value", [](const TracedNumber& self) { return self.value; })
                              .def("_pinned", pinned_value);
  number_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.def("is_tracing", is_tracing);
  module.def("trace", trace);
  module.def("trace_compare", compare);
  module.def("trace_through_cpp", [](bool enabled) { traces_through_cpp() = enabled; });

  // The rest is for a thread that is tracing.
  module.def("trace_compute", [](std::string_view name, std::string_view pattern, const nb::args& operands) {
    std::vector<TracedNumber> numbers;
    for (const nb::handle operand : operands) numbers.push_back(to_number(operand));
    return wrap_number(Recorder::current().compute(name, numbers, pattern));
  });
  module.def("trace_guard", [](nb::handle a, std::string_view relation, nb::handle b) {
    Recorder::current().guard(to_number(a), relation, to_number(b));
  });
  module.def("trace_is_read", [](nb::handle number) { return Recorder::current().is_read(to_number(number)); });
  module.def("trace_uses", [](const Tensor& tensor) { return Recorder::current().uses(tensor); });
  module.def("trace_scope",
             [](std::string scope) { return std::exchange(Recorder::current().scope, std::move(scope)); });
  module.def("trace_weight", [](const std::string& name, const Tensor& tensor, int role) {
    Recorder::current().add_weight(name, tensor, static_cast<program::Weight::Role>(role));
  });
}};

}  // namespace

bool is_traced_number(nb::handle object) { return PyObject_TypeCheck(object.ptr(), number_type); }

Scalar pinned_value(nb::handle number) {
  if (is_tracing()) Recorder::current().pin(number_in(number));
  return number_in(number).value;
}

std::vector<NumberArgument> traced_numbers_in(const Arguments& arguments) {
  std::vector<NumberArgument> numbers;
  for (std::size_t i = 0; i < arguments.boxed.size(); ++i)
    add_traced_numbers(numbers, i, arguments.boxed[i], (*arguments.sources)[i]);
  return numbers;
}

nb::object traced_size(const Tensor& tensor, int64_t dim) { return wrap_number(Recorder::current().size(tensor, dim)); }

nb::object traced_shape(const Tensor& tensor) {
  nb::list sizes;
  for (int64_t dim = 0, rank = traced_rank(tensor); dim < rank; ++dim) sizes.append(traced_size(tensor, dim));
  return wrap_size({}).type()(sizes);
}

nb::object traced_numel(const Tensor& tensor) { return wrap_number(Recorder::current().numel(tensor)); }

int64_t traced_rank(const Tensor& tensor) {
  Recorder::current().rank_read(tensor);
  return tensor.dim();
}

bool traced_truth(const Tensor& tensor) { return Recorder::current().truth(tensor); }

bool has_traced_items(const Tensor& tensor) {
  constexpr int64_t kMostItems = 256;
  const Untraced untraced;
  // Python tells bools by their identity, which no other object has.
  return tensor.numel() <= kMostItems && tensor.dtype() != DType::Bool && !is_complex(tensor.dtype());
}

nb::object traced_item(const Tensor& tensor) {
  return has_traced_items(tensor) ? wrap_number(Recorder::current().item(tensor)) : wrap(tensor.item());
}

nb::object traced_list(const Tensor& tensor) {
  if (traced_rank(tensor) == 0) return traced_item(tensor);
  nb::list items;
  for (const Tensor& row : unbind(tensor)) items.append(traced_list(row));
  return items;
}

bool& traces_through_cpp() {
  thread_local constinit bool enabled = false;
  return enabled;
}

}  // namespace treadle::python
