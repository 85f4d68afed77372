#pragma once

#include "core/base.hpp"
#include "ir/primitive.hpp"
#include "treadle/tensor.hpp"

// The one mechanism behind every op that reads or writes elements by position.

namespace treadle {

/// Where the elements of a selection lie along one dimension of the tensor that they are picked from.
struct Coordinate {
  /// Int64 positions that are known to be in range. If it is undefined, the position is that along `axis` itself.
  Tensor index;
  /// A dimension of the selection. The last dimension of `index` lines up with it, and `index` broadcasts.
  int64_t axis = 0;
};

/// Elements of a tensor, arranged in `shape`. An element may occur more than once.
struct Selection {
  Shape shape;
  /// One for each dimension of the tensor.
  SmallVector<Coordinate, 4> coordinates;

  /// All of a tensor of `shape`, but for dimension `dim`, which the dimensions of `index` replace.
  static Selection slices(const Shape& shape, int64_t dim, const Tensor& index);
  /// One element for each of `index`, at the same position but along `dim`.
  static Selection elements(int64_t dim, const Tensor& index);
};

/// The selected elements of `x`. `name` is that of the derivative.
Tensor take(const char* name, const Tensor& x, const Selection& selection);

/// A change to the selected elements of a tensor.
struct Edit {
  /// Of the derivative.
  const char* name;
  Selection selection;
  /// Has the tensor's dtype and device, and broadcasts to the selection.
  Tensor values;
  /// Only Assign and Add have derivatives, and take every dtype.
  ir::Combine combine = ir::Combine::Assign;
};

/// A copy of `x` with the edit made.
Tensor put(const Tensor& x, const Edit& edit);
/// Makes the edit in place, at a cost in proportion to the selection.
const Tensor& put_(const Tensor& x, const Edit& edit);

/// Where a negative index counts from the end, and where it is an error.
enum class Negative : std::uint8_t { Wraps, Fails };

/// The integer tensor `index` as the positions of a `Coordinate` for dimension `dim` of `x`.
Tensor checked_index(const Tensor& index, const Tensor& x, int64_t dim, Negative negative, ErrorKind kind);

/// The row-major positions of the elements that are not zero, as a vector.
Tensor nonzero_positions(const Tensor& x);
/// Row-major `positions` in `shape` as one tensor of coordinates for each dimension.
Tensors unravel(const Tensor& positions, const Shape& shape);

}  // namespace treadle
