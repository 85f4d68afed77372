#pragma once

#include "tensor/impl.hpp"

// How views and in-place writes fit into the autograd graph.

namespace treadle {

/// A view of `x` that has no derivative yet, but knows its base.
Tensor make_view(const Tensor& x, Layout layout);

/// Gives `view`, which lies anywhere in the storage of `x`, its derivative with respect to `x`.
Tensor derived_from_storage(Tensor view, const Tensor& x);

/// A view with the conjugates of a complex `x`, or the negatives of a real one.
Tensor negated_view(const Tensor& x);

/// The parts of the complex `z` along a new last dimension, and the reverse, whose strides are not checked.
Tensor pairs_view(const Tensor& z);
Tensor complex_view(const Tensor& pairs);

/// Gives `x` the layout and the history of `view`, which shows each of its elements once.
void become_view(const Tensor& x, const Tensor& view);

/// Takes `x` out of the autograd graph.
void detach_in_place(const Tensor& x);

/// The gradient of a tensor of `shape`, given that of the view `view` of its row-major elements.
Tensor unview(const Tensor& gradient, const Layout& view, const Shape& shape);

/// Whether a write has changed the history of the tensor's base since the tensor got its own.
inline bool is_stale_view(const TensorImpl& tensor) {
  if (!tensor.base.defined()) return false;
  const TensorImpl& base = impl(tensor.base);
  return base.history_epoch != tensor.history_epoch && base.storage == tensor.storage;
}
void refresh_view_history(const Tensor& tensor);

/// Fails if autograd would have to follow a write of `source` to `target`, but cannot.
void require_tracked_write(const Tensor& target, const Operand& source);

/// `target[...] = source` with PyTorch's checks, the version count and the history. `source` broadcasts to `target`,
/// and is on its device. `name` is that of the derivative; without one, `source` has the target's shape and dtype, and
/// its history becomes the target's.
void assign(const Tensor& target, const Operand& source, const char* name = nullptr);

}  // namespace treadle
