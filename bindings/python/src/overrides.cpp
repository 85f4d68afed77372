#include "overrides.hpp"

#include <algorithm>

#include "core_types.hpp"

namespace treadle::python {
namespace {

/// What this thread's calls are not handed to.
enum class Disabled : std::uint8_t { Nothing, Subclasses, All };

thread_local constinit Disabled disabled = Disabled::Nothing;
thread_local constinit int own_modes = 0;
/// Of all threads, under the GIL.
int all_modes = 0;

PyObject* protocol_name = nullptr;
PyObject* no_override = nullptr;

bool is_sequence(PyObject* object) { return PyTuple_Check(object) || PyList_Check(object); }

bool holds_override(PyObject* object) {
  if (!is_sequence(object)) return has_override(object);
  return std::ranges::any_of(std::span(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object)), has_override);
}

PyObject* call_without_overrides(PyObject* /*module*/, PyObject* arguments, PyObject* keywords) {
  const char* names[] = {"func", "types", "args", "kwargs", nullptr};
  PyObject* given[] = {nullptr, nullptr, nullptr, Py_None};
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO|OO", const_cast<char**>(names), given, given + 1, given + 2,
                                   given + 3))
    return nullptr;
  const Disabled outer = std::exchange(disabled, std::max(disabled, Disabled::Subclasses));
  PyObject* result = guarded([&] {
    const nb::tuple positional = given[2] ? nb::tuple(nb::handle(given[2])) : nb::tuple();
    return nb::handle(given[0])(*positional, **(given[3] == Py_None ? nb::dict() : nb::borrow<nb::dict>(given[3])));
  });
  disabled = outer;
  return result;
}

template <Disabled kWhat>
struct Disabling {
  Disabled outer = Disabled::Nothing;
};

template <Disabled kWhat>
void define_scope(nb::module_& module, const char* name) {
  using Scope = Disabling<kWhat>;
  nb::class_<Scope>(module, name)
      .def(nb::init<>())
      .def("__enter__", [](Scope& self) { self.outer = std::exchange(disabled, std::max(disabled, kWhat)); })
      .def("__exit__", [](const Scope& self, const nb::args& /*exception*/) { disabled = self.outer; });
}

const Section kSection{[](nb::module_& module) {
  protocol_name = PyUnicode_InternFromString("__torch_function__");
  static PyMethodDef definition{"_disabled_torch_function_impl",
                                reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_without_overrides)),
                                METH_VARARGS | METH_KEYWORDS,
                                "As a class's __torch_function__, it has its instances treated as plain tensors."};
  no_override = owned(PyCFunction_NewEx(&definition, nullptr, module.attr("__name__").ptr())).release().ptr();
  module.attr(definition.ml_name) = nb::handle(no_override);
  define_scope<Disabled::Subclasses>(module, "DisableTorchFunctionSubclass");
  define_scope<Disabled::All>(module, "DisableTorchFunction");
  module.def(
      "has_override", [](nb::handle object) { return disabled == Disabled::Nothing && has_override(object.ptr()); },
      nb::arg("object").none());
  module.def("are_modes_enabled", [] { return disabled != Disabled::All; });
  module.def("count_modes", [](int change) {
    own_modes += change;
    all_modes += change;
  });
}};

}  // namespace

bool has_override(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  if (type == tensor_class() || type == &PyLong_Type || type == &PyFloat_Type || object == Py_None) return false;
  const PyObject* found = _PyType_Lookup(type, protocol_name);
  return found && found != no_override;
}

bool is_overridden(std::span<PyObject* const> arguments) {
  if (all_modes > 0 && own_modes > 0 && disabled != Disabled::All) return true;
  return std::ranges::any_of(arguments, holds_override) && disabled == Disabled::Nothing;
}

nb::object call_overrides(nb::handle function, std::span<PyObject* const> arguments, PyObject* keywords) {
  const std::size_t positional_count = arguments.size() - (keywords ? PyTuple_GET_SIZE(keywords) : 0);
  nb::list positional;
  nb::dict named;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (i < positional_count) {
      positional.append(nb::handle(arguments[i]));
    } else {
      named[nb::handle(PyTuple_GET_ITEM(keywords, i - positional_count))] = nb::handle(arguments[i]);
    }
  }
  return nb::module_::import_("treadle.overrides").attr("_dispatch")(function, nb::tuple(positional), named);
}

nb::object call_overrides(const char* name, std::initializer_list<PyObject*> arguments) {
  const nb::handle type(reinterpret_cast<PyObject*>(tensor_class()));
  return call_overrides(nb::object(type.attr(name)), std::span(arguments.begin(), arguments.size()));
}

}  // namespace treadle::python
