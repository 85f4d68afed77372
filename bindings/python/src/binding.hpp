#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "treadle/generator.hpp"
#include "treadle/tensor.hpp"

// What every file of the extension shares: conversions of Treadle's types, and a way to add to the module.

namespace treadle::python {

namespace nb = nanobind;

/// Adds to `treadle._C` when it is imported, after the core types exist: `const Section kSection{[](nb::module_& m)
/// {}};`
struct Section {
  explicit Section(void (*define)(nb::module_&));
};

/// The tensor in a `treadle.Tensor`, or null for any other object.
const Tensor* as_tensor(nb::handle object);
/// The Python object of `tensor`: the same one for as long as it lives, and `None` for an undefined tensor.
nb::object wrap(Tensor tensor);

/// A Python or NumPy number.
std::optional<Scalar> as_scalar(nb::handle object);
nb::object wrap(const Scalar& scalar);

std::optional<DType> as_dtype(nb::handle object);
nb::object wrap(DType dtype);

/// A `treadle.device`, its name, or the index of a GPU.
std::optional<Device> as_device(nb::handle object);
nb::object wrap(Device device);

/// A copy of a number, nested sequences, an array or a tensor: `treadle.tensor`.
Tensor tensor_from_data(nb::handle data, const TensorOptions& options);

/// Sets the Python exception for the C++ exception that is being handled.
void set_python_error() noexcept;

/// Runs `body`, which returns an `nb::object`, as a function of Python's C API.
template <class Body>
PyObject* guarded(const Body& body) noexcept {
  try {
    return body().release().ptr();
  } catch (...) {
    set_python_error();
    return nullptr;
  }
}

/// `tensor[key]` and `tensor[key] = value`.
nb::object get_item(const Tensor& tensor, nb::handle key);
void set_item(const Tensor& tensor, nb::handle key, nb::handle value);

}  // namespace treadle::python

namespace nanobind::detail {

/// `None` is the undefined tensor.
template <>
struct type_caster<treadle::Tensor> {
  NB_TYPE_CASTER(treadle::Tensor, const_name("Tensor"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const treadle::Tensor* tensor = treadle::python::as_tensor(source);
    value = tensor ? *tensor : treadle::Tensor();
    return tensor || source.is_none();
  }
  static handle from_cpp(const treadle::Tensor& tensor, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return treadle::python::guarded([&] { return treadle::python::wrap(tensor); });
  }
};

template <class T, std::optional<T> (*Convert)(handle)>
struct treadle_caster {
  NB_TYPE_CASTER(T, const_name("object"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      const std::optional<T> converted = Convert(source);
      if (converted) value = *converted;
      return converted.has_value();
    } catch (...) {
      return false;
    }
  }
  static handle from_cpp(const T& item, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return treadle::python::guarded([&] { return treadle::python::wrap(item); });
  }
};

template <>
struct type_caster<treadle::Scalar> : treadle_caster<treadle::Scalar, treadle::python::as_scalar> {};
template <>
struct type_caster<treadle::DType> : treadle_caster<treadle::DType, treadle::python::as_dtype> {};
template <>
struct type_caster<treadle::Device> : treadle_caster<treadle::Device, treadle::python::as_device> {};

}  // namespace nanobind::detail
