#pragma once

#include <nanobind/ndarray.h>

#include "binding.hpp"
#include "core/base.hpp"
#include "treadle/memory.hpp"

namespace treadle::python {

inline nb::dlpack::dtype dlpack_dtype(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  constexpr Code kCodes[] = {Code::Bool, Code::Int, Code::Float, Code::Complex};
  Code code = kCodes[static_cast<int>(kind_of(dtype))];
  if (is_unsigned(dtype)) code = Code::UInt;
  if (dtype == DType::BFloat16) code = Code::Bfloat;
  // DLPack numbers its 8-bit floats in another order.
  constexpr std::uint8_t kFloat8Codes[] = {10, 12, 11, 13, 14};
  if (is_float8(dtype)) return {kFloat8Codes[static_cast<int>(dtype) - static_cast<int>(DType::Float8E4M3FN)], 8, 1};
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * itemsize(dtype)), 1};
}

/// The elements of `tensor`, which stay shared while the array lives, for `Framework`.
template <class Framework>
nb::ndarray<Framework> shared_array(const Tensor& tensor, nb::dlpack::device device) {
  using Memory = std::shared_ptr<void>;
  auto* memory = new Memory(share_memory(tensor));
  const nb::capsule owner(memory, [](void* held) noexcept { delete static_cast<Memory*>(held); });
  const SmallVector<std::size_t, 6> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<Framework>(memory->get(), shape.size(), shape.data(), owner, tensor.strides().data(),
                                dlpack_dtype(tensor.dtype()), device.device_type, device.device_id);
}

}  // namespace treadle::python
