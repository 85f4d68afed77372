#pragma once

#include "binding.hpp"

namespace treadle::python {

/// An array's memory, through the buffer protocol.
struct ArrayView {
  ArrayView(nb::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), &buffer, flags) != 0) throw nb::python_error();
  }
  ArrayView(const ArrayView&) = delete;
  ArrayView& operator=(const ArrayView&) = delete;
  ~ArrayView() { PyBuffer_Release(&buffer); }

  Shape shape() const { return {buffer.shape, buffer.shape + buffer.ndim}; }

  Py_buffer buffer{};
};

/// Whether the memory of an array or a buffer can be written, if not through this view of it then through its owner.
bool has_writable_memory(nb::handle object);

}  // namespace treadle::python
