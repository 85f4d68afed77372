#pragma once

#include <memory>

#include "binding.hpp"

// The parts of the module that are defined in a fixed order, before any `Section`.

namespace treadle::python {

void define_value_types(nb::module_& module);
void define_tensor_type(nb::module_& module);
void define_ops(nb::module_& module);

/// A `treadle.Size`.
nb::object wrap_size(const Shape& shape);
nb::tuple wrap_all(const Tensors& tensors);

/// As `as_device` and `as_tensor`, but anything else is a TypeError.
Device to_device(nb::handle object);
const Tensor& to_tensor(nb::handle object);

/// Whether `object` is an instance of NumPy's class `name`. NumPy is not imported to find out.
bool is_numpy(nb::handle object, const char* name);

/// Keeps `object` alive from C++, which may let go of it on any thread.
std::shared_ptr<PyObject> keep_alive(nb::handle object);

/// Takes over a new reference from Python's C API, or throws the error that a null one stands for.
inline nb::object owned(PyObject* object) {
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

/// Python's operators on tensors, to be added to the type's slots.
std::vector<PyType_Slot> operator_slots();

}  // namespace treadle::python
