#include <algorithm>

#include "ops/support.hpp"
#include "tensor/views.hpp"

namespace treadle {
namespace {

/// `shape` with its -1 worked out.
Shape complete(Shape shape, const Tensor& input) {
  const int64_t count = input.numel();
  const Shape asked = shape;
  int64_t* unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  if (std::count(shape.begin(), shape.end(), -1) > 0) fail("only one size of {} can be inferred", asked);
  check_shape(shape);
  if (unknown != shape.end() && numel(shape) > 0)
    *unknown = count / numel(shape);
  else if (unknown != shape.end() && count == 0)
    fail("the size -1 in {} is ambiguous for a tensor of no elements", asked);
  if (numel(shape) != count)
    fail("shape {} is invalid for an input of shape {}, which has {} elements", asked, input.shape(), count);
  return shape;
}

/// As in PyTorch, the dimensions of size 1 at the end of a view take the stride of one at the end of its input.
std::optional<Strides> viewed_strides(const Tensor& input, const Shape& shape) {
  std::optional<Strides> strides = reshaped_strides(layout_of(input), shape);
  if (strides && input.dim() > 0 && input.shape().back() == 1 && input.numel() > 0) {
    for (int64_t d = std::ssize(shape) - 1; d >= 0 && shape[d] == 1; --d) (*strides)[d] = input.strides().back();
  }
  return strides;
}

/// A view with the same elements in the same order.
Tensor reshaped_view(const char* name, const Tensor& input, Shape shape, Strides strides) {
  return Derivative(name, make_view(input, {std::move(shape), std::move(strides), input.storage_offset()}))
      .wrt(input, [shape = input.shape()](const Tensor& g) { return reshape(g, shape); });
}

Tensor permuted_view(const char* name, const Tensor& input, const Dims& order) {
  Layout layout = layout_of(input);
  Dims inverse = order;
  for (std::size_t d = 0; d < order.size(); ++d) {
    layout.shape[d] = input.shape()[order[d]];
    layout.strides[d] = input.strides()[order[d]];
    inverse[order[d]] = static_cast<int64_t>(d);
  }
  return Derivative(name, make_view(input, std::move(layout))).wrt(input, [inverse](const Tensor& g) {
    return permute(g, inverse);
  });
}

/// A view of some of the elements. `part` takes the layout of all of them to that of the view.
template <class Part>
Tensor partial_view(const char* name, const Tensor& input, const Part& part) {
  Tensor result = make_view(input, part(layout_of(input)));
  if (!wants_grad(input)) return result;
  return Derivative(name, std::move(result))
      .wrt(input, [view = part(Layout::dense(input.shape())), shape = input.shape()](const Tensor& g) {
        return unview(g, view, shape);
      });
}

void drop_dimension(Layout& layout, int64_t dim) {
  layout.shape.erase(dim);
  layout.strides.erase(dim);
}

int64_t existing_dim(const Tensor& input, int64_t dim) {
  if (input.dim() == 0) fail(ErrorKind::Index, "cannot be applied to a tensor of no dimensions");
  return wrap_dim(dim, input.dim());
}

}  // namespace

Tensor view(const Tensor& input, const Shape& shape) {
  TREADLE_OP(input, shape);
  Shape sizes = complete(shape, input);
  std::optional<Strides> strides = viewed_strides(input, sizes);
  if (!strides) {
    fail("view size {} is not compatible with the input's size {} and stride {}; use reshape() instead", sizes,
         input.shape(), input.strides());
  }
  return reshaped_view("ViewBackward0", input, std::move(sizes), *std::move(strides));
}

Tensor reshape(const Tensor& input, const Shape& shape) {
  TREADLE_OP(input, shape);
  Shape sizes = complete(shape, input);
  std::optional<Strides> strides = viewed_strides(input, sizes);
  if (strides) return reshaped_view("ViewBackward0", input, std::move(sizes), *std::move(strides));
  return Derivative("UnsafeViewBackward0", prim::reshape(input, sizes))
      .wrt(input, [shape = input.shape()](const Tensor& g) { return reshape(g, shape); });
}

Tensor flatten(const Tensor& input, int64_t start_dim, int64_t end_dim) {
  TREADLE_OP(input, start_dim, end_dim);
  const int64_t first = wrap_dim(start_dim, input.dim());
  const int64_t last = wrap_dim(end_dim, input.dim());
  if (first > last) fail("start_dim {} comes after end_dim {}", start_dim, end_dim);
  if (input.dim() == 0) return reshape(input, {1});
  if (first == last) return input;
  Shape shape(input.shape().begin(), input.shape().begin() + first);
  shape.push_back(numel(input.shape(), first, last + 1));
  for (int64_t d = last + 1; d < input.dim(); ++d) shape.push_back(input.shape()[d]);
  return reshape(input, shape);
}

Tensor unflatten(const Tensor& input, int64_t dim, const Shape& sizes) {
  TREADLE_OP(input, dim, sizes);
  dim = existing_dim(input, dim);
  if (sizes.empty()) fail("`sizes` must not be empty");
  const Shape parts = complete(sizes, prim::alias(input, Layout::dense({input.shape()[dim]})));
  Shape shape = input.shape();
  shape.erase(dim);
  for (const int64_t size : parts) shape.insert(dim++, size);
  return view(input, shape);
}

Tensor squeeze(const Tensor& input, const Dims& dim) {
  if (door::is_watched()) {
    const Tensor result = dim.empty() ? door::call("squeeze", {input}) : door::call("squeeze", {input, dim});
    // `Tensor::dim` tells no tracer that it was called.
    if (is_tracing()) current_tracer()->rank_read(result);
    return result;
  }
  const OpCall call("squeeze");
  const Dims dims = wrap_dims(dim, input.dim());
  Layout layout = layout_of(input);
  for (std::size_t i = dims.size(); i-- > 0;) {
    if (layout.shape[dims[i]] == 1) drop_dimension(layout, dims[i]);
  }
  return reshaped_view(dim.empty() ? "SqueezeBackward0" : "SqueezeBackward1", input, std::move(layout.shape),
                       std::move(layout.strides));
}

Tensor unsqueeze(const Tensor& input, int64_t dim) {
  TREADLE_OP(input, dim);
  dim = wrap_dim(dim, input.dim() + 1);
  Layout layout = layout_of(input);
  layout.strides.insert(dim, dim < input.dim() ? layout.shape[dim] * layout.strides[dim] : 1);
  layout.shape.insert(dim, 1);
  return reshaped_view("UnsqueezeBackward0", input, std::move(layout.shape), std::move(layout.strides));
}

Tensor permute(const Tensor& input, const Dims& dims) {
  TREADLE_OP(input, dims);
  if (std::ssize(dims) != input.dim()) fail("the order {} does not fit a tensor of shape {}", dims, input.shape());
  wrap_dims(dims, input.dim());
  Dims order = dims;
  for (int64_t& dim : order) dim = wrap_dim(dim, input.dim());
  return permuted_view("PermuteBackward0", input, order);
}

Tensor transpose(const Tensor& input, int64_t dim0, int64_t dim1) {
  TREADLE_OP(input, dim0, dim1);
  dim0 = wrap_dim(dim0, input.dim());
  dim1 = wrap_dim(dim1, input.dim());
  Layout layout = layout_of(input);
  if (dim0 != dim1) {
    std::swap(layout.shape[dim0], layout.shape[dim1]);
    std::swap(layout.strides[dim0], layout.strides[dim1]);
  }
  return Derivative("TransposeBackward0", make_view(input, std::move(layout)))
      .wrt(input, [dim0, dim1](const Tensor& g) { return transpose(g, dim0, dim1); });
}

Tensor t(const Tensor& input) {
  TREADLE_OP(input);
  if (input.dim() > 2) fail("expects at most 2 dimensions, but the shape is {}", input.shape());
  return named("TBackward0", transpose(input, 0, -1));
}

Tensor matrix_transpose(const Tensor& input) {
  const OpCall call("mT");
  if (input.dim() == 0) return input;
  if (input.dim() == 1) fail("expects at least 2 dimensions, but the shape is {}", input.shape());
  return transpose(input, -2, -1);
}

Tensor movedim(const Tensor& input, const Dims& source, const Dims& destination) {
  TREADLE_OP(input, source, destination);
  if (source.size() != destination.size())
    fail("the source {} and the destination {} differ in length", source, destination);
  const int64_t rank = input.dim();
  const Dims moved = source.empty() ? source : wrap_dims(source, rank);
  wrap_dims(destination, rank);
  Dims order = Shape(rank, -1);
  for (std::size_t i = 0; i < moved.size(); ++i) order[wrap_dim(destination[i], rank)] = wrap_dim(source[i], rank);
  for (int64_t d = 0; d < rank; ++d) {
    if (!std::binary_search(moved.begin(), moved.end(), d)) *std::find(order.begin(), order.end(), -1) = d;
  }
  return permuted_view("PermuteBackward0", input, order);
}

Tensor expand(const Tensor& input, const Shape& size) {
  TREADLE_OP(input, size);
  Shape shape = size;
  const int64_t lead = std::ssize(shape) - input.dim();
  for (int64_t d = 0; d < input.dim() && lead >= 0; ++d) {
    if (shape[lead + d] == -1) shape[lead + d] = input.shape()[d];
  }
  check_shape(shape);
  if (!broadcasts_to(input.shape(), shape)) fail("cannot expand a tensor of shape {} to {}", input.shape(), size);
  Strides strides = broadcast_strides(layout_of(input), shape);
  for (int64_t d = lead; input.dim() > 0 && d-- > 0;) {
    if (shape[d] == 1) strides[d] = shape[d + 1] * strides[d + 1];
  }
  return Derivative("ExpandBackward0", make_view(input, {std::move(shape), std::move(strides), input.storage_offset()}))
      .wrt(input, [](const Tensor& g) { return g; });
}

Tensors broadcast_tensors(const Tensors& tensors) {
  TREADLE_OP(tensors);
  Shape shape;
  for (const Tensor& tensor : tensors) shape = broadcast_shapes(shape, tensor.shape());
  Tensors results;
  for (const Tensor& tensor : tensors) results.push_back(tensor.shape() == shape ? tensor : expand(tensor, shape));
  return results;
}

Tensor slice(const Tensor& input, int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end, int64_t step) {
  TREADLE_OP(input, dim, start, end, step);
  dim = existing_dim(input, dim);
  if (step <= 0) fail(ErrorKind::Value, "step must be greater than zero, but is {}", step);
  const int64_t size = input.shape()[dim];
  const auto bound = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  const int64_t first = bound(start.value_or(0));
  const int64_t span = bound(end.value_or(size)) - first;
  return partial_view("SliceBackward0", input, [&](Layout layout) {
    layout.shape[dim] = span > 0 ? (span - 1) / step + 1 : 0;
    layout.offset += first * layout.strides[dim];
    // A step beyond the size moves nowhere, and may be too large for a stride.
    const bool fits = step <= size || layout.strides[dim] <= kMostShapeElements / step;
    layout.strides[dim] *= fits ? step : 1;
    return layout;
  });
}

Tensor narrow(const Tensor& input, int64_t dim, int64_t start, int64_t length) {
  TREADLE_OP(input, dim, start, length);
  if (input.dim() == 0) fail("cannot be applied to a tensor of no dimensions");
  const int64_t size = input.size(dim);
  if (start < -size || start > size) fail(ErrorKind::Index, "start {} is out of range for a size of {}", start, size);
  if (start < 0) start += size;
  if (length < 0 || length > size - start)
    fail("a length of {} from {} does not fit a size of {}", length, start, size);
  return slice(input, dim, start, start + length);
}

Tensor select(const Tensor& input, int64_t dim, int64_t index) {
  TREADLE_OP(input, dim, index);
  dim = existing_dim(input, dim);
  const int64_t size = input.shape()[dim];
  if (index < -size || index >= size)
    fail(ErrorKind::Index, "index {} is out of bounds for dimension {} with size {}", index, dim, size);
  return partial_view("SelectBackward0", input, [&](Layout layout) {
    layout.offset += (index < 0 ? index + size : index) * layout.strides[dim];
    drop_dimension(layout, dim);
    return layout;
  });
}

Tensor diagonal(const Tensor& input, int64_t offset, int64_t dim1, int64_t dim2) {
  TREADLE_OP(input, offset, dim1, dim2);
  dim1 = wrap_dim(dim1, input.dim());
  dim2 = wrap_dim(dim2, input.dim());
  if (dim1 == dim2) fail("the two dimensions must differ, but both are {}", dim1);
  offset = std::clamp(offset, -input.shape()[dim1], input.shape()[dim2]);
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  return partial_view("DiagonalBackward0", input, [&](Layout layout) {
    layout.offset += row * layout.strides[dim1] + column * layout.strides[dim2];
    layout.shape.push_back(std::min(layout.shape[dim1] - row, layout.shape[dim2] - column));
    layout.strides.push_back(layout.strides[dim1] + layout.strides[dim2]);
    drop_dimension(layout, std::max(dim1, dim2));
    drop_dimension(layout, std::min(dim1, dim2));
    return layout;
  });
}

Tensor unfold(const Tensor& input, int64_t dimension, int64_t size, int64_t step) {
  TREADLE_OP(input, dimension, size, step);
  const int64_t dim = wrap_dim(dimension, input.dim());
  const int64_t length = input.dim() == 0 ? 1 : input.shape()[dim];
  if (size < 0 || size > length) fail("a window of {} does not fit a size of {}", size, length);
  if (step <= 0) fail("step must be greater than zero, but is {}", step);
  if (input.dim() == 0) return slice(unsqueeze(input, 0), 0, 0, size);
  return partial_view("UnfoldBackward0", input, [&](Layout layout) {
    layout.shape.push_back(size);
    layout.strides.push_back(layout.strides[dim]);
    layout.shape[dim] = (length - size) / step + 1;
    layout.strides[dim] *= std::min(step, length + 1);
    return layout;
  });
}

namespace {

Tensor view_as(const Tensor& input, const Tensor& other) { return view(input, other.shape()); }
Tensor reshape_as(const Tensor& input, const Tensor& other) { return reshape(input, other.shape()); }
Tensor expand_as(const Tensor& input, const Tensor& other) { return expand(input, other.shape()); }

Tensor squeeze_all(const Tensor& input) { return squeeze(input); }
Tensor squeeze_given(const Tensor& input, const Dims& dim) {
  return dim.empty() ? view(input, input.shape()) : squeeze(input, dim);
}

/// The in-place form of a view of all the elements: `input` itself takes the new shape.
template <auto View, class... Arguments>
Tensor reshape_in_place(const Tensor& input, const Arguments&... arguments) {
  const GradMode recording(!input.is_leaf() || is_grad_enabled());
  become_view(input, View(input, arguments...));
  return input;
}

const table::Rows kRows{
    table::op<view>("(input, *size)", kMethod, "The same elements in another shape; one size may be -1."),
    table::op<view_dtype>("view(input, dtype)", kMethod, "The same bytes as elements of another dtype."),
    table::op<view_as>("(input, other)", kMethod, "A view with the shape of other."),
    table::op<reshape>("(input, *shape)", kBoth, "A view in another shape where one is possible, or else a copy."),
    table::op<reshape_as>("(input, other)", kMethod, "Reshapes to the shape of other."),
    table::op<flatten>("(input, start_dim=0, end_dim=-1)", kBoth, "Merges a range of dimensions."),
    table::op<unflatten>("(input, dim, sizes)", kBoth, "Splits one dimension into several."),
    table::op<squeeze_all>("squeeze(input)", kBoth, "Drops the dimensions of size 1."),
    table::op<squeeze_given>("squeeze(input, *dim)", kBoth, "Drops those of the given dimensions whose size is 1."),
    table::op<unsqueeze>("(input, dim)", kBoth, "Inserts a dimension of size 1."),
    table::op<permute>("(input, *dims)", kBoth, "Reorders the dimensions."),
    table::op<transpose>("transpose|swapdims(input, dim0, dim1)", kBoth, "Swaps two dimensions."),
    table::op<transpose>("swapaxes(input, axis0, axis1)", kBoth, "Swaps two dimensions."),
    table::op<t>("(input)", kBoth, "Transposes a matrix."),
    table::op<movedim>("movedim|moveaxis(input, source, destination)", kBoth, "Moves dimensions to new positions."),
    table::op<expand>("(input, *size)", kMethod, "Repeats dimensions of size 1 without copying."),
    table::op<expand>("broadcast_to(input, *size)", kBoth, "Repeats dimensions of size 1 without copying."),
    table::op<expand_as>("(input, other)", kMethod, "Expands to the shape of other."),
    table::op<broadcast_tensors>("(*tensors)", kFunction, "Expands all the tensors to one shape."),
    table::op<slice>("(input, dim, start=None, end=None, step=1)", 0, "Python's start:end:step in one dimension."),
    table::op<narrow>("(input, dim, start, length)", kBoth, "A range of one dimension."),
    table::op<select>("(input, dim, index)", kBoth, "One index of one dimension, which is dropped."),
    table::op<diagonal>("(input, offset=0, dim1=0, dim2=1)", kBoth, "A diagonal, as the last dimension."),
    table::op<unfold>("(input, dimension, size, step)", kMethod, "Every window along a dimension, as a new last one."),
    table::op<reshape_in_place<squeeze_all>>("squeeze_(input)", kMethod, "squeeze, in place."),
    table::op<reshape_in_place<squeeze_given, Dims>>("squeeze_(input, *dim)", kMethod, "squeeze, in place."),
    table::op<reshape_in_place<unsqueeze, int64_t>>("unsqueeze_(input, dim)", kMethod, "unsqueeze, in place."),
    table::op<reshape_in_place<transpose, int64_t, int64_t>>("transpose_(input, dim0, dim1)", kMethod,
                                                             "transpose, in place."),
    table::op<reshape_in_place<t>>("t_(input)", kMethod, "t, in place."),
};

}  // namespace
}  // namespace treadle
