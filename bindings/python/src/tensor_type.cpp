#include <Python.h>
#include <nanobind/stl/optional.h>
#include <structmember.h>

#include <vector>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "core_types.hpp"
#include "engine/op_call.hpp"
#include "hooks.hpp"
#include "overrides.hpp"
#include "tensor/impl.hpp"
#include "tensor/sparse_gradient.hpp"
#include "tracing.hpp"
#include "treadle/ops/indexing.hpp"
#include "treadle/ops/view.hpp"

// `treadle.Tensor`. Every op makes one, so it is written against Python's C API, which has no registry of instances.

namespace treadle::python {
namespace {

struct TensorObject {
  PyObject header;
  Tensor tensor;
  PyObject* attributes;
  PyObject* weak_references;
};

PyTypeObject* tensor_type = nullptr;

TensorObject& object_of(PyObject* self) { return *reinterpret_cast<TensorObject*>(self); }
const Tensor& tensor_in(PyObject* self) { return object_of(self).tensor; }

nb::object instantiate(PyTypeObject* type, Tensor tensor) {
  nb::object self = owned(type->tp_alloc(type, 0));
  impl(tensor).binding = self.ptr();
  new (&object_of(self.ptr()).tensor) Tensor(std::move(tensor));
  return self;
}

void deallocate(PyObject* self) {
  TensorObject& object = object_of(self);
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (impl(object.tensor).binding == self) impl(object.tensor).binding = nullptr;
  if (object.weak_references) PyObject_ClearWeakRefs(self);
  Py_CLEAR(object.attributes);
  object.tensor.~Tensor();
  type->tp_free(self);
  Py_DECREF(type);
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(object_of(self).attributes);
  Py_VISIT(Py_TYPE(self));
  return visit_hooks(tensor_in(self), visit, arg);
}

int clear(PyObject* self) {
  Py_CLEAR(object_of(self).attributes);
  clear_hooks(tensor_in(self));
  return 0;
}

/// `Tensor(tensor)`, `Tensor(data)` and `Tensor(*sizes)`, with the keywords `size` and `device`.
PyObject* construct(PyTypeObject* type, PyObject* arguments, PyObject* keywords) {
  return guarded([&] {
    const nb::dict named = keywords ? nb::borrow<nb::dict>(keywords) : nb::dict();
    const Tensor* given = PyTuple_GET_SIZE(arguments) == 1 ? as_tensor(PyTuple_GET_ITEM(arguments, 0)) : nullptr;
    if (given && named.size() == 0) return instantiate(type, given->detach());
    const nb::object made =
        nb::module_::import_("treadle._types").attr("typed_tensor")(default_dtype(), *nb::handle(arguments), **named);
    return instantiate(type, to_tensor(made).detach());
  });
}

template <class Get>
PyGetSetDef property(const char* name, Get /*get*/, setter set = nullptr) {
  const getter get = [](PyObject* self, void* name) {
    return guarded([&]() -> nb::object {
      if (!is_overridden({self})) [[likely]]
        return Get()(tensor_in(self));
      const nb::object descriptor = nb::handle(reinterpret_cast<PyObject*>(tensor_type)).attr(static_cast<char*>(name));
      return call_overrides(nb::object(descriptor.attr("__get__")), {&self, 1});
    });
  };
  return {name, get, set, nullptr, const_cast<char*>(name)};
}

/// To delete an attribute is to set it to None.
template <class Set>
setter setting(Set /*set*/) {
  return [](PyObject* self, PyObject* value, void* /*closure*/) {
    const nb::object done = nb::steal(guarded([&] {
      Set()(tensor_in(self), nb::handle(value ? value : Py_None));
      return nb::none();
    }));
    return done.is_valid() ? 0 : -1;
  };
}

template <class Get>
PyMethodDef method(const char* name, const char* doc, Get /*get*/) {
  static const char* const kName = name;
  const PyCFunction call = [](PyObject* self, PyObject* /*unused*/) {
    return guarded([&]() -> nb::object {
      return is_overridden({self}) ? call_overrides(kName, {self}) : nb::object(Get()(tensor_in(self)));
    });
  };
  return {name, call, METH_NOARGS, doc};
}

int64_t rank(const Tensor& x) { return is_tracing() ? traced_rank(x) : x.dim(); }

Tensor reversed_dimensions(const Tensor& x) {
  Dims order;
  for (int64_t d = rank(x); d-- > 0;) order.push_back(d);
  return permute(x, order);
}

nb::object stride(const Tensor& x, std::optional<int64_t> dim) {
  const OpCall call("stride");
  if (!dim) return nb::tuple(wrap_size(x.strides()));
  x.size(*dim);  // which refuses any dimension of a 0-dim tensor
  return nb::int_(x.strides()[wrap_dim(*dim, x.dim())]);
}

nb::object gradient_of(const Tensor& x) {
  const tape::SparseGradient* sparse = tape::sparse_gradient_of(x);
  if (!sparse) return wrap(x.grad());
  const nb::tuple parts = nb::make_tuple(sparse->indices, sparse->rows, wrap_size(x.shape()));
  return nb::module_::import_("treadle.sparse._tensor").attr("gradient_of_rows")(*parts);
}

PyTypeObject* to_tensor_class(nb::handle subclass) {
  auto* wanted = reinterpret_cast<PyTypeObject*>(subclass.ptr());
  if (!subclass.is_type() || !PyType_IsSubtype(wanted, tensor_type))
    fail(ErrorKind::Type, "expected a subclass of Tensor");
  return wanted;
}

nb::object make_subclass(nb::handle subclass, nb::handle data, bool requires_grad) {
  return instantiate(to_tensor_class(subclass), to_tensor(data).detach().requires_grad_(requires_grad));
}

nb::object as_subclass(const Tensor& x, nb::handle subclass) {
  return instantiate(to_tensor_class(subclass), index(x, {Ellipsis{}}));
}

PyGetSetDef* properties() {
  using X = const Tensor&;
  static PyGetSetDef all[] = {
      property("shape", [](X x) { return is_tracing() ? traced_shape(x) : wrap_size(x.shape()); }),
      property("dtype", [](X x) { return wrap(x.dtype()); }),
      property("device", [](X x) { return wrap(x.device()); }),
      property("ndim", [](X x) { return nb::int_(rank(x)); }),
      property("is_cuda", [](X x) { return nb::bool_(x.device().type == DeviceType::Cuda); }),
      property("is_cpu", [](X x) { return nb::bool_(x.device().is_cpu()); }),
      property("is_meta", [](X x) { return nb::bool_(x.device().type == DeviceType::Meta); }),
      property("is_leaf", [](X x) { return nb::bool_(x.is_leaf()); }),
      property("T", [](X x) { return wrap(reversed_dimensions(x)); }),
      property("mT", [](X x) { return wrap(matrix_transpose(x)); }),
      property("_derivative", [](X x) { return nb::str(x.grad_fn().c_str()); }),
      property("_version", [](X x) { return nb::int_(impl(x).storage->version()); }),
      property(
          "data", [](X x) { return wrap(x.data()); },
          setting([](X x, nb::handle value) { x.set_data(to_tensor(value)); })),
      property(
          "grad", [](X x) { return gradient_of(x); },
          setting([](X x, nb::handle value) { x.set_grad(value.is_none() ? Tensor() : to_tensor(value)); })),
      property(
          "requires_grad", [](X x) { return nb::bool_(x.requires_grad()); },
          setting([](X x, nb::handle value) { x.requires_grad_(static_cast<bool>(nb::bool_(value))); })),
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr},
      {}};
  return all;
}

PyMethodDef* methods() {
  using X = const Tensor&;
  static PyMethodDef all[] = {method("item", "The value of a tensor of one element, as a Python number.",
                                     [](X x) { return is_tracing() ? traced_item(x) : wrap(x.item()); }),
                              method("dim", "The number of dimensions.", [](X x) { return nb::int_(rank(x)); }),
                              method("numel", "The number of elements.",
                                     [](X x) { return is_tracing() ? traced_numel(x) : nb::int_(x.numel()); }),
                              method("storage_offset", "The position of the first element in the storage.",
                                     [](X x) { return nb::int_(x.storage_offset()); }),
                              {}};
  return all;
}

}  // namespace

