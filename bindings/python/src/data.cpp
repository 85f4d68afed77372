#include "array_view.hpp"
#include "core/element.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "core_types.hpp"
#include "dlpack.hpp"
#include "engine/op_call.hpp"
#include "ops/mutation.hpp"
#include "ops/options.hpp"
#include "tensor/host.hpp"
#include "tensor/impl.hpp"
#include "tensor/order.hpp"
#include "tracing.hpp"
#include "treadle/memory.hpp"
#include "treadle/modes.hpp"
#include "treadle/ops/creation.hpp"
#include "treadle/ops/view.hpp"
#include "treadle/runtime.hpp"

// Between tensors and Python's own data: numbers, nested lists and NumPy's arrays.

namespace treadle::python {
namespace {

using namespace nb::literals;

constexpr std::size_t kDeepestNesting = 64;

/// The dtype of a NumPy array or scalar, if Treadle has it.
std::optional<DType> numpy_dtype(nb::handle array) {
  const nb::object dtype = array.attr("dtype");
  const char kind = nb::borrow<nb::str>(dtype.attr("kind")).c_str()[0];
  const auto bytes = nb::cast<std::size_t>(dtype.attr("itemsize"));
  constexpr char kKinds[kDTypeCount + 1] = "buiiiif ffccuuu     ";
  for (int index = 0; index < kDTypeCount; ++index) {
    if (kKinds[index] == kind && itemsize(static_cast<DType>(index)) == bytes) return static_cast<DType>(index);
  }
  return std::nullopt;
}

DType required_dtype(nb::handle array) {
  const std::optional<DType> dtype = numpy_dtype(array);
  if (!dtype)
    fail(ErrorKind::Type, "cannot convert a NumPy array of {}; convert it with astype()",
         nb::repr(array.attr("dtype")).c_str());
  return *dtype;
}

Tensor copy_of_array(nb::handle array, Device device) {
  const DType dtype = required_dtype(array);
  const nb::object plain =
      nb::module_::import_("numpy").attr("asarray")(array, std::string(to_string(dtype)).c_str(), "C");
  const ArrayView view(plain, PyBUF_C_CONTIGUOUS);
  return from_host(view.buffer.buf, view.shape(), dtype, device);
}

/// `copy_of_array`, with the array's order in memory.
Tensor copy_in_order(nb::handle array, Device device) {
  if (nb::cast<bool>(array.attr("flags").attr("c_contiguous"))) return copy_of_array(array, device);
  Layout layout;
  for (const nb::handle size : array.attr("shape")) layout.shape.push_back(nb::cast<int64_t>(size));
  for (const nb::handle stride : array.attr("strides")) layout.strides.push_back(std::abs(nb::cast<int64_t>(stride)));
  const Dims order = order_of(layout);
  Dims inverse = order;
  for (std::size_t d = 0; d < order.size(); ++d) inverse[order[d]] = static_cast<int64_t>(d);
  return permute(copy_of_array(array.attr("transpose")(wrap_size(order)), device), inverse).detach();
}

/// The array that a pandas Series or the like stands for, which has the dtype that its items lose. Invalid if there is
/// none, or if its elements are objects.
nb::object array_of(nb::handle item) {
  if (PyList_Check(item.ptr()) || PyTuple_Check(item.ptr()) || !nb::hasattr(item.type(), "__array__")) return {};
  const nb::object array = nb::module_::import_("numpy").attr("asarray")(item);
  return numpy_dtype(array) ? array : nb::object();
}

Tensor from_numpy(nb::handle array) {
  const OpCall call("from_numpy");
  if (!is_numpy(array, "ndarray"))
    fail(ErrorKind::Type, "expected a NumPy array, but got {}", Py_TYPE(array.ptr())->tp_name);
  const DType dtype = required_dtype(array);
  if (!nb::cast<bool>(array.attr("dtype").attr("isnative")))
    fail(ErrorKind::Value, "the array's byte order is not the machine's");
  const ArrayView view(array, PyBUF_STRIDES);
  // A write to read-only memory would end the process.
  if (view.buffer.readonly && !has_writable_memory(array)) return copy_in_order(array, kCpu);
  Strides strides(view.buffer.strides, view.buffer.strides + view.buffer.ndim);
  for (int64_t& stride : strides) {
    if (stride % view.buffer.itemsize != 0)
      fail(ErrorKind::Value, "the array's strides are no multiples of its item size; copy it first");
    stride /= view.buffer.itemsize;
  }
  return from_memory(view.buffer.buf, view.shape(), strides, dtype, kCpu, keep_alive(array));
}

nb::object to_numpy(const Tensor& tensor, bool force) {
  const OpCall call("numpy");
  Tensor x = force ? tensor.detach().cpu() : tensor;
  if (force && impl(x).is_negated) x = clone(x);
  if (!x.device().is_cpu())
    fail(ErrorKind::Type, "can't convert a tensor on {} to NumPy; use .cpu() first", x.device());
  if (x.requires_grad() && is_grad_enabled())
    fail("can't call numpy() on a tensor that requires grad; use .detach().numpy()");
  if (x.dtype() == DType::BFloat16 || is_float8(x.dtype()))
    fail(ErrorKind::Type, "NumPy has no {}; use .float() first", x.dtype());
  if (x.numel() == 0)
    return nb::module_::import_("numpy").attr("empty")(wrap_size(x.shape()), std::string(to_string(x.dtype())).c_str());
  return shared_array<nb::numpy>(x, {nb::device::cpu::value, 0}).cast(nb::rv_policy::reference);
}

nb::object nested_list(const std::byte*& next, const Tensor& like, std::size_t dim) {
  if (dim == like.shape().size())
    return wrap(load_element(std::exchange(next, next + itemsize(like.dtype())), like.dtype()));
  nb::object list = owned(PyList_New(like.shape()[dim]));
  for (Py_ssize_t i = 0; i < like.shape()[dim]; ++i)
    PyList_SET_ITEM(list.ptr(), i, nested_list(next, like, dim + 1).release().ptr());
  return list;
}

nb::object to_bytes(const Tensor& x) {
  nb::object bytes =
      owned(PyBytes_FromStringAndSize(nullptr, x.numel() * static_cast<Py_ssize_t>(itemsize(x.dtype()))));
  x.read(PyBytes_AS_STRING(bytes.ptr()), x.dtype());
  return bytes;
}

Tensor from_bytes(const nb::bytes& bytes, DType dtype) {
  return from_host(bytes.data(), {static_cast<int64_t>(bytes.size() / itemsize(dtype))}, dtype);
}

nb::object to_list(const Tensor& x) {
  if (is_tracing() && has_traced_items(x)) return traced_list(x);
  const nb::object bytes = to_bytes(x);
  const auto* next = reinterpret_cast<const std::byte*>(PyBytes_AS_STRING(bytes.ptr()));
  return nested_list(next, x, 0);
}

/// Nested sequences of numbers, arrays and tensors: walked once for the shape and the dtype, and once for the values.
class Nest {
 public:
  explicit Nest(nb::handle data) { walk(data, 0); }

