#include "array_view.hpp"

#include "core_types.hpp"

namespace treadle::python {

bool has_writable_memory(nb::handle object) {
  if (!PyObject_CheckBuffer(object.ptr())) return false;
  if (is_numpy(object, "ndarray")) {
    const nb::object flags = object.attr("flags");
    return nb::cast<bool>(flags.attr("writeable")) || nb::cast<bool>(flags.attr("owndata")) ||
           has_writable_memory(nb::object(object.attr("base")));
  }
  if (!ArrayView(object, PyBUF_FULL_RO).buffer.readonly) return true;
  return PyMemoryView_Check(object.ptr()) && has_writable_memory(nb::object(object.attr("obj")));
}

}  // namespace treadle::python
