// Turns what stands between Python's square brackets into `Indices`.

#include "treadle/ops/indexing.hpp"

#include <string>

#include "binding.hpp"

namespace treadle::python {
namespace {

[[noreturn]] void refuse(ErrorKind kind, const char* before, nb::handle object, const char* after) {
  throw Error(kind, std::string(before) + Py_TYPE(object.ptr())->tp_name + after);
}

int64_t to_position(nb::handle object) {
  const Py_ssize_t position = PyNumber_AsSsize_t(object.ptr(), PyExc_IndexError);
  if (position == -1 && PyErr_Occurred()) throw nb::python_error();
  return position;
}

Slice to_slice(nb::handle object) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(object.ptr(), &start, &stop, &step) < 0) throw nb::python_error();
  Slice slice{.step = step};
  if (start != 0) slice.start = start;
  if (stop != PY_SSIZE_T_MAX) slice.stop = stop;
  return slice;
}

/// A list or an array, as positions or a mask.
Tensor to_index_tensor(nb::handle sequence) {
  Tensor index = tensor_from_data(sequence, {.device = kCpu});
  if (index.dtype() == DType::Bool || index.dtype() == DType::UInt8) return index;
  return index.dtype() == DType::Int64 ? index : tensor_from_data(sequence, {.dtype = DType::Int64, .device = kCpu});
}

Index to_index(nb::handle object) {
  PyObject* const item = object.ptr();
  if (PyLong_CheckExact(item)) return to_position(object);
  if (PySlice_Check(item)) return to_slice(object);
  if (const Tensor* tensor = as_tensor(object)) return *tensor;
  if (item == Py_None) return NewAxis{};
  if (item == Py_Ellipsis) return Ellipsis{};
  if (PyBool_Check(item)) return item == Py_True;
  if (PySequence_Check(item)) return to_index_tensor(object);
  if (PyIndex_Check(item)) return to_position(object);
  refuse(ErrorKind::Index, "index: a ", object,
         " is no index; use integers, slices, None, ..., bools, or lists and tensors of integers or bools");
}

/// PyTorch keeps NumPy's old rule that a short list which holds more than plain numbers stands for a tuple.
bool stands_for_tuple(nb::handle key) {
  constexpr Py_ssize_t kShortList = 32;
  if (!PyList_Check(key.ptr()) || PyList_GET_SIZE(key.ptr()) >= kShortList) return false;
  for (const nb::handle item : nb::borrow<nb::list>(key)) {
    PyObject* const object = item.ptr();
    if (PyLong_CheckExact(object)) continue;
    if (as_tensor(item) || PySequence_Check(object) || PySlice_Check(object)) return true;
    if (object == Py_None || object == Py_Ellipsis) return true;
  }
  return false;
}

Indices to_indices(nb::handle key) {
  Indices indices;
  if (PyTuple_Check(key.ptr())) {
    for (const nb::handle item : nb::borrow<nb::tuple>(key)) indices.push_back(to_index(item));
  } else if (stands_for_tuple(key)) {
    return to_indices(nb::tuple(key));
  } else {
    indices.push_back(to_index(key));
  }
  return indices;
}

}  // namespace

nb::object get_item(const Tensor& tensor, nb::handle key) { return wrap(index(tensor, to_indices(key))); }

void set_item(const Tensor& tensor, nb::handle key, nb::handle value) {
  if (const Tensor* source = as_tensor(value)) {
    index_put_(tensor, to_indices(key), *source);
  } else if (const std::optional<Scalar> number = as_scalar(value)) {
    index_put_(tensor, to_indices(key), *number);
  } else {
    refuse(ErrorKind::Type, "index_put_: cannot assign a ", value, " to a tensor; use a number or a tensor");
  }
}

}  // namespace treadle::python