  Tensor build(std::optional<DType> wanted) const {
    if (is_tracing()) return traced_literal([&] { return build(wanted); });
    const DType dtype = wanted.value_or(dtype_.value_or(default_dtype()));
    Tensor result = uninitialized(shape_, dtype, kCpu);
    std::byte* next = Computed(result).data();
    for (const nb::object& leaf : leaves_) {
      if (const Tensor* block = as_tensor(leaf)) {
        block->read(next, dtype);
        next += block->numel() * itemsize(dtype);
        continue;
      }
      const Scalar number = number_in(leaf, dtype);
      if (!is_floating(dtype) || number.kind() == NumberKind::Complex) check_fill_value(number, dtype);
      store_element(std::exchange(next, next + itemsize(dtype)), dtype, number);
    }
    return result;
  }

 private:
  /// An integer beyond int64 still fits a float, or a uint64.
  static Scalar number_in(nb::handle leaf, DType dtype) {
    if (std::uint64_t large = 0; dtype == DType::UInt64 && nb::try_cast(leaf, large)) return large;
    return PyLong_Check(leaf.ptr()) && is_floating(dtype) ? Scalar(nb::cast<double>(nb::float_(leaf)))
                                                          : *as_scalar(leaf);
  }

  void add_dimension(std::size_t depth, int64_t size) {
    if (depth == shape_.size() && leaves_.empty() && numel(shape_) > 0) shape_.push_back(size);
    if (depth >= shape_.size()) fail(ErrorKind::Type, "expected a number at depth {}, but got a sequence", depth);
    if (shape_[depth] != size)
      fail(ErrorKind::Value, "expected sequence of length {} at dim {} (got {})", shape_[depth], depth, size);
  }

