#include "core/geometry.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace treadle {

std::string detail::to_string(const Shape& shape) {
  std::string text = "[";
  for (std::size_t d = 0; d < shape.size(); ++d) text += (d == 0 ? "" : ", ") + std::to_string(shape[d]);
  return text + "]";
}

Layout Layout::dense(const Shape& shape) {
  Layout layout{shape, shape, 0};
  int64_t stride = 1;
  for (std::size_t d = shape.size(); d-- > 0;) {
    layout.strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return layout;
}

bool Layout::is_contiguous() const {
  int64_t expected = 1;
  bool in_order = true;
  for (std::size_t d = shape.size(); d-- > 0;) {
    in_order &= shape[d] == 1 || strides[d] == expected;
    expected *= shape[d];
  }
  return in_order || expected == 0;
}

int64_t wrap_dim(int64_t dim, int64_t rank) {
  rank = std::max<int64_t>(rank, 1);
  if (dim < -rank || dim >= rank) fail(ErrorKind::Index, "dimension {} is out of range [{}, {}]", dim, -rank, rank - 1);
  return dim < 0 ? dim + rank : dim;
}

Dims wrap_dims(const Dims& dims, int64_t rank) {
  Dims wrapped;
  if (dims.empty()) {
    for (int64_t d = 0; d < rank; ++d) wrapped.push_back(d);
    return wrapped;
  }
  for (const int64_t dim : dims) wrapped.push_back(wrap_dim(dim, rank));
  std::sort(wrapped.begin(), wrapped.end());
  const int64_t* repeated = std::adjacent_find(wrapped.begin(), wrapped.end());
  if (repeated != wrapped.end()) fail("dimension {} appears more than once in {}", *repeated, dims);
  return rank == 0 ? Dims() : wrapped;
}

void check_shape(const Shape& shape) {
  if (shape.size() > kMostShapeDimensions)
    fail("{} dimensions are more than the limit of {}", shape.size(), kMostShapeDimensions);
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail("the shape {} has a negative size", shape);
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMostShapeElements) {
      fail("the shape {} has too many elements", shape);
    }
  }
}

int64_t numel(const Shape& shape, int64_t first, int64_t last) {
  int64_t count = 1;
  for (int64_t d = first; d < last; ++d) count *= shape[d];
  return count;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const bool a_is_longer = a.size() >= b.size();
  Shape result = a_is_longer ? a : b;
  const Shape& shorter = a_is_longer ? b : a;
  const std::size_t lead = result.size() - shorter.size();
  bool grew = false;
  for (std::size_t d = 0; d < shorter.size(); ++d) {
    int64_t& size = result[lead + d];
    if (size == shorter[d] || shorter[d] == 1) continue;
    if (size != 1) fail("cannot broadcast {} with {}: the sizes differ at dimension {}", a, b, lead + d);
    size = shorter[d];
    grew = true;
  }
  if (grew) check_shape(result);
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  return std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](int64_t size, int64_t wanted) { return size == wanted || size == 1; });
}

Strides broadcast_strides(const Layout& layout, const Shape& shape) {
  Strides strides(shape.size(), 0);
  const std::size_t lead = shape.size() - layout.shape.size();
  for (std::size_t d = 0; d < layout.shape.size(); ++d) {
    if (layout.shape[d] == shape[lead + d]) strides[lead + d] = layout.strides[d];
  }
  return strides;
}

std::optional<Strides> reshaped_strides(const Layout& layout, const Shape& shape) {
  if (layout.is_contiguous()) return Layout::dense(shape).strides;
  // Each evenly spaced run of the old layout has to be covered exactly by some of the new dimensions.
  const Layout runs = coalesce(layout);
  Strides strides(shape.size(), 0);
  std::size_t run = runs.shape.size() - 1;
  int64_t covered = 1;
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (covered == runs.shape[run] && shape[d] != 1) {
      --run;
      covered = 1;
    }
    strides[d] = covered * runs.strides[run];
    covered *= shape[d];
    if (runs.shape[run] % covered != 0) return std::nullopt;
  }
  return strides;
}

Layout coalesce(const Layout& layout) {
  Layout merged{{}, {}, layout.offset};
  for (std::size_t d = 0; d < layout.shape.size(); ++d) {
    const int64_t size = layout.shape[d];
    if (size == 1) continue;
    if (!merged.shape.empty() && merged.strides.back() == size * layout.strides[d]) {
      merged.shape.back() *= size;
      merged.strides.back() = layout.strides[d];
    } else {
      merged.shape.push_back(size);
      merged.strides.push_back(layout.strides[d]);
    }
  }
  if (merged.shape.empty()) return {{1}, {1}, layout.offset};
  return merged;
}

int64_t extent(const Layout& layout) {
  if (numel(layout.shape) == 0) return 0;
  int64_t last = layout.offset;
  for (std::size_t d = 0; d < layout.shape.size(); ++d) last += (layout.shape[d] - 1) * layout.strides[d];
  return last + 1;
}

std::optional<int64_t> checked_extent(const Layout& layout) {
  const auto is_in_range = [](int64_t number) { return number >= 0 && number <= kMostShapeElements; };
  int64_t last = layout.offset;
  for (std::size_t d = 0; d < layout.shape.size() && is_in_range(last); ++d) {
    const int64_t steps = std::max<int64_t>(layout.shape[d] - 1, 0);
    if (!is_in_range(layout.strides[d]) || (steps > 0 && layout.strides[d] > kMostShapeElements / steps))
      return std::nullopt;
    last += steps * layout.strides[d];
  }
  return is_in_range(last) ? std::optional(extent(layout)) : std::nullopt;
}

namespace {

bool has_lines(const Layout& layout, std::size_t along, std::size_t across) {
  return (layout.shape[along] == 1 || layout.strides[along] == 1) &&
         (layout.shape[across] == 1 || layout.strides[across] >= layout.shape[along]);
}

}  // namespace

bool is_matrix(const Layout& layout) {
  const std::size_t last = layout.shape.size() - 1;
  return has_lines(layout, last, last - 1) || has_lines(layout, last - 1, last);
}

bool is_column_major(const Layout& layout) {
  const std::size_t last = layout.shape.size() - 1;
  return !has_lines(layout, last, last - 1) && has_lines(layout, last - 1, last);
}

bool may_overlap_itself(const Layout& layout) {
  if (layout.is_contiguous()) return false;
  SmallVector<std::pair<int64_t, int64_t>, 6> by_stride;
  for (std::size_t d = 0; d < layout.shape.size(); ++d) {
    if (layout.shape[d] > 1) by_stride.push_back({layout.strides[d], layout.shape[d]});
  }
  std::sort(by_stride.begin(), by_stride.end());
  int64_t reach = 0;
  for (const auto& [stride, size] : by_stride) {
    if (stride <= reach) return true;
    reach += (size - 1) * stride;
  }
  return false;
}

}  // namespace treadle
