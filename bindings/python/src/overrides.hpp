#pragma once

#include <span>

#include "binding.hpp"

// `__torch_function__`. It takes the call as Python made it, so it comes before the arguments are matched to a row, and
// before the door's other interceptors. Functions, methods, operators, subscripts and properties all ask here first.

namespace treadle::python {

/// Whether a `TorchFunctionMode`, or the class of an argument or of an item of one, takes this call.
bool is_overridden(std::span<PyObject* const> arguments);
inline bool is_overridden(std::initializer_list<PyObject*> arguments) {
  return is_overridden(std::span(arguments.begin(), arguments.size()));
}

/// Hands a call of `function` to them. The values of `keywords`, which may be null, are the last of `arguments`.
nb::object call_overrides(nb::handle function, std::span<PyObject* const> arguments, PyObject* keywords = nullptr);
/// The same for the method `name` of `Tensor`.
nb::object call_overrides(const char* name, std::initializer_list<PyObject*> arguments);

/// Whether the class of `object` has a `__torch_function__` that is not switched off.
bool has_override(PyObject* object);
PyTypeObject* tensor_class();

}  // namespace treadle::python