PyTypeObject* tensor_class() { return tensor_type; }

const Tensor* as_tensor(nb::handle object) {
  return PyObject_TypeCheck(object.ptr(), tensor_type) ? &tensor_in(object.ptr()) : nullptr;
}

const Tensor& to_tensor(nb::handle object) {
  const Tensor* tensor = as_tensor(object);
  if (!tensor) fail(ErrorKind::Type, "expected a tensor, but got {}", Py_TYPE(object.ptr())->tp_name);
  return *tensor;
}

nb::object wrap(Tensor tensor) {
  if (!tensor.defined()) return nb::none();
  auto* known = static_cast<PyObject*>(impl(tensor).binding);
  // One with no references left is being destroyed.
  return known && Py_REFCNT(known) > 0 ? nb::borrow(known) : instantiate(tensor_type, std::move(tensor));
}

nb::tuple wrap_all(const Tensors& tensors) {
  auto tuple = nb::steal<nb::tuple>(owned(PyTuple_New(std::ssize(tensors))).release());
  for (Py_ssize_t i = 0; i < std::ssize(tensors); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, wrap(tensors[i]).release().ptr());
  return tuple;
}

void define_tensor_type(nb::module_& module) {
  static PyMemberDef members[] = {
      {"__dictoffset__", T_PYSSIZET, offsetof(TensorObject, attributes), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY, nullptr},
      {}};
  std::vector<PyType_Slot> slots = operator_slots();
  slots.insert(slots.end(), {slot(Py_tp_new, construct),
                             slot(Py_tp_dealloc, deallocate),
                             slot(Py_tp_traverse, traverse),
                             slot(Py_tp_clear, clear),
                             slot(Py_tp_members, members),
                             slot(Py_tp_getset, properties()),
                             slot(Py_tp_methods, methods()),
                             {0, nullptr}});
  PyType_Spec spec{"treadle.Tensor", sizeof(TensorObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots.data()};
  nb::object type = owned(PyType_FromSpec(&spec));
  type.attr("__doc__") = "An array of numbers on a device, with its place in the autograd graph.";
  type.attr("stride") =
      nb::cpp_function(stride, nb::is_method(), nb::name("stride"), nb::arg("dim") = nb::none(),
                       "The distance in elements between neighbours along each dimension, or along dim.");
  type.attr("as_subclass") = nb::cpp_function(as_subclass, nb::is_method(), nb::name("as_subclass"), nb::arg("cls"),
                                              "A view of this tensor, with its history, as an instance of cls.");
  type.attr("_make_subclass") = owned(PyStaticMethod_New(
      nb::cpp_function(make_subclass, nb::arg("cls"), nb::arg("data"), nb::arg("requires_grad") = false).ptr()));
  module.attr("Tensor") = type;
  tensor_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

}  // namespace treadle::python
