#include "treadle/ops/join.hpp"

#include <algorithm>

#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "tensor/views.hpp"

// Joining tensors and splitting them: each is the other's derivative.

namespace treadle {
namespace {

Layout part_of(Layout layout, int64_t dim, int64_t start, int64_t length) {
  layout.offset += start * layout.strides[dim];
  layout.shape[dim] = length;
  return layout;
}

/// Gives views that partition `input` along `dim` one derivative, so that the backward pass writes each element once.
Tensors with_joined_gradient(const char* name, const Tensor& input, Tensors parts, int64_t dim, const Shape& sizes) {
  joint_derivative(name, {input}, parts,
                   [dim, sizes, whole = input.shape()](const Tensors& gradients, const Needed& /*needed*/) {
                     const TensorOptions options = options_like(*std::ranges::find_if(gradients, &Tensor::defined));
                     Tensors pieces;
                     Shape shape = whole;
                     for (std::size_t i = 0; i < sizes.size(); ++i) {
                       shape[dim] = sizes[i];
                       pieces.push_back(gradients[i].defined() ? reshape(gradients[i], shape) : zeros(shape, options));
                     }
                     return Tensors{cat(pieces, dim)};
                   });
  return parts;
}

/// The result of `cat`, outside the graph. `first` is the first tensor that counts.
Tensor joined(const Tensors& tensors, int64_t dim, const Shape& sizes, const prim::ResultType& type,
              const Tensor& first) {
  const MemoryFormat format = format_of(first);
  const bool keeps_format = format != MemoryFormat::Contiguous && !RowMajorResults::is_active() &&
                            std::ranges::all_of(tensors, [&](const Tensor& x) { return format_of(x) == format; });
  if (tensors.size() == 2 && tensors[0].dtype() == tensors[1].dtype() && !keeps_format) {
    const prim::Composite whole(Prim::Concat, tensors, {dim});
    if (whole.is_supported()) return whole.record({type})[0];
  }
  Tensor result = prim::empty(type.shape, type.dtype, first.device());
  if (keeps_format) result = prim::alias(result, dense_in_format(type.shape, format));
  for (int64_t i = 0, start = 0; i < std::ssize(sizes); start += sizes[i++]) {
    prim::write(prim::alias(result, part_of(layout_of(result), dim, start, sizes[i])), tensors[i]);
  }
  return result;
}

int64_t size_to_split(const Tensor& input, int64_t dim) {
  if (input.dim() == 0) fail("expects a tensor of at least one dimension");
  return input.size(dim);
}

}  // namespace

Tensor cat(const Tensors& tensors, int64_t dim) {
  TREADLE_OP(tensors, dim);
  if (tensors.empty()) fail(ErrorKind::Value, "expected at least one tensor");
  // An empty vector goes with any shape, so that it can start an accumulation.
  const auto counts = [](const Tensor& x) { return x.dim() != 1 || x.numel() != 0; };
  const auto model = std::ranges::find_if(tensors, counts);
  const Tensor& first = model == tensors.end() ? tensors[0] : *model;
  if (first.dim() == 0) fail("tensors of no dimensions cannot be concatenated; use stack");
  dim = wrap_dim(dim, first.dim());

  Shape shape = first.shape();
  Shape sizes;
  DType dtype = first.dtype();
  for (const Tensor& x : tensors) {
    dtype = promote_types(dtype, x.dtype());
    if (x.dim() == first.dim()) shape[dim] = x.shape()[dim];
    if (counts(x) && x.shape() != shape) {
      fail("sizes must match except in dimension {}, but tensor {} is {} and another is {}", dim, sizes.size(),
           x.shape(), first.shape());
    }
    prim::common_device({first, x});
    sizes.push_back(counts(x) ? shape[dim] : 0);
  }
  shape[dim] = 0;
  for (const int64_t size : sizes) shape[dim] += size;

  Tensor result = joined(tensors, dim, sizes, {shape, dtype}, first);
  Needed skipped;
  for (const Tensor& x : tensors) skipped.push_back(!counts(x));
  joint_derivative("CatBackward0", tensors, {result},
                   [dim, sizes, skipped](const Tensors& gradients, const Needed& /*needed*/) {
                     Tensors parts = split_with_sizes(gradients[0], sizes, dim);
                     for (std::size_t i = 0; i < parts.size(); ++i) {
                       if (skipped[i]) parts[i] = reshape(parts[i], {0});
                     }
                     return parts;
                   });
  return result;
}

Tensor stack(const Tensors& tensors, int64_t dim) {
  TREADLE_OP(tensors, dim);
  if (tensors.empty()) fail("expected at least one tensor");
  Tensors slices;
  slices.reserve(tensors.size());
  for (const Tensor& x : tensors) {
    if (x.shape() != tensors[0].shape()) {
      fail("expects each tensor to be equal size, but entry 0 is {} and entry {} is {}", tensors[0].shape(),
           slices.size(), x.shape());
    }
    slices.push_back(unsqueeze(x, dim));
  }
  dim = wrap_dim(dim, slices[0].dim());
  if (dim == tensors[0].dim() || format_of(tensors[0]) == MemoryFormat::Contiguous)
    return named("StackBackward0", cat(slices, dim));
  return named("StackBackward0", unflatten(cat(tensors, dim), dim, {std::ssize(tensors), tensors[0].size(dim)}));
}

Tensors split_with_sizes(const Tensor& input, const Shape& sizes, int64_t dim) {
  TREADLE_OP(input, sizes, dim);
  const int64_t total = size_to_split(input, dim);
  dim = wrap_dim(dim, input.dim());
  Tensors parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(make_view(input, part_of(layout_of(input), dim, start, size)));
    start += size;
  }
  if (start != total || parts.size() != sizes.size()) fail("the sizes {} do not add up to {}", sizes, total);
  return with_joined_gradient("SplitBackward0", input, std::move(parts), dim, sizes);
}

