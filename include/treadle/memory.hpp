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

/// All the bytes of the tensor's storage, as a view of uint8.
Tensor storage_bytes(const Tensor& tensor);

/// Moves the storage of a CPU tensor to memory that forked children share, unless it is there already or is empty.
void share_with_processes(const Tensor& tensor);
/// The file descriptor of such memory, which the storage owns; -1 for any other storage.
int shared_descriptor(const Tensor& tensor);
/// The first `bytes` of an open file as uint8, shared with every process that maps it. The descriptor is duplicated.
Tensor map_shared(int descriptor, int64_t bytes);

}  // namespace treadle
