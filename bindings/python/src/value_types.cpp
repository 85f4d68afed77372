#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <array>

#include "core/element.hpp"
#include "core/fail.hpp"
#include "core_types.hpp"
#include "tracing.hpp"
#include "treadle/runtime.hpp"

// Numbers, dtypes, devices and sizes in Python.

namespace treadle::python {
namespace {

using namespace nb::literals;

struct DTypeObject {
  DType dtype;
};

struct DeviceObject {
  Device device;
  /// If not empty, the type is this one of `kForeignTypes`, and `device` only gives the index.
  std::string_view foreign_type = {};

  std::string type() const { return std::string(foreign_type.empty() ? to_string(device.type) : foreign_type); }
  std::string name() const { return device.index < 0 ? type() : fmt::format("{}:{}", type(), device.index); }
};

/// PyTorch's types of device that Treadle lacks. Libraries make such devices, to compare others with.
constexpr std::string_view kForeignTypes[] = {"hip", "hpu", "ipu", "maia", "mps", "mtia", "vulkan", "xpu"};

std::array<PyObject*, kDTypeCount> dtype_objects;
PyObject* cpu_object = nullptr;
PyTypeObject* size_type = nullptr;

void define_dtype(nb::module_& module) {
  nb::class_<DTypeObject>(module, "dtype", "The type of a tensor's elements.")
      .def("__repr__", [](const DTypeObject& self) { return fmt::format("torch.{}", self.dtype); })
      .def("__reduce__", [](const DTypeObject& self) { return std::string(to_string(self.dtype)); })
      .def_prop_ro("is_floating_point", [](const DTypeObject& self) { return is_floating(self.dtype); })
      .def_prop_ro("is_complex", [](const DTypeObject& self) { return is_complex(self.dtype); })
      .def_prop_ro("is_signed", [](const DTypeObject& self) { return lowest_value(self.dtype).real() < 0; })
      .def_prop_ro("itemsize", [](const DTypeObject& self) { return itemsize(self.dtype); })
      .def_prop_ro("_limits",
                   [](const DTypeObject& self) {
                     return nb::make_tuple(lowest_value(self.dtype), highest_value(self.dtype), epsilon(self.dtype));
                   })
      .attr("__module__") = "treadle";
  for (int index = 0; index < kDTypeCount; ++index) {
    const auto dtype = static_cast<DType>(index);
    dtype_objects[index] = nb::cast(DTypeObject{dtype}).release().ptr();
    module.attr(std::string(to_string(dtype)).c_str()) = nb::handle(dtype_objects[index]);
  }
}

DeviceObject named_device(nb::handle object) {
  if (nb::isinstance<DeviceObject>(object)) return *nb::inst_ptr<DeviceObject>(object);
  const std::string name = PyUnicode_Check(object.ptr()) ? nb::cast<std::string>(object) : "";
  for (const std::string_view type : kForeignTypes) {
    if (name.substr(0, name.find(':')) == type) return {Device("meta" + name.substr(type.size())), type};
  }
  return {to_device(object)};
}

Device usable(const DeviceObject& object) {
  if (!object.foreign_type.empty()) fail("Treadle has no back end for the device '{}'", object.name());
  return object.device;
}

void construct_device(DeviceObject* self, nb::handle type, std::optional<int> index) {
  DeviceObject named = named_device(type);
  if (index && (*index < 0 || *index > INT16_MAX || named.device.index >= 0))
    fail("{} cannot take the index {}", named.name(), *index);
  if (index) named.device = Device(named.device.type, *index);
  new (self) DeviceObject(named);
}

/// What each open `with device:` puts back.
thread_local std::vector<Device> outer_default_devices;

void define_device(nb::module_& module) {
  nb::class_<DeviceObject>(module, "device", "Where a tensor lives: 'cpu', 'cuda' or 'cuda:1'.")
      .def("__init__", construct_device, "type"_a, "index"_a = nb::none())
      .def_prop_ro("type", &DeviceObject::type)
      .def_prop_ro("index",
                   [](const DeviceObject& self) {
                     return self.device.index < 0 ? std::nullopt : std::optional<int>(self.device.index);
                   })
      .def("__enter__",
           [](const DeviceObject& self) {
             const Device outer = default_device();
             set_default_device(usable(self));
             outer_default_devices.push_back(outer);
             return self;
           })
      .def("__exit__",
           [](const DeviceObject& /*self*/, const nb::args& /*exception*/) {
             if (outer_default_devices.empty()) fail("the device's scope was not entered on this thread");
             set_default_device(outer_default_devices.back());
             outer_default_devices.pop_back();
           })
      .def("__str__", &DeviceObject::name)
      .def("__repr__",
           [](const DeviceObject& self) {
             const std::string index = self.device.index < 0 ? "" : fmt::format(", index={}", self.device.index);
             return fmt::format("device(type='{}'{})", self.type(), index);
           })
      .def(
          "__eq__",
          [](const DeviceObject& a, const DeviceObject& b) {
            return a.device == b.device && a.foreign_type == b.foreign_type;
          },
          nb::is_operator())
      .def("__hash__",
           [](const DeviceObject& self) {
             return self.device.index * detail::kDeviceTypeCount + static_cast<int>(self.device.type);
           })
      .def("__reduce__",
           [](const DeviceObject& self) {
             return nb::make_tuple(nb::type<DeviceObject>(), nb::make_tuple(self.name()));
           })
      .attr("__module__") = "treadle";
  cpu_object = nb::cast(DeviceObject{kCpu}).release().ptr();
}

/// A tuple that comes of an operation on a size is a size.
PyObject* as_size(PyObject* result) {
  const nb::object tuple = nb::steal(result);
  if (!result || !PyTuple_Check(result)) return nb::object(tuple).release().ptr();
  return PyObject_CallOneArg(reinterpret_cast<PyObject*>(size_type), result);
}

void define_size(nb::module_& module) {
  PyType_Slot slots[] = {
      slot(
          Py_mp_subscript,
          +[](PyObject* self, PyObject* key) { return as_size(PyTuple_Type.tp_as_mapping->mp_subscript(self, key)); }),
      slot(
          Py_sq_concat, +[](PyObject* self,
                            PyObject* other) { return as_size(PyTuple_Type.tp_as_sequence->sq_concat(self, other)); }),
      slot(
          Py_tp_repr,
          +[](PyObject* self) {
            return guarded([&] { return nb::str("torch.Size({})").format(nb::list(nb::handle(self))); });
          }),
      {0, nullptr}};
  PyType_Spec spec{"treadle.Size", 0, 0, Py_TPFLAGS_DEFAULT, slots};
  nb::object type = owned(PyType_FromSpecWithBases(&spec, reinterpret_cast<PyObject*>(&PyTuple_Type)));
  type.attr("numel") = nb::cpp_function([](nb::handle self) { return nb::module_::import_("math").attr("prod")(self); },
                                        nb::is_method());
  module.attr("Size") = type;
  size_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

Scalar integer_of(PyObject* integer) {
  int overflow = 0;
  const long long value = PyLong_AsLongLongAndOverflow(integer, &overflow);
  if (overflow != 0) fail(ErrorKind::Value, "the integer {} is out of the range of int64", nb::repr(integer).c_str());
  return value;
}

}  // namespace

void define_value_types(nb::module_& module) {
  define_dtype(module);
  define_device(module);
  define_size(module);
}

bool is_numpy(nb::handle object, const char* name) {
  if (PyTuple_Check(object.ptr()) || PyList_Check(object.ptr()) || object.is_none() || as_tensor(object)) return false;
  PyObject* numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
  return numpy && nb::isinstance(object, nb::handle(numpy).attr(name));
}

std::optional<Scalar> as_scalar(nb::handle object) {
  PyObject* number = object.ptr();
  if (PyFloat_Check(number)) return PyFloat_AS_DOUBLE(number);
  if (PyBool_Check(number)) return number == Py_True;
  if (PyLong_Check(number)) return integer_of(number);
  if (PyComplex_Check(number)) return Scalar::complex(PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number));
  if (is_traced_number(object)) return pinned_value(object);
  if (!is_numpy(object, "generic")) return std::nullopt;
  const nb::object plain = object.attr("item")();
  return is_numpy(plain, "generic") ? Scalar(nb::cast<double>(nb::float_(plain))) : as_scalar(plain);
}

nb::object wrap(const Scalar& scalar) {
  switch (scalar.kind()) {
    case NumberKind::Bool: return nb::bool_(scalar.as<bool>());
    case NumberKind::Integer:
      return owned(scalar.exceeds_int64() ? PyLong_FromUnsignedLongLong(scalar.as<std::uint64_t>())
                                          : PyLong_FromLongLong(scalar.integer()));
    case NumberKind::Floating: return owned(PyFloat_FromDouble(scalar.real()));
    default: return owned(PyComplex_FromDoubles(scalar.real(), scalar.imag()));
  }
}

std::optional<DType> as_dtype(nb::handle object) {
  for (int index = 0; index < kDTypeCount; ++index) {
    if (object.ptr() == dtype_objects[index]) return static_cast<DType>(index);
  }
  if (object.is(reinterpret_cast<PyObject*>(&PyFloat_Type))) return DType::Float64;
  if (object.is(reinterpret_cast<PyObject*>(&PyLong_Type))) return DType::Int64;
  if (object.is(reinterpret_cast<PyObject*>(&PyBool_Type))) return DType::Bool;
  if (object.is(reinterpret_cast<PyObject*>(&PyComplex_Type))) return DType::Complex128;
  return std::nullopt;
}

nb::object wrap(DType dtype) { return nb::borrow(dtype_objects[static_cast<int>(dtype)]); }

std::optional<Device> as_device(nb::handle object) {
  if (nb::isinstance<DeviceObject>(object)) return usable(*nb::inst_ptr<DeviceObject>(object));
  if (PyUnicode_Check(object.ptr())) return Device(nb::cast<std::string>(object));
  if (!PyLong_CheckExact(object.ptr())) return std::nullopt;
  return Device(fmt::format("cuda:{}", integer_of(object.ptr())));
}

Device to_device(nb::handle object) {
  const std::optional<Device> device = as_device(object);
  if (!device)
    fail(ErrorKind::Type, "expected a device, its name or an index, but got {}", Py_TYPE(object.ptr())->tp_name);
  return *device;
}

nb::object wrap(Device device) { return device == kCpu ? nb::borrow(cpu_object) : nb::cast(DeviceObject{device}); }

nb::object wrap_size(const Shape& shape) {
  nb::object size = owned(size_type->tp_alloc(size_type, std::ssize(shape)));
  for (Py_ssize_t d = 0; d < std::ssize(shape); ++d)
    PyTuple_SET_ITEM(size.ptr(), d, wrap(Scalar(shape[d])).release().ptr());
#if PY_VERSION_HEX >= 0x030E0000
  // A tuple remembers its hash, and would take the zero that it was allocated with for one.
  reinterpret_cast<PyTupleObject*>(size.ptr())->ob_hash = -1;
#endif
  return size;
}

}  // namespace treadle::python