Tensors split(const Tensor& input, int64_t split_size, int64_t dim) {
  TREADLE_OP(input, split_size, dim);
  const int64_t total = size_to_split(input, dim);
  if (split_size < 0 || (split_size == 0 && total > 0))
    fail("cannot split a size of {} into parts of {}", total, split_size);
  Shape sizes(total > 0 ? total / split_size : 1, std::min(split_size, total));
  if (total > 0 && total % split_size != 0) sizes.push_back(total % split_size);
  return split_with_sizes(input, sizes, dim);
}

Tensors chunk(const Tensor& input, int64_t chunks, int64_t dim) {
  TREADLE_OP(input, chunks, dim);
  const int64_t total = size_to_split(input, dim);
  if (chunks <= 0) fail("`chunks` must be greater than 0, but is {}", chunks);
  return total == 0 ? split_with_sizes(input, Shape(chunks, 0), dim) : split(input, (total - 1) / chunks + 1, dim);
}

Tensors unbind(const Tensor& input, int64_t dim) {
  TREADLE_OP(input, dim);
  const int64_t count = input.size(dim);
  dim = wrap_dim(dim, input.dim());
  Layout layout = layout_of(input);
  layout.shape.erase(dim);
  layout.strides.erase(dim);
  Tensors parts;
  parts.reserve(count);
  for (int64_t i = 0; i < count; ++i, layout.offset += input.strides()[dim]) parts.push_back(make_view(input, layout));
  return with_joined_gradient("UnbindBackward0", input, std::move(parts), dim, Shape(count, 1));
}

namespace {

constexpr const char* kEqualParts = "Views of one size; the last may be smaller.";
constexpr const char* kGivenParts = "Views of the given sizes.";

const table::Rows kRows{
    table::op<cat>("cat|concat|concatenate(tensors, dim=0)", kFunction, "Joins tensors along an existing dimension."),
    table::op<stack>("(tensors, dim=0)", kFunction, "Joins tensors of one shape along a new dimension."),
    table::op<split>("(tensor, split_size_or_sections, dim=0)", kFunction, kEqualParts),
    table::op<split_with_sizes>("split(tensor, split_size_or_sections, dim=0)", kFunction, kGivenParts),
    table::op<split>("(input, split_size, dim=0)", kMethod, kEqualParts),
    table::op<split_with_sizes>("split(input, split_size, dim=0)", kMethod, kGivenParts),
    table::op<split_with_sizes>("(input, split_sizes, dim=0)", kBoth, kGivenParts),
    table::op<chunk>("(input, chunks, dim=0)", kBoth, "At most chunks views of one size; the last may be smaller."),
    table::op<unbind>("(input, dim=0)", kBoth, "One view for each index of a dimension."),
};

}  // namespace
}  // namespace treadle
