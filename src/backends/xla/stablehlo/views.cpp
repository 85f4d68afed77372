#include "backends/xla/stablehlo/views.hpp"

#include <algorithm>

#include "core/geometry.hpp"

// A view is peeled from its largest stride down: the last dimension of an array is cut to size * stride elements and
// split into [size, stride]. The offset is spent at the first cut that drops anything, so no assumption is made on it.

namespace treadle::xla::hlo {
namespace {

/// A write whose slices would move more than this many elements for each that it changes is scattered.
constexpr int64_t kSparseWrite = 16;

/// The dimensions of a view that move through memory, by falling stride.
struct Walk {
  explicit Walk(const Layout& layout) {
    for (int64_t d = 0; d < std::ssize(layout.shape); ++d) {
      if (layout.shape[d] > 1 && layout.strides[d] != 0) dims.push_back(d);
    }
    order = first_dims(std::ssize(dims));
    const auto step = [&](int64_t i) { return std::abs(layout.strides[dims[i]]); };
    std::ranges::sort(order, [&](int64_t a, int64_t b) { return step(a) != step(b) ? step(a) > step(b) : a < b; });
    Layout sorted;
    for (const int64_t i : order) {
      if (layout.strides[dims[i]] < 0) {
        backwards.push_back(std::ssize(shape));
        behind += (layout.shape[dims[i]] - 1) * step(i);
      }
      shape.push_back(layout.shape[dims[i]]);
      sorted.strides.push_back(step(i));
    }
    sorted.shape = shape;
    levels = coalesce(sorted);
    if (levels.strides.back() != 1) {
      levels.shape.push_back(1);
      levels.strides.push_back(1);
    }
  }

  /// The elements that the levels from `first` on span.
  int64_t span(std::size_t first) const {
    int64_t elements = 1;
    for (std::size_t i = first; i < levels.shape.size(); ++i) elements += (levels.shape[i] - 1) * levels.strides[i];
    return elements;
  }

  /// Whether each level fits between two steps of the one above.
  bool is_nested() const {
    for (std::size_t i = 1; i < levels.shape.size(); ++i) {
      if (span(i) > levels.strides[i - 1]) return false;
    }
    return true;
  }

  /// The elements in the first cut from an array of `count`.
  int64_t first_cut(int64_t count) const {
    std::size_t level = 0;
    for (; level + 1 < levels.shape.size() && count == levels.shape[level] * levels.strides[level]; ++level)
      count = levels.strides[level];
    return numel(levels.shape, 0, static_cast<int64_t>(level)) * span(level);
  }

  /// Of the view, in its own order.
  Shape dims;
  /// Positions in `dims`, by falling stride.
  Shape order;
  /// The sizes in that order, and which of them have a negative stride.
  Shape shape;
  Shape backwards;
  /// How far the lowest element lies before the first.
  int64_t behind = 0;
  /// Coalesced, and ending with a stride of 1.
  Layout levels;
};

/// Pads or crops the end of the last dimension.
Array resize(const Array& x, int64_t length) {
  if (length <= x.shape.back()) return narrow(x, x.rank() - 1, 0, length);
  const Shape zeros(x.rank(), 0);
  Shape after = zeros;
  after.back() = length - x.shape.back();
  return pad(x, constant(*x.builder, 0, x.dtype), zeros, after, zeros);
}

Array split(const Array& x, int64_t size, int64_t stride) {
  Shape shape = x.shape;
  shape.back() = size;
  shape.push_back(stride);
  return reshape(resize(x, size * stride), shape);
}

/// An `offset` that is spent is empty.
Array read_levels(Array x, const Walk& walk, Offset offset) {
  for (std::size_t level = 0;; ++level) {
    const int64_t size = walk.levels.shape[level];
    const int64_t stride = walk.levels.strides[level];
    const int64_t span = walk.span(level);
    if (offset && x.shape.back() != size * stride) {
      if (x.shape.back() != span) x = narrow(x, x.rank() - 1, offset(), span);
      offset = nullptr;
    }
    if (level + 1 == walk.levels.shape.size()) return resize(x, size);
    x = split(x, size, stride);
  }
}

Array write_levels(const Array& x, const Walk& walk, std::size_t level, const Offset& offset, const Array& source) {
  const int64_t size = walk.levels.shape[level];
  const int64_t stride = walk.levels.strides[level];
  const int64_t span = walk.span(level);
  const int64_t last = x.rank() - 1;
  const bool is_last = level + 1 == walk.levels.shape.size();
  if (x.shape.back() == size * stride)
    return is_last ? source : reshape(write_levels(split(x, size, stride), walk, level + 1, offset, source), x.shape);

  const Array start = offset ? offset() : constant(*x.builder, 0, DType::Int32);
  if (is_last) return replace(x, last, start, source);
  const Array part = resize(narrow(x, last, start, span), size * stride);
  return replace(x, last, start, resize(write_levels(part, walk, level, nullptr, source), span));
}

/// Where each run of the last level starts.
Array run_starts(const Walk& walk, const Array& offset) {
  const Shape shape(walk.levels.shape.begin(), walk.levels.shape.end() - 1);
  Array starts = broadcast(offset, shape);
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    const auto stride = static_cast<double>(walk.levels.strides[d]);
    starts = starts + iota(*offset.builder, offset.dtype, shape, d) * like(starts, stride);
  }
  return starts;
}

Array as_column(const Array& starts, const Array& base) {
  return reshape(convert(starts, index_dtype(base.count())), {starts.count(), 1});
}

}  // namespace

