#pragma once

#include <memory>

#include "treadle/tensor.hpp"

// Sharing memory with other libraries. While an outside view lives, ops that touch the memory run at the call.

namespace treadle {

/// A tensor over memory that `owner` keeps alive. Nothing is copied. Strides must not be negative.
Tensor from_memory(void* data, const Shape& shape, const Strides& strides, DType dtype, Device device,
                   std::shared_ptr<void> owner);

/// The address of the tensor's first element, on its device. The memory stays valid, and stays the tensor's, for as
/// long as the pointer or a copy of it lives.
std::shared_ptr<void> share_memory(const Tensor& tensor);

}  // namespace treadle
