#include "treadle/control.hpp"

#include "core_types.hpp"
#include "engine/op_call.hpp"

// Calls of modules, and `repeat` and `batch_parallel` on lists of tensors; treadle/_control.py has their public forms.

namespace treadle::python {
namespace {

Tensors tensors_in(nb::handle sequence) {
  Tensors tensors;
  for (const nb::handle item : sequence) tensors.push_back(to_tensor(item));
  return tensors;
}

/// It is called on this thread, and not after the call that it is made for.
Function function_of(nb::handle callable) {
  return [callable](const Tensors& inputs) { return tensors_in(callable(*wrap_all(inputs))); };
}

/// `call_as_one(function, args, kwargs)`. Every call of a module comes here, so it is written against the C API.
PyObject* call_as_one(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] {
    if (count != 3 || !PyTuple_Check(arguments[1]) || !PyDict_Check(arguments[2]))
      throw nb::type_error("call_as_one takes a function, a tuple and a dict");
    nb::object result;
    {
      const CompoundCall call;
      result = owned(PyObject_Call(arguments[0], arguments[1], arguments[2]));
    }
    return result;
  });
}

const Section kSection{[](nb::module_& module) {
  static PyMethodDef definition{"call_as_one", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_as_one)),
                                METH_FASTCALL,
                                "Calls a function. Its large ops have run by its end, and not each by its own."};
  module.attr(definition.ml_name) = owned(PyCFunction_NewEx(&definition, nullptr, module.attr("__name__").ptr()));
  module.def("bypass_getattr", [](const nb::type_object& cls) {
    auto* type = reinterpret_cast<PyTypeObject*>(cls.ptr());
    type->tp_getattro = PyObject_GenericGetAttr;
    PyType_Modified(type);
  });
  module.def("repeat", [](int64_t count, nb::handle body, nb::handle inputs) {
    return wrap_all(repeat(count, function_of(body), tensors_in(inputs)));
  });
  module.def("batch_parallel", [](nb::handle fn, nb::handle inputs, int64_t num_shards, nb::handle names) {
    std::vector<Device> devices;
    for (const nb::handle name : names) devices.push_back(to_device(name));
    return wrap_all(batch_parallel(function_of(fn), tensors_in(inputs), num_shards, devices));
  });
}};

}  // namespace
}  // namespace treadle::python
