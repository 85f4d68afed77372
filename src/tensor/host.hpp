#pragma once

#include "engine/value.hpp"
#include "treadle/tensor.hpp"

// Tensors and plain memory. Every device here has been resolved.

namespace treadle {

/// The computed elements of a contiguous tensor, on its device. They stay as they are for as long as this lives.
class Computed {
 public:
  explicit Computed(const Tensor& x);
  /// The first element. It may be written only if the tensor is new, from `uninitialized`.
  std::byte* data() const { return buffer().data() + offset_; }
  /// For a device without addresses: where the first element is, in bytes.
  const Buffer& buffer() const { return *value_->buffer; }
  std::size_t offset() const { return offset_; }

 private:
  Ref<engine::Value> value_;
  std::size_t offset_;
};

/// A row-major tensor whose memory exists already. It is on the CPU, unless it has no elements.
Tensor uninitialized(const Shape& shape, DType dtype, Device device);
/// Any byte but 0 is a true bool.
Tensor upload(const void* data, const Shape& shape, DType dtype, Device device);

}  // namespace treadle