  void add_leaf(nb::object leaf, std::size_t depth, DType dtype) {
    if (depth != shape_.size()) fail(ErrorKind::Type, "expected a sequence at depth {}, but got a number", depth);
    dtype_ = dtype_ ? promote_types(*dtype_, dtype) : dtype;
    leaves_.push_back(std::move(leaf));
  }

  void walk(nb::handle item, std::size_t depth) {
    PyObject* object = item.ptr();
    if (PyFloat_CheckExact(object)) return add_leaf(nb::borrow(item), depth, default_dtype());
    if (PyLong_Check(object))
      return add_leaf(nb::borrow(item), depth, PyBool_Check(object) ? DType::Bool : DType::Int64);
    if (const Tensor* block = as_tensor(item)) {
      if (is_tracing()) current_tracer()->elements_read(*block);
      // A tensor of one element counts as a number.
      for (std::size_t d = 0; d < block->shape().size() && block->numel() != 1; ++d)
        add_dimension(depth++, block->shape()[d]);
      return add_leaf(nb::borrow(item), depth, block->dtype());
    }
    if (is_numpy(item, "ndarray")) {
      const Tensor block = copy_of_array(item, kCpu);
      for (const int64_t size : block.shape()) add_dimension(depth++, size);
      return add_leaf(wrap(block), depth, block.dtype());
    }
    if (const std::optional<Scalar> number = as_scalar(item)) {
      return add_leaf(nb::borrow(item), depth,
                      is_numpy(item, "generic") ? numpy_dtype(item).value_or(number->dtype()) : number->dtype());
    }
    if (PyUnicode_Check(object) || PyBytes_Check(object)) fail(ErrorKind::Type, "a tensor cannot hold text");
    if (const nb::object array = array_of(item); array.is_valid()) return walk(array, depth);
    if (!PySequence_Check(object)) fail("could not infer the dtype of {}", Py_TYPE(object)->tp_name);
    if (depth >= kDeepestNesting) fail(ErrorKind::Value, "the data is nested more than {} deep", kDeepestNesting);
    const nb::tuple items(item);
    add_dimension(depth, static_cast<int64_t>(items.size()));
    for (const nb::handle inner : items) walk(inner, depth + 1);
  }

  Shape shape_;
  std::optional<DType> dtype_;
  std::vector<nb::object> leaves_;
};

Tensor make_tensor(nb::handle data, nb::handle dtype, nb::handle device, bool requires_grad, bool /*pin_memory*/) {
  const OpCall call("tensor");
  if (!dtype.is_none() && !as_dtype(dtype))
    fail(ErrorKind::Type, "`dtype` must be a treadle.dtype, not {}", nb::repr(dtype).c_str());
  return tensor_from_data(
      data, {as_dtype(dtype), device.is_none() ? std::nullopt : std::optional(to_device(device)), requires_grad});
}

const Section kSection{[](nb::module_& module) {
  module.def("tensor", make_tensor, "data"_a.none(), nb::kw_only(), "dtype"_a = nb::none(), "device"_a = nb::none(),
             "requires_grad"_a = false, "pin_memory"_a = false,
             "A new tensor with a copy of a number, nested sequences, an array or a tensor.");
  module.def("from_numpy", from_numpy, "ndarray"_a.none(), "A tensor that shares the memory of an array.");
  module.def("to_bytes", to_bytes);
  module.def("from_bytes", from_bytes);
  const nb::object type = module.attr("Tensor");
  type.attr("numpy") = nb::cpp_function(to_numpy, nb::is_method(), nb::name("numpy"), nb::kw_only(), "force"_a = false,
                                        "An array that shares this tensor's memory.");
  type.attr("tolist") = nb::cpp_function(to_list, nb::is_method(), nb::name("tolist"), "The elements as nested lists.");
}};

}  // namespace

Tensor tensor_from_data(nb::handle data, const TensorOptions& options) {
  if (const Tensor* tensor = as_tensor(data)) return with_options(clone(tensor->detach()), options);
  const TensorOptions placed{options.dtype, options.device.value_or(default_device()), options.requires_grad};
  if (is_tracing() && is_traced_number(data)) {
    const nb::object full = nb::module_::import_("treadle").attr("full");
    return with_options(
        to_tensor(full(nb::tuple(), data, "dtype"_a = options.dtype ? wrap(*options.dtype) : nb::none())), placed);
  }
  if (!is_numpy(data, "ndarray")) return with_options(Nest(data).build(options.dtype), placed);
  return with_options(copy_in_order(data, *placed.device), placed);
}

}  // namespace treadle::python
