#pragma once

#include <library_types.h>

#include <memory>

#include "backends/cuda/lowering.hpp"

namespace treadle::cuda {

/// For a floating or complex dtype.
inline cudaDataType data_type(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CUDA_R_16F;
    case DType::BFloat16: return CUDA_R_16BF;
    case DType::Float32: return CUDA_R_32F;
    case DType::Float64: return CUDA_R_64F;
    case DType::Complex64: return CUDA_C_32F;
    default: return CUDA_C_64F;
  }
}

/// The address of `value`, 0 or 1, in the type in which the libraries scale results of a real `dtype`.
inline const void* scale(DType dtype, int value) {
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  return dtype == DType::Float64 ? static_cast<const void*>(kDoubles + value) : kFloats + value;
}

/// A descriptor that a library has made, and frees with `destroy` once the last copy is gone.
template <class T>
std::shared_ptr<T> adopt(T* descriptor, auto destroy) {
  return {descriptor, [destroy](T* doomed) {
            if (!is_forked()) destroy(doomed);
          }};
}

}  // namespace treadle::cuda
