#pragma once

#include "tensor/order.hpp"
#include "treadle/ops/creation.hpp"

namespace treadle {

/// `options` applied to a new tensor: its dtype, device and format where they are given, and `requires_grad`.
Tensor with_options(const Tensor& fresh, const TensorOptions& options);

/// A new tensor like `input`, in its order in memory too. `make` takes options, and gives a row-major one.
template <class Make>
Tensor make_like(const Tensor& input, const TensorOptions& options, const Make& make) {
  const Layout layout = layout_like(input, options.memory_format.value_or(MemoryFormat::Preserve));
  Tensor result = with_layout(make(options_like(input, {options.dtype, options.device})), layout);
  if (options.requires_grad) result.requires_grad_();
  return result;
}

}  // namespace treadle
