// Turns what stands between Python's square brackets into `Indices`.

#include "treadle/ops/indexing.hpp"

#include <string>

#include "binding.hpp"
#include "ops/subscript_key.hpp"
#include "program/trace_recorder.hpp"
#include "tracing.hpp"

namespace treadle::python {
namespace {

[[noreturn]] void refuse(ErrorKind kind, const char* before, nb::handle object, const char* after) {
  throw Error(kind, std::string(before) + Py_TYPE(object.ptr())->tp_name + after);
}

/// Without an `overflow` to raise, a huge integer is clipped.
int64_t to_position(nb::handle object, PyObject* overflow = PyExc_IndexError) {
  const Py_ssize_t position = PyNumber_AsSsize_t(object.ptr(), overflow);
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

template <class Visit>
void for_each_index(nb::handle key, const Visit& visit) {
  if (!PyTuple_Check(key.ptr()) && !stands_for_tuple(key)) return visit(key);
  for (const nb::handle item : PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::tuple(key)) visit(item);
}

Indices to_indices(nb::handle key) {
  Indices indices;
  for_each_index(key, [&](nb::handle item) { indices.push_back(to_index(item)); });
  return indices;
}

/// A subscript as arguments of the rows `getitem` and `setitem_`, with its traced sizes kept apart.
class TracedKey {
 public:
  explicit TracedKey(nb::handle key) {
    for_each_index(key, [&](nb::handle item) { text_ += (text_.empty() ? "" : ", ") + text_of(item); });
  }

  /// Without a `value`, it reads.
  Tensor apply(const Tensor& tensor, nb::handle value = {}) const {
    std::vector<nb::object> sources{nb::none(), nb::none()};
    Arguments arguments{.boxed = {tensor, text_}, .sources = &sources};
    Dims numbers;
    {
      const Untraced untraced;
      if (value.is_valid())
        arguments.boxed.push_back(as_tensor(value) ? table::Boxed(*as_tensor(value)) : nb::cast<Scalar>(value));
      for (const nb::handle number : numbers_) numbers.push_back(to_position(number));
    }
    if (value.is_valid()) sources.push_back(nb::borrow(value));
    arguments.boxed.push_back(numbers);
    sources.push_back(numbers_);
    const std::vector<program::NumberArgument> traced = traced_numbers_in(arguments);
    std::vector<table::Boxed> boxed(arguments.boxed.begin(), arguments.boxed.end());
    boxed.emplace_back(tensors_);
    const table::Op& op = program::find_row(value.is_valid() ? "setitem_" : "getitem", boxed);
    program::Recorder::current().expect(traced);
    return std::get<Tensor>(door::call(op, boxed));
  }

 private:
  std::string bound(nb::handle object) {
    if (object.is_none()) return "";
    if (!is_traced_number(object) && !as_tensor(object)) return std::to_string(to_position(object, nullptr));
    numbers_.append(object);
    return "n";
  }

  std::string text_of(nb::handle item) {
    if (is_traced_number(item)) return bound(item);
    if (PySlice_Check(item.ptr())) {
      std::string text = bound(item.attr("start"));
      text += ':' + bound(item.attr("stop"));
      const std::string step = bound(item.attr("step"));
      return step.empty() ? text : text + ':' + step;
    }
    const SubscriptKey one = key_of({to_index(item)});
    tensors_.insert(tensors_.end(), one.tensors.begin(), one.tensors.end());
    return one.key;
  }

  std::string text_;
  nb::list numbers_;
  Tensors tensors_;
};

}  // namespace

nb::object get_item(const Tensor& tensor, nb::handle key) {
  return wrap(is_tracing() && !traces_through_cpp() ? TracedKey(key).apply(tensor) : index(tensor, to_indices(key)));
}

void set_item(const Tensor& tensor, nb::handle key, nb::handle value) {
  if (is_tracing() && !traces_through_cpp() && (as_tensor(value) || is_traced_number(value) || as_scalar(value))) {
    TracedKey(key).apply(tensor, value);
  } else if (const Tensor* source = as_tensor(value)) {
    index_put_(tensor, to_indices(key), *source);
  } else if (const std::optional<Scalar> number = as_scalar(value)) {
    index_put_(tensor, to_indices(key), *number);
  } else {
    refuse(ErrorKind::Type, "index_put_: cannot assign a ", value, " to a tensor; use a number or a tensor");
  }
}

}  // namespace treadle::python
