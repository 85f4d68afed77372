#pragma once

#include <algorithm>
#include <span>

#include "tensor/primitives.hpp"

// The order of a result's dimensions in memory, which is PyTorch's. A primitive's result is always dense and row-major,
// so a result of another order is computed with its dimensions permuted, and is a view that permutes them back.
//
// An order lists the dimensions from the one with the largest stride to the one with the smallest.

namespace treadle {

/// The order that operands with these strides give a result of `shape`. The first operand that has a say decides.
Dims order_of(const Shape& shape, std::span<const Strides> operands);
inline Dims order_of(const Layout& layout) { return order_of(layout.shape, {&layout.strides, 1}); }

Shape permuted(const Shape& numbers, const Dims& order);
inline Layout permuted(const Layout& layout, const Dims& order) {
  return {permuted(layout.shape, order), permuted(layout.strides, order), layout.offset};
}
/// The layout with no gaps that has this order.
Layout dense_in_order(const Shape& shape, const Dims& order);
/// Whether the strides are those of `Layout::dense`, in dimensions of size 1 too.
inline bool is_row_major(const Layout& layout) {
  int64_t stride = 1;
  for (std::size_t d = layout.shape.size(); d-- > 0; stride *= std::max<int64_t>(layout.shape[d], 1)) {
    if (layout.strides[d] != stride) return false;
  }
  return true;
}
/// Whether some order of the dimensions is contiguous.
bool is_dense(const Layout& layout);

/// Whether the outermost op is one whose result has the order of its operands, as an elementwise one's has. Any other,
/// and any derivative, can rely on the row-major results of the ops that it is composed of.
bool keeps_order();

/// While this lives, every result on this thread is row-major, as a program of format 1 expects.
class RowMajorResults {
 public:
  RowMajorResults();
  RowMajorResults(const RowMajorResults&) = delete;
  RowMajorResults& operator=(const RowMajorResults&) = delete;
  ~RowMajorResults();

  static bool is_active();

 private:
  bool was_active_;
};

/// The layout of a new tensor. Fails for `Preserve`, and for a format of another rank.
Layout dense_in_format(const Shape& shape, MemoryFormat format);
/// That of `x` itself if it is dense, and otherwise the dense one of its order.
Layout preserved_layout(const Tensor& x);
/// The layout of a new tensor of the shape of `x`. Only an op that keeps the order preserves it.
Layout layout_like(const Tensor& x, MemoryFormat format = MemoryFormat::Preserve);
/// A channels-last format if the strides of `x` are in its order, and otherwise `Contiguous`.
MemoryFormat format_of(const Tensor& x);

/// The elements of `x` in a new storage with the dense `layout`, outside the graph.
Tensor copy_with_layout(const Tensor& x, const Layout& layout);
/// An op's new `result`, with its history, moved to the dense `layout`.
Tensor with_layout(Tensor result, const Layout& layout);
/// The same for the format of the op's input.
Tensor in_format(MemoryFormat format, Tensor result);
/// The same for the order of an elementwise op's operands, where its parts would give another operand the first say.
Tensor in_order_of(std::initializer_list<Operand> operands, Tensor result);

/// The result of `convert`, which gives a new row-major tensor element for element, laid out like `x`.
template <class Convert>
Tensor in_memory_order(const Tensor& x, const Convert& convert) {
  if (is_row_major(layout_of(x))) return convert(x);
  Layout layout = layout_like(x);
  const Tensor converted = convert(prim::alias(x, permuted(layout_of(x), order_of(layout))));
  return prim::alias(prim::dense(converted), std::move(layout));
}

}  // namespace treadle
