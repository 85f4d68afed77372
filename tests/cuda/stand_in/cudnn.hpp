#pragma once

#include <cudnn.h>

#include <array>
#include <map>

#include "stand_in.hpp"

namespace stand_in {

/// An array of a graph of cuDNN's.
struct GraphArray {
  treadle::DType dtype = treadle::DType::Float32;
  std::array<std::int64_t, 4> sizes{};
  std::array<std::int64_t, 4> strides{};
  void* memory = nullptr;

  std::size_t at(std::int64_t n, std::int64_t c, std::int64_t h, std::int64_t w) const {
    return n * strides[0] + c * strides[1] + h * strides[2] + w * strides[3];
  }
  std::size_t extent() const { return at(sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1) + 1; }
};

/// What a descriptor, and those that it refers to, say about the work.
struct GraphWork {
  /// By Treadle's roles.
  std::map<int, GraphArray> arrays;
  /// The role of a convolution's result.
  int result = -1;
  std::array<std::int64_t, 2> padding{}, stride{}, dilation{};
  bool uses_tensor_cores = false;
  bool is_causal = false;
  float scale = 0;
};

void convolve(const GraphWork& work);
void attend(const GraphWork& work);

}  // namespace stand_in
