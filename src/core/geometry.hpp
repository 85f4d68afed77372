#pragma once

#include <optional>

#include "core/base.hpp"
#include "treadle/shape.hpp"

// Arithmetic on shapes and strides.

namespace treadle {

/// The bounds of any shape. The bytes of that many elements of any dtype fit in 63 bits.
inline constexpr int64_t kMostShapeElements = int64_t{1} << 56;
inline constexpr std::size_t kMostShapeDimensions = 128;

/// `dim` in [0, rank), counting a negative one from the end. A scalar is taken to have one dimension.
int64_t wrap_dim(int64_t dim, int64_t rank);

/// `dims` wrapped and sorted, or all dimensions if it is empty. A repeated one is an error.
Dims wrap_dims(const Dims& dims, int64_t rank);

/// Refuses a negative size, and more elements than can be addressed.
void check_shape(const Shape& shape);

/// The product of the sizes in [first, last).
int64_t numel(const Shape& shape, int64_t first, int64_t last);

Shape broadcast_shapes(const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);
/// The strides with which `layout` is read as `shape`, to which it must broadcast.
Strides broadcast_strides(const Layout& layout, const Shape& shape);

/// The strides with which `layout` is read as `shape` in the same order, if there are any.
std::optional<Strides> reshaped_strides(const Layout& layout, const Shape& shape);

/// The same elements in the same order, in as few dimensions as possible, but at least one.
Layout coalesce(const Layout& layout);

/// The length of the shortest array that holds every element.
int64_t extent(const Layout& layout);

/// `extent` for a layout from outside, whose shape is sound. None if a stride or the offset is negative or too large.
std::optional<int64_t> checked_extent(const Layout& layout);

/// False only if no two elements can share an address.
bool may_overlap_itself(const Layout& layout);

/// Whether the last two dimensions have contiguous rows or columns that do not overlap, as BLAS wants.
bool is_matrix(const Layout& layout);
/// Whether that holds for their columns alone.
bool is_column_major(const Layout& layout);

}  // namespace treadle
