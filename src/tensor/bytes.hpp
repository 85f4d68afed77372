#pragma once

#include "tensor/impl.hpp"

// A storage is bytes, and each view has its own dtype. Back ends work on typed arrays, so the storage's value has the
// dtype that it was last written in, and a view of another dtype reads it through `decoded`.
//
// A bool value holds only 0 and 1. Bytes that may be anything, as exposed ones may, are kept as uint8, and so a bool
// view of them converts as it reads.

namespace treadle {

/// A view of the storage of `x`, outside the graph, whose layout counts elements of `dtype`, as they are stored. The
/// layout is not checked.
Tensor alias_as(const Tensor& x, DType dtype, Layout layout);
/// `x` seen as another dtype of the same size.
inline Tensor relabelled(const Tensor& x, DType dtype) { return alias_as(x, dtype, layout_of(x)); }
/// The layout in which each element is split into `parts` smaller ones, along a new last dimension.
Layout split_elements(Layout layout, int64_t parts);
/// The bytes of each element of `x`, along a new last dimension.
Tensor bytes_of(const Tensor& x);
/// All of the storage of `x` as a vector, in the dtype of its value.
Tensor whole_storage(const Tensor& x);

/// Fails if `x` is a negated view, whose stored bytes are not its elements.
void require_resolved(const Tensor& x);

/// The elements that `x` has in `value`, only to be read, as a tensor whose value has its dtype.
Tensor decoded(const Tensor& x, const Ref<engine::Value>& value);

/// Gives the storage's value the dtype of `x`, so that primitives can write to it. That cannot be done if its bytes are
/// no whole number of aligned elements, for bool, or for a negated view. The caller has the turn.
bool adopt_dtype(const Tensor& x);

/// Makes the storage of `x` at least `bytes` long. The new ones are zero.
void grow_storage(const Tensor& x, int64_t bytes);

/// What the address of an element must be a multiple of. A GPU loads a complex number whole.
inline std::size_t alignment_of(DType dtype, Device device) {
  return itemsize(device.is_cpu() ? real_dtype(dtype) : dtype);
}

}  // namespace treadle