Array read_view(const Array& base, const Layout& layout, const Offset& offset) {
  const Walk walk(layout);
  const Offset lowest_offset = [&] {
    const Array first = offset();
    return walk.behind == 0 ? first : first - like(first, static_cast<double>(walk.behind));
  };
  Array x = base;
  if (!walk.is_nested()) {
    x = gather_runs(base, run_starts(walk, lowest_offset()), walk.levels.shape.back());
  } else if (numel(walk.shape) != base.count()) {
    x = read_levels(flatten(base), walk, lowest_offset);
  }
  Shape inverse = walk.order;
  for (std::size_t i = 0; i < inverse.size(); ++i) inverse[walk.order[i]] = static_cast<int64_t>(i);
  x = transpose(reverse(reshape(x, walk.shape), walk.backwards), inverse);
  return x.count() == numel(layout.shape) ? reshape(x, layout.shape) : broadcast(x, layout.shape, walk.dims);
}

Array write_view(const Array& base, const Layout& layout, const Offset& offset, const Array& source) {
  const Walk walk(layout);
  Shape moving;
  for (const int64_t dim : walk.dims) moving.push_back(layout.shape[dim]);
  const Array sorted = transpose(reshape(source, moving), walk.order);
  if (walk.is_nested() && walk.first_cut(base.count()) <= kSparseWrite * source.count())
    return write_levels(flatten(base), walk, 0, offset, reshape(sorted, walk.levels.shape));
  return scatter_runs(base, run_starts(walk, offset()), sorted, ir::Combine::Assign);
}

Array gather_runs(const Array& base, const Array& starts, int64_t length) {
  return op("gather", {flatten(base), as_column(starts, base)}, {base.dtype, {starts.count(), length}},
            "dimension_numbers = #stablehlo.gather<offset_dims = [1], start_index_map = [0], index_vector_dim = 1>, "
            "slice_sizes = " +
                list({length}));
}

Array scatter_runs(const Array& base, const Array& starts, const Array& runs, ir::Combine how) {
  using enum ir::Combine;
  const char* extreme = how == Max ? "maximum" : "minimum";
  Region combine = combiner(how == Add ? "add" : (how == Multiply ? "multiply" : extreme), base.dtype);
  if (how == Assign) combine.body = [](const Arrays& pair) { return Arrays{pair[1]}; };
  const Array rows = reshape(runs, {starts.count(), runs.count() / starts.count()});
  return op("scatter", {flatten(base), as_column(starts, base), rows}, {base.dtype, {base.count()}},
            "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], "
            "scatter_dims_to_operand_dims = [0], index_vector_dim = 1>",
            {combine});
}

}  // namespace treadle::xla::hlo
