#include "tensor/bytes.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "engine/doubts.hpp"
#include "engine/engine.hpp"
#include "tensor/batching.hpp"
#include "tensor/host.hpp"
#include "tensor/primitives.hpp"

namespace treadle {
namespace {

using engine::Value;
using ir::Prim;

int64_t size_of(DType dtype) { return static_cast<int64_t>(itemsize(dtype)); }

/// Whether values of different dtypes can share a buffer there.
bool has_untyped_memory(Device device) { return engine::has_addresses(device.type) || device.type == DeviceType::Meta; }

bool are_parts_of(DType part, DType whole) { return is_complex(whole) && real_dtype(whole) == part; }

Tensor view_of(const Ref<Value>& value, DType dtype, Layout layout, Device device) {
  return tensor_over(make_ref<Storage>(value), std::move(layout), dtype, device);
}

/// Only a `Copy` may read through negative strides.
Tensor forwards(const Tensor& x) {
  const bool goes_back = std::ranges::any_of(x.strides(), [](int64_t stride) { return stride < 0; });
  return goes_back ? prim::unary(Prim::Copy, x) : x;
}

Tensor negation_of(const Tensor& x) {
  if (!is_complex(x.dtype())) return prim::unary(Prim::Neg, x);
  return prim::binary(Prim::Complex, prim::unary(Prim::Real, x), negation_of(prim::unary(Prim::Imag, x)),
                      real_dtype(x.dtype()));
}

/// The complex numbers that `layout` finds in the real value of `x`.
Tensor joined_parts(const Tensor& x, Layout layout, DType real) {
  for (int64_t& stride : layout.strides) stride *= 2;
  layout.offset *= 2;
  const Tensor real_parts = forwards(alias_as(x, real, layout));
  ++layout.offset;
  return prim::binary(Prim::Complex, real_parts, forwards(alias_as(x, real, layout)), real);
}

/// The real `x`, if its elements are all real parts or all imaginary parts of its complex value.
Tensor one_part(const Tensor& x, DType complex) {
  Layout layout = layout_of(x);
  for (std::size_t d = 0; d < layout.shape.size(); ++d) {
    if (layout.shape[d] > 1 && layout.strides[d] % 2 != 0) return {};
    layout.strides[d] /= 2;
  }
  const Prim part = layout.offset % 2 == 0 ? Prim::Real : Prim::Imag;
  layout.offset /= 2;
  return prim::unary(part, forwards(alias_as(x, complex, std::move(layout))));
}

/// A vector with the bytes of the vector `from`, on a device whose arrays are typed.
Tensor retyped_copy(const Tensor& from, DType dtype) {
  const Shape shape{from.numel() * size_of(from.dtype()) / size_of(dtype)};
  if (size_of(dtype) == 1 && size_of(from.dtype()) == 1) return prim::cast(from, dtype);
  if (are_parts_of(from.dtype(), dtype))
    return joined_parts(from, {shape, {1}, from.storage_offset() / 2}, from.dtype());
  if (are_parts_of(dtype, from.dtype())) {
    Tensor parts = prim::empty(shape, dtype, from.device());
    prim::write(prim::alias(parts, {from.shape(), {2}, 0}), prim::unary(Prim::Real, from));
    prim::write(prim::alias(parts, {from.shape(), {2}, 1}), prim::unary(Prim::Imag, from));
    return parts;
  }
  return upload(Computed(prim::transfer(from, kCpu)).data(), shape, dtype, from.device());
}

/// A value of `dtype` in the memory of `value`; null if that is not aligned for it.
Ref<Value> in_same_memory(const Value& value, DType dtype, Device device) {
  const std::byte* address = engine::materialize(value).data();
  if (reinterpret_cast<std::uintptr_t>(address) % alignment_of(dtype, device) != 0) return nullptr;
  auto typed = make_ref<Value>(native_dtype(dtype), Storage::bytes_in(value) / size_of(dtype), value.buffer);
  typed->doubt = value.doubt;
  return typed;
}

/// `x` over a copy of just the stretch of its value that it lies in.
Tensor over_retyped_stretch(const Tensor& x, DType held) {
  Layout layout = layout_of(x);
  int64_t first = layout.offset;
  int64_t last = layout.offset;
  for (std::size_t d = 0; d < layout.shape.size(); ++d)
    (layout.strides[d] < 0 ? first : last) += (layout.shape[d] - 1) * layout.strides[d];
  const int64_t own = size_of(x.dtype());
  const int64_t grain = std::max(own, size_of(held));
  const int64_t start = first * own / grain * grain;
  const int64_t length = round_up((last + 1) * own, grain) - start;
  const Tensor stretch = alias_as(x, held, {{length / size_of(held)}, {1}, start / size_of(held)});
  layout.offset -= start / own;
  return alias_as(retyped_copy(stretch, native_dtype(x.dtype())), x.dtype(), std::move(layout));
}

/// `x` over a value of its own dtype, with the bytes of each example of its batched `value`.
Tensor over_retyped_examples(const Tensor& x, const Value& value) {
  const int64_t bytes = Storage::bytes_in(value);
  if (bytes % size_of(x.dtype()) != 0) fail("vmap: an example of {} bytes cannot be viewed as {}", bytes, x.dtype());
  const Examples& examples = *examples_of(value);
  const Layout all = Layout::dense(with_sizes_of(examples.levels, {bytes / size_of(x.dtype())}));
  return prim::alias(as_examples(view_of(examples.all, x.dtype(), all, x.device()), examples.levels), layout_of(x));
}

}  // namespace

Tensor alias_as(const Tensor& x, DType dtype, Layout layout) {
  Tensor view = prim::alias(x, std::move(layout));
  impl(view).dtype = dtype;
  impl(view).is_negated = false;
  return view;
}

Layout split_elements(Layout layout, int64_t parts) {
  for (int64_t& stride : layout.strides) stride *= parts;
  layout.offset *= parts;
  layout.shape.push_back(parts);
  layout.strides.push_back(1);
  return layout;
}

Tensor bytes_of(const Tensor& x) { return alias_as(x, DType::UInt8, split_elements(layout_of(x), size_of(x.dtype()))); }

Tensor whole_storage(const Tensor& x) {
  const Ref<Value> value = impl(x).storage->value();
  return alias_as(x, value->dtype, Layout::dense({value->size}));
}

void require_resolved(const Tensor& x) {
  if (!impl(x).is_negated) return;
  const bool is_conjugate = is_complex(x.dtype());
  fail("the tensor is a {} view of its memory; call resolve_{}() first", is_conjugate ? "conjugated" : "negated",
       is_conjugate ? "conj" : "neg");
}

Tensor decoded(const Tensor& x, const Ref<Value>& value) {
  const DType dtype = x.dtype();
  const Device device = x.device();
  if (x.numel() == 0) return uninitialized(x.shape(), dtype, device);
  Tensor held = view_of(value, dtype, layout_of(x), device);
  if (has_elements_of(*value, x)) return held;
  if (impl(x).is_negated) return negation_of(forwards(held));
  if (dtype == DType::Bool) return prim::cast(forwards(relabelled(held, DType::UInt8)), dtype);
  if (are_parts_of(value->dtype, dtype)) return joined_parts(held, layout_of(x), value->dtype);
  if (are_parts_of(dtype, value->dtype)) {
    if (Tensor part = one_part(held, value->dtype); part.defined()) return part;
  }
  if (value->examples) return over_retyped_examples(held, *value);
  if (!has_untyped_memory(device)) return over_retyped_stretch(held, value->dtype);
  if (const Ref<Value> typed = in_same_memory(*value, dtype, device))
    return view_of(typed, dtype, layout_of(x), device);
  const Tensor aligned = alias_as(prim::unary(Prim::Copy, bytes_of(held)), dtype, Layout::dense(x.shape()));
  return decoded(aligned, impl(aligned).storage->value());
}

bool adopt_dtype(const Tensor& x) {
  Storage& storage = *impl(x).storage;
  const DType dtype = x.dtype();
  const Device device = x.device();
  if (has_elements_of(*storage.value(), x)) return true;
  if (dtype == DType::Bool || impl(x).is_negated || storage.byte_count() % size_of(dtype) != 0) return false;
  if (const Ref<Value> value = storage.value(); value->examples) {
    storage.assign(impl(over_retyped_examples(x, *value)).storage->value());
    return true;
  }
  if (!has_untyped_memory(device)) {
    storage.assign(impl(retyped_copy(whole_storage(x), native_dtype(dtype))).storage->value());
    return true;
  }
  // Pending readers of the old value would make the next write copy all of the new one.
  engine::flush(device, engine::FlushCause::Read);
  Ref<Value> typed = in_same_memory(*storage.value(), dtype, device);
  if (!typed) return false;
  storage.assign(std::move(typed));
  return true;
}

void grow_storage(const Tensor& x, int64_t bytes) {
  const WriteTurn turn(x);
  Storage& storage = *impl(x).storage;
  if (bytes <= storage.byte_count()) return;
  if (storage.value()->is_exposed()) {
    fail("a storage of {} bytes cannot grow to {}, since NumPy, another library or another process shares it",
         storage.byte_count(), bytes);
  }
  const DType dtype = bytes % size_of(x.dtype()) == 0 && adopt_dtype(x) ? x.dtype() : DType::UInt8;
  const Layout old = Layout::dense({storage.byte_count() / size_of(dtype)});
  const Tensor grown = prim::fill({bytes / size_of(dtype)}, 0, native_dtype(dtype), x.device());
  prim::write(prim::alias(grown, old), alias_as(x, grown.dtype(), old));
  storage.assign(impl(grown).storage->value());
}

}  // namespace treadle
