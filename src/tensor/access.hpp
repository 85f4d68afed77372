#pragma once

#include "core/base.hpp"
#include "treadle/tensor.hpp"

// The side of a `Tensor` that users do not see.

namespace treadle {

struct detail::TensorAccess {
  static Tensor handle_to(Ref<TensorHeader> header) { return Tensor(std::move(header)); }
  static TensorHeader& header(const Tensor& tensor) { return tensor.header(); }
  static const Layout& layout(const Tensor& tensor) { return tensor.layout(); }
};

/// What all copies of the handle share, so its address identifies the tensor.
inline detail::TensorHeader& header_of(const Tensor& tensor) { return detail::TensorAccess::header(tensor); }

/// To a trace, this is a read of all the sizes.
inline const Layout& layout_of(const Tensor& tensor) { return detail::TensorAccess::layout(tensor); }

}  // namespace treadle
