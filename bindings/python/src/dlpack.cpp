#include "dlpack.hpp"

#include "array_view.hpp"
#include "core/base.hpp"
#include "core/fail.hpp"
#include "engine/op_call.hpp"
#include "tensor/bytes.hpp"
#include "tensor/impl.hpp"
#include "treadle/memory.hpp"
#include "treadle/ops/creation.hpp"

// DLPack in both directions. nanobind makes and consumes the capsules.

namespace treadle::python {
namespace {

using namespace nb::literals;

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
  throw nb::buffer_error(fmt::format(format, arguments...).c_str());
}

DType from_dlpack(nb::dlpack::dtype foreign) {
  for (int code = 0; code < kDTypeCount; ++code)
    if (dlpack_dtype(static_cast<DType>(code)) == foreign) return static_cast<DType>(code);
  refuse("from_dlpack: Treadle has no dtype of {} bits with DLPack's code {}", foreign.bits * foreign.lanes,
         foreign.code);
}

nb::dlpack::device to_dlpack(Device device) {
  if (device.is_cpu()) return {nb::device::cpu::value, 0};
  if (device.type != DeviceType::Cuda) refuse("DLPack has no device for {}; copy the tensor with .cpu()", device);
  return {nb::device::cuda::value, device.index};
}

Device from_dlpack(nb::dlpack::device foreign) {
  if (foreign.device_type == nb::device::cpu::value || foreign.device_type == nb::device::cuda_host::value) return kCpu;
  if (foreign.device_type == nb::device::cuda::value) return {DeviceType::Cuda, foreign.device_id};
  refuse("Treadle has no device of DLPack's type {}", foreign.device_type);
}

Device from_dlpack_pair(nb::handle pair) {
  return from_dlpack(nb::dlpack::device{nb::cast<int>(nb::int_(pair[0])), nb::cast<int>(pair[1])});
}

/// Applies the protocol's `copy`: True always copies, False never does, and None does where it must.
Tensor deliver(const Tensor& tensor, Device device, nb::handle copy, std::string_view reason_to_copy = "") {
  const bool moves =
      device.type != tensor.device().type || (device.index >= 0 && device != tensor.device() && !device.is_cpu());
  if (moves) reason_to_copy = "it is on another device";
  const bool copies = copy.is_none() ? !reason_to_copy.empty() : static_cast<bool>(nb::bool_(copy));
  if (!copies && !reason_to_copy.empty()) refuse("copy=False, but the array needs a copy: {}", reason_to_copy);
  if (moves) return tensor.to(device);
  return copies ? clone(tensor) : tensor;
}

nb::object export_capsule(const Tensor& original, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                          nb::handle copy) {
  if (original.requires_grad()) refuse("__dlpack__: the tensor requires a gradient; export tensor.detach()");
  const Tensor tensor = deliver(original, dl_device.is_none() ? original.device() : from_dlpack_pair(dl_device), copy);
  if (tensor.device().is_cpu() && !stream.is_none() && !stream.equal(nb::int_(-1)))
    refuse("__dlpack__: a tensor on the CPU has no stream");

  // Sharing waits for the device, and finished work is in order with any stream that the consumer names.
  const auto array = shared_array<nb::array_api>(tensor, to_dlpack(tensor.device()));
  return nb::cast(array).attr("__dlpack__")("max_version"_a = max_version);
}

/// Asks here, and not through nanobind, so that the producer's own error reaches the user.
nb::object capsule_of(nb::handle producer) {
  if (PyCapsule_CheckExact(producer.ptr())) return nb::borrow(producer);
  if (!nb::hasattr(producer, "__dlpack__"))
    fail(ErrorKind::Type, "from_dlpack: a {} has no __dlpack__", nb::inst_name(producer).c_str());
  const nb::object request = producer.attr("__dlpack__");
  // A producer orders its work before the stream that is named. PyTorch orders nothing if none is.
  constexpr int kDefaultCudaStream = 1;
  nb::dict stream;
  if (nb::hasattr(producer, "__dlpack_device__") && !from_dlpack_pair(producer.attr("__dlpack_device__")()).is_cpu())
    stream["stream"] = kDefaultCudaStream;
  try {
    return request("max_version"_a = nb::make_tuple(nb::dlpack::major_version, nb::dlpack::minor_version), **stream);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return request(**stream);  // the protocol before version 1
  }
}

Tensor import_array(nb::handle producer, nb::handle device, nb::handle copy) {
  const auto target = [&](const Tensor& tensor) {
    const std::optional<Device> named = device.is_none() ? tensor.device() : as_device(device);
    if (!named) fail(ErrorKind::Type, "from_dlpack: `device` cannot be a {}", nb::inst_name(device).c_str());
    return *named;
  };
  if (const Tensor* own = as_tensor(producer)) return deliver(own->detach(), target(*own), copy);

  const nb::object capsule = capsule_of(producer);
  nb::ndarray<> writable;
  const bool is_writable = nb::try_cast(capsule, writable, false);
  const auto array = std::make_shared<nb::ndarray<nb::ro>>(writable);
  if (!is_writable && !nb::try_cast(capsule, *array, false))
    fail("from_dlpack: the capsule holds no array; a capsule can be used only once");

  const OpCall call("from_dlpack");
  const DType dtype = from_dlpack(array->dtype());
  const Shape shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  const Strides strides(array->stride_ptr(), array->stride_ptr() + array->ndim());
  const Device home = from_dlpack(nb::dlpack::device{array->device_type(), array->device_id()});
  const Tensor tensor = from_memory(const_cast<void*>(array->data()), shape, strides, dtype, home, array);
  return deliver(tensor, target(tensor), copy,
                 is_writable || has_writable_memory(producer) ? "" : "it is read-only, and no tensor is");
}

const Section kSection{[](nb::module_& module) {
  const nb::object tensor_type = module.attr("Tensor");
  nb::cpp_function_def(export_capsule, nb::scope(tensor_type), nb::name("__dlpack__"), nb::is_method(), nb::kw_only(),
                       "stream"_a = nb::none(), "max_version"_a = nb::none(), "dl_device"_a = nb::none(),
                       "copy"_a = nb::none());
  nb::cpp_function_def(
      [](const Tensor& tensor) {
        const nb::dlpack::device device = to_dlpack(tensor.device());
        return nb::make_tuple(device.device_type, device.device_id);
      },
      nb::scope(tensor_type), nb::name("__dlpack_device__"), nb::is_method());
  nb::cpp_function_def(
      [](const Tensor& tensor) -> std::uintptr_t {
        if (tensor.device().type == DeviceType::Meta) return 0;
        const std::shared_ptr<void> memory = share_memory(relabelled(tensor, tensor.dtype()));
        // The caller may write through the address later, so no transformed copy may be kept.
        impl(tensor).storage->value()->buffer->keep_derived(make_ref<Counted>());
        return reinterpret_cast<std::uintptr_t>(memory.get());
      },
      nb::scope(tensor_type), nb::name("data_ptr"), nb::is_method(),
      "The address of the first element, for comparing with another's. A write may move it: to keep it, use DLPack.");
  module.def("from_dlpack", import_array, "ext_tensor"_a, nb::kw_only(), "device"_a = nb::none(), "copy"_a = nb::none(),
             "A tensor that shares the memory of another library's array, or of a DLPack capsule.");
}};

}  // namespace
}  // namespace treadle::python
