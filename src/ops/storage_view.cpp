// Views that address the storage itself: by strides of the caller's choice, or as another dtype.

#include "ops/memory_format.hpp"
#include "ops/support.hpp"
#include "tensor/bytes.hpp"
#include "tensor/order.hpp"
#include "tensor/views.hpp"
#include "tensor/whereabouts.hpp"

namespace treadle {
namespace {

/// The bytes that a storage needs for this view of it.
int64_t bytes_needed(const Layout& layout, DType dtype) {
  check_shape(layout.shape);
  if (layout.strides.size() != layout.shape.size())
    fail("the strides {} do not fit the shape {}", layout.strides, layout.shape);
  const std::optional<int64_t> elements = checked_extent(layout);
  if (!elements)
    fail("the strides {} and the offset {} must not be negative, nor so large", layout.strides, layout.offset);
  return *elements * static_cast<int64_t>(itemsize(dtype));
}

/// Whether each run of `count` elements along the last dimension starts at a multiple of `count`.
bool has_aligned_runs(const Layout& layout, int64_t count) {
  bool is_aligned = layout.offset % count == 0;
  for (std::size_t d = 0; d + 1 < layout.shape.size(); ++d)
    is_aligned &= layout.strides[d] % count == 0 || layout.shape[d] == 1;
  return is_aligned;
}

}  // namespace

Tensor as_strided(const Tensor& input, const Shape& size, const Strides& stride,
                  std::optional<int64_t> storage_offset) {
  TREADLE_OP(input, size, stride, storage_offset);
  Layout layout{size, stride, storage_offset.value_or(input.storage_offset())};
  const int64_t needed = bytes_needed(layout, input.dtype());
  if (const int64_t held = impl(input).storage->byte_count(); needed > held) {
    fail("sizes {}, strides {} and offset {} are out of bounds: they need {} bytes, and the storage has {}", size,
         stride, layout.offset, needed, held);
  }
  return derived_from_storage(make_view(input, std::move(layout)), input);
}

Tensor view_dtype(const Tensor& input, DType dtype) {
  TREADLE_OP_NAMED("view", input, dtype);
  require_resolved(input);
  const auto from = static_cast<int64_t>(itemsize(input.dtype()));
  const auto to = static_cast<int64_t>(itemsize(dtype));
  Layout layout = layout_of(input);
  if (from == to) return alias_as(input, dtype, std::move(layout));
  if (input.dim() == 0) fail("a tensor of no dimensions cannot be seen as {}, which has another size", dtype);
  if (layout.strides.back() != 1)
    fail("to see {} as {}, the last stride must be 1, but the strides are {}", input.dtype(), dtype, layout.strides);
  if (to > from && (layout.shape.back() % (to / from) != 0 || !has_aligned_runs(layout, to / from))) {
    fail("to see {} as {}, the last size of {}, the offset {} and the other strides of {} must be divisible by {}",
         input.dtype(), dtype, layout.shape, layout.offset, layout.strides, to / from);
  }
  for (int64_t& stride : layout.strides) stride = stride * from / to;
  layout.strides.back() = 1;
  layout.shape.back() = layout.shape.back() * from / to;
  layout.offset = layout.offset * from / to;
  bytes_needed(layout, dtype);
  return alias_as(input, dtype, std::move(layout));
}

Tensor view_as_real(const Tensor& input) {
  TREADLE_OP(input);
  if (!is_complex(input.dtype())) fail("expects a complex tensor, not one of {}", input.dtype());
  require_resolved(input);
  return pairs_view(input);
}

Tensor view_as_complex(const Tensor& input) {
  TREADLE_OP(input);
  if (input.dim() == 0 || input.size(-1) != 2) fail("the last size must be 2, but the shape is {}", input.shape());
  if (input.dtype() != DType::Float32 && input.dtype() != DType::Float64)
    fail("the parts must be float32 or float64, not {}", input.dtype());
  if (input.strides().back() != 1 || !has_aligned_runs(layout_of(input), 2)) {
    fail("the last stride must be 1, and the others and the offset even, but they are {} and {}; use contiguous()",
         input.strides(), input.storage_offset());
  }
  require_resolved(input);
  return complex_view(input);
}

const Tensor& set_(const Tensor& input, const Tensor& source, int64_t storage_offset, const Shape& size,
                   const Strides& stride) {
  forbid_while_tracing("set_");
  const OpCall call("set_");
  if (wants_grad(input) || wants_grad(source)) fail("it has no derivative, but a tensor requires grad; use no_grad()");
  if (source.device() != input.device())
    fail("a tensor on {} cannot be set to a storage on {}", input.device(), source.device());
  const int64_t start = source.storage_offset() * static_cast<int64_t>(itemsize(source.dtype()));
  const auto width = static_cast<int64_t>(itemsize(input.dtype()));
  if (start % width != 0) fail("byte {} of a storage is not the start of a {} element", start, input.dtype());
  check_shape(size);
  Layout layout{size, stride.empty() ? Layout::dense(size).strides : stride, storage_offset};
  bytes_needed(layout, input.dtype());
  layout.offset += start / width;
  const Tensor view = alias_as(source, input.dtype(), layout);
  grow_storage(view, bytes_needed(layout, input.dtype()));
  // It costs nothing there, and spares each read a look at the storage's own dtype.
  if (const WriteTurn turn(view); impl(view).storage->value()->is_exposed()) adopt_dtype(view);
  drop_followers(input);
  input.set_data(view);
  return input;
}

const Tensor& resize_(const Tensor& input, const Shape& size, MemoryFormat format) {
  TREADLE_WRITING_OP(input, size, to_string(format));
  if (size == input.shape() && format == MemoryFormat::Contiguous) return input;
  if (input.requires_grad()) fail("cannot resize a tensor that requires grad");
  check_shape(size);
  Layout layout = dense_in_format(size, format);
  layout.offset = input.storage_offset();
  grow_storage(input, bytes_needed(layout, input.dtype()));
  impl(input).layout = std::move(layout);
  return input;
}

namespace {

Tensor resize(const Tensor& input, const Shape& size, std::string_view memory_format) {
  return resize_(input, size, memory_format_named(memory_format, MemoryFormat::Contiguous));
}
Tensor resize_as(const Tensor& input, const Tensor& other, std::string_view memory_format) {
  const MemoryFormat format = memory_format_named(memory_format, MemoryFormat::Contiguous);
  return resize_(input, other.shape(), format == MemoryFormat::Preserve ? format_of(other) : format);
}

const table::Rows kRows{
    table::op<as_strided>("(input, size, stride, storage_offset=None)", kBoth,
                          "Any view of the storage; the offset counts from its start."),
    table::op<view_as_real>("(input)", kFunction, "A view with the parts along a new last dimension."),
    table::op<view_as_complex>("(input)", kFunction, "The reverse of view_as_real."),
    table::op<resize>("resize_(input, *size, memory_format=None)", kMethod,
                      "Takes a new shape over the same storage, which grows if it has to."),
    table::op<resize_as>("resize_as_(input, the_template, *, memory_format=None)", kMethod,
                         "resize_ to the shape of the_template."),
};

}  // namespace
}  // namespace treadle
