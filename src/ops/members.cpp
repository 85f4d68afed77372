// The rows for what are members of `Tensor` in C++: conversions, and its flags for autograd.

#include "core/fail.hpp"
#include "door/table.hpp"
#include "ops/memory_format.hpp"
#include "tensor/order.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle {
namespace {

bool is_contiguous(const Tensor& x, std::string_view memory_format) {
  return x.is_contiguous(memory_format_named(memory_format));
}
Tensor set_requires_grad(const Tensor& x, bool requires_grad) { return x.requires_grad_(requires_grad); }
void retain_grad(const Tensor& x) { x.retain_grad(); }
Tensor data_of(const Tensor& x) { return x.data(); }
Tensor new_leaf(const Tensor& x) { return x.detach().requires_grad_(); }

/// `x` if it has the format, as far as its strides say, and is not the `original` that is to be copied.
Tensor finish(const Tensor& x, const Tensor& original, bool copy, std::string_view memory_format) {
  const MemoryFormat format = memory_format_named(memory_format);
  if (!x.is_same(original)) return format == MemoryFormat::Preserve ? x : with_layout(x, layout_like(x, format));
  return copy || (format != MemoryFormat::Preserve && format != format_of(x)) ? clone(x, format) : x;
}

Tensor convert(const Tensor& x, std::optional<Device> device, std::optional<DType> dtype, bool copy,
               std::string_view memory_format) {
  // Converted where the narrower of the two is the one that travels.
  const bool narrows = dtype && itemsize(*dtype) < itemsize(x.dtype());
  const Tensor moved = (narrows ? x.to(*dtype) : x).to(device.value_or(x.device())).to(dtype.value_or(x.dtype()));
  return finish(moved, x, copy, memory_format);
}
Tensor to_dtype(const Tensor& x, DType dtype, bool copy, std::string_view memory_format) {
  return convert(x, {}, dtype, copy, memory_format);
}
Tensor to_match(const Tensor& x, const Tensor& other, bool copy, std::string_view memory_format) {
  return convert(x, other.device(), other.dtype(), copy, memory_format);
}
Tensor type_as(const Tensor& x, const Tensor& other) { return to_match(x, other, false, {}); }
Tensor to_cpu(const Tensor& x, std::string_view memory_format) { return finish(x.cpu(), x, false, memory_format); }

Tensor to_cuda(const Tensor& x, std::optional<Device> device, std::string_view memory_format) {
  if (device && device->type != DeviceType::Cuda) fail("{} is not a CUDA device", *device);
  return finish(x.to(device.value_or(DeviceType::Cuda)), x, false, memory_format);
}

template <DType kDType>
Tensor as(const Tensor& x, std::string_view memory_format) {
  return finish(x.to(kDType), x, false, memory_format);
}

const table::Rows kRows{
    table::op<is_contiguous>("(input, memory_format=None)", kMethod,
                             "Whether the elements lie in row-major order, or in that format, with no gaps."),
    table::op<set_requires_grad>("requires_grad_(input, requires_grad=True)", kMethod,
                                 "Sets whether this leaf gets gradients."),
    table::op<retain_grad>("(input)", kMethod, "Makes a tensor that is no leaf keep its gradient."),
    table::op<data_of>("data(input)", 0, "As detach, and writes to it are hidden from the check on saved tensors."),
    table::op<new_leaf>("leaf(input)", 0, "The same elements, as a new leaf that requires grad."),
    table::op<convert>("to(input, device=None, dtype=None, ~non_blocking=False, copy=False, *, memory_format=None)",
                       kMethod | kKeepsOrder, "On another device, in another dtype, or both."),
    table::op<to_dtype>("to(input, dtype, ~non_blocking=False, copy=False, *, memory_format=None)",
                        kMethod | kKeepsOrder, "In another dtype."),
    table::op<to_match>("to(input, other, ~non_blocking=False, copy=False, *, memory_format=None)",
                        kMethod | kKeepsOrder, "With the device and dtype of other."),
    table::op<type_as>("(input, other)", kMethod | kKeepsOrder, "With the device and dtype of other."),
    table::op<to_cpu>("cpu(input, memory_format=None)", kMethod | kKeepsOrder, "On the CPU."),
    table::op<to_cuda>("cuda(input, device=None, ~non_blocking=False, memory_format=None)", kMethod | kKeepsOrder,
                       "On a GPU."),
    table::op<as<DType::Bool>>("bool(input, memory_format=None)", kMethod | kKeepsOrder, "As bool."),
    table::op<as<DType::UInt8>>("byte(input, memory_format=None)", kMethod | kKeepsOrder, "As uint8."),
    table::op<as<DType::Int8>>("char(input, memory_format=None)", kMethod | kKeepsOrder, "As int8."),
    table::op<as<DType::Int16>>("short(input, memory_format=None)", kMethod | kKeepsOrder, "As int16."),
    table::op<as<DType::Int32>>("int(input, memory_format=None)", kMethod | kKeepsOrder, "As int32."),
    table::op<as<DType::Int64>>("long(input, memory_format=None)", kMethod | kKeepsOrder, "As int64."),
    table::op<as<DType::Float16>>("half(input, memory_format=None)", kMethod | kKeepsOrder, "As float16."),
    table::op<as<DType::BFloat16>>("bfloat16(input, memory_format=None)", kMethod | kKeepsOrder, "As bfloat16."),
    table::op<as<DType::Float32>>("float(input, memory_format=None)", kMethod | kKeepsOrder, "As float32."),
    table::op<as<DType::Float64>>("double(input, memory_format=None)", kMethod | kKeepsOrder, "As float64."),
    table::op<as<DType::Complex64>>("cfloat(input, memory_format=None)", kMethod | kKeepsOrder, "As complex64."),
    table::op<as<DType::Complex128>>("cdouble(input, memory_format=None)", kMethod | kKeepsOrder, "As complex128."),
};

}  // namespace
}  // namespace treadle
