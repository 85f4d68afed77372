#include "tensor/primitives.hpp"

#include <algorithm>

#include "core/diagnostics.hpp"
#include "core/draws.hpp"
#include "core/element.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "engine/engine.hpp"
#include "tensor/batching.hpp"
#include "tensor/bytes.hpp"
#include "tensor/sources.hpp"
#include "tensor/stored_dtypes.hpp"

namespace treadle::prim {
namespace {

using engine::Value;

const Shape kNoDimensions;

const Shape& shape_of(const Operand& operand) { return operand.is_tensor() ? operand.tensor().shape() : kNoDimensions; }

Tensor map_one(Prim prim, const Tensor& x, DType result) {
  Sources sources;
  sources.add(x);
  return prim == Prim::Copy ? sources.apply(x.device(), prim, x.shape(), result)
                            : sources.map(x.device(), prim, x.shape(), result);
}

DType computed_in(Prim prim, DType dtype) {
  if (dtype == DType::Float32) [[likely]]
    return dtype;
  const bool is_logic = ir::info(prim).domain == ir::Domain::Bits;
  if (!is_native(dtype)) [[unlikely]] {
    if (is_float8(dtype) && ir::is_comparison(prim)) return DType::Float32;
    const bool ignores_sign =
        is_logic || prim == Prim::Eq || prim == Prim::Ne || prim == Prim::Add || prim == Prim::Sub || prim == Prim::Mul;
    if (dtype == DType::UInt64 && ignores_sign) return DType::Int64;
  }
  return dtype == DType::Bool && is_logic ? dtype : arithmetic_dtype(dtype);
}

Scalar rounded_to(DType dtype, const Scalar& number) {
  Opaque<16> element{};
  store_element(&element, dtype, number);
  return load_element(&element, dtype);
}

Tensor binary_as_it_is(Prim prim, const Operand& a, const Operand& b, DType dtype) {
  const Device device = common_device({a, b});
  const Shape shape = broadcast_shapes(shape_of(a), shape_of(b));
  Sources sources;
  sources.add(a, dtype, shape, device);
  sources.add(b, dtype, shape, device);
  const DType result = ir::is_comparison(prim) ? DType::Bool : dtype;
  return sources.map(device, prim, shape, prim == Prim::Complex ? complex_dtype(dtype) : result);
}

Tensor reduce_range(Prim prim, const Tensor& x, int64_t first, int64_t last) {
  const ir::Fold fold{numel(x.shape(), 0, first), numel(x.shape(), first, last), numel(x.shape(), last, x.dim())};
  Shape shape = x.shape();
  std::fill(shape.begin() + first, shape.begin() + last, 1);
  Sources sources;
  sources.add(x);
  return sources.apply(x.device(), prim, shape, x.dtype(), fold.attributes());
}

SmallVector<Tensor, 4> record_call(Device device, Prim prim, std::span<const engine::Source> sources,
                                   const SmallVector<ResultType, 4>& results, const ir::Attributes& attributes) {
  forbid_while_tracing();
  SmallVector<Ref<Value>, 4> values(results.size(), nullptr);
  SmallVector<engine::ResultType, 4> types;
  for (const ResultType& result : results) {
    check_shape(result.shape);
    types.push_back({&result.shape, native_dtype(result.dtype)});
  }
  record_examples(device, prim, sources, {types.data(), types.size()}, attributes, values.data());
  SmallVector<Tensor, 4> tensors;
  for (std::size_t i = 0; i < results.size(); ++i)
    tensors.push_back(tensor_of(std::move(values[i]), results[i].shape, results[i].dtype, device));
  return tensors;
}

/// A bool view of bytes converts what it reads, which for a `Gather` would be all of them.
bool is_bool_over_bytes(const Tensor& x) {
  return x.dtype() == DType::Bool && impl(x).storage->value()->dtype != DType::Bool;
}

}  // namespace

Device common_device(std::initializer_list<Operand> operands) {
  const Tensor* decider = nullptr;
  for (const Operand& operand : operands) {
    if (!operand.is_tensor() || !operand.tensor().defined()) continue;
    const Tensor& x = operand.tensor();
    if (x.device().is_cpu() && x.dim() == 0) continue;
    if (decider && decider->device() != x.device()) {
      if (const Placement* placement = Placement::current()) return placement->device;
      fail("expected all tensors on the same device, but {} is on {} and {} is on {}; move one with .to(\"{}\")",
           decider->shape(), decider->device(), x.shape(), x.device(),
           x.device().is_cpu() ? decider->device() : x.device());
    }
    decider = &x;
  }
  return decider ? decider->device() : kCpu;
}

Tensor empty(const Shape& shape, DType dtype, Device device) {
  check_shape(shape);
  return Sources().apply(engine::resolve(device), Prim::Empty, shape, dtype);
}

Tensor fill(const Shape& shape, const Scalar& value, DType dtype, Device device) {
  check_shape(shape);
  const bool has_parts = is_complex(dtype);
  Sources sources;
  sources.add(value, real_dtype(dtype), shape);
  if (has_parts) sources.add(value.imag(), real_dtype(dtype), shape);
  return sources.apply(engine::resolve(device), has_parts ? Prim::Complex : Prim::Copy, shape, dtype);
}

Tensor iota(const Shape& shape, DType dtype, Device device) {
  check_shape(shape);
  return Sources().apply(engine::resolve(device), Prim::Iota, shape, dtype);
}

Tensor random_bits(const Shape& shape, DType dtype, Device device, const Generator& generator) {
  const Levels levels = levels_that_draw_apart();
  const Shape all = with_sizes_of(levels, shape);
  check_shape(all);
  device = engine::resolve(device);
  const Generator::State state = reserve_draws(generator, numel(all));
  Sources sources;
  sources.add(state.seed, DType::Int64, all);
  sources.add(state.counter, DType::Int64, all);
  return as_examples(sources.apply(device, Prim::Random, all, dtype), levels);
}

Tensor copy(const Tensor& x) {
  forbid_while_tracing();
  Ref<Value> value = impl(x).storage->value();
  // Values are immutable, so two storages can share one.
  if (covers(x, *value) && !value->is_exposed()) return tensor_of(std::move(value), x.shape(), x.dtype(), x.device());
  return map_one(Prim::Copy, x, x.dtype());
}

Tensor dense(const Tensor& x) { return x.is_contiguous() ? x : copy(x); }

Tensor cast(const Tensor& x, DType dtype) {
  const DType from = x.dtype();
  if (from == dtype) return x;
  if (is_complex(dtype)) {
    if (!is_complex(from)) return binary_as_it_is(Prim::Complex, x, 0, real_dtype(dtype));
    return binary_as_it_is(Prim::Complex, unary(Prim::Real, x), unary(Prim::Imag, x), real_dtype(dtype));
  }
  if (is_complex(from)) {
    const Tensor real = cast(unary(Prim::Real, x), dtype);
    return dtype == DType::Bool ? binary(Prim::Or, real, unary(Prim::Imag, x), dtype) : real;
  }
  if (!is_native(from) || !is_native(dtype)) return cast_stored(x, dtype);
  const bool needs_float = (is_half(from) && dtype != DType::Float32) || (is_half(dtype) && from != DType::Float32);
  return map_one(Prim::Cast, needs_float ? map_one(Prim::Cast, x, DType::Float32) : x, dtype);
}

Tensor alias(const Tensor& x, Layout layout) {
  forbid_while_tracing();
  const TensorImpl& source = impl(x);
  Tensor view = tensor_over(source.storage, std::move(layout), source.dtype, source.device);
  impl(view).hides_writes = source.hides_writes;
  impl(view).is_negated = source.is_negated;
  return view;
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  std::optional<Strides> strides = reshaped_strides(layout_of(x), shape);
  return strides ? alias(x, {shape, *std::move(strides), x.storage_offset()}) : alias(copy(x), Layout::dense(shape));
}

Tensor unary(Prim prim, const Tensor& x) {
  if (prim == Prim::Copy) return map_one(prim, x, x.dtype());
  if (prim == Prim::Real || prim == Prim::Imag) return map_one(prim, x, real_dtype(x.dtype()));
  if (is_complex(x.dtype())) fail(ErrorKind::NotImplemented, "{} is not supported", x.dtype());
  const DType wide = computed_in(prim, x.dtype());
  return wide == x.dtype() ? map_one(prim, x, wide) : cast(map_one(prim, cast(x, wide), wide), x.dtype());
}

Tensor binary(Prim prim, const Operand& a, const Operand& b, DType dtype) {
  if (is_complex(dtype)) fail(ErrorKind::NotImplemented, "{} is not supported", dtype);
  const DType wide = computed_in(prim, dtype);
  if (wide == dtype) return binary_as_it_is(prim, a, b, dtype);
  // Arithmetic takes a number at the wider precision, as PyTorch's does, but `half == 0.1` rounds it first.
  const bool rounds_numbers = ir::is_comparison(prim) && is_floating(dtype);
  Tensor narrowed[2];
  const auto narrow = [&](const Operand& x, Tensor& storage) -> Operand {
    if (!x.is_tensor()) return rounds_numbers ? rounded_to(dtype, x.scalar()) : x.scalar();
    if (x.tensor().dim() == 0 && is_half(dtype) && !rounds_numbers) return x;
    return storage = cast(x.tensor(), dtype);
  };
  Tensor result = binary_as_it_is(prim, narrow(a, narrowed[0]), narrow(b, narrowed[1]), wide);
  return ir::is_comparison(prim) || prim == Prim::Complex ? result : cast(result, dtype);
}

Tensor select(const Tensor& condition, const Operand& a, const Operand& b, DType dtype) {
  const Device device = common_device({condition, a, b});
  const Shape shape = broadcast_shapes(condition.shape(), broadcast_shapes(shape_of(a), shape_of(b)));
  Sources sources;
  sources.add(condition, DType::Bool, shape, device);
  sources.add(a, dtype, shape, device);
  sources.add(b, dtype, shape, device);
  return sources.map(device, Prim::Select, shape, dtype);
}

Tensor reduce(Prim prim, const Tensor& x, const Dims& dims) {
  if (is_complex(x.dtype())) fail(ErrorKind::NotImplemented, "{} is not supported", x.dtype());
  Shape shape = x.shape();
  for (const int64_t dim : dims) shape[dim] = 1;
  if (x.numel() == 0) return fill(shape, prim == Prim::ReduceProd ? 1 : 0, x.dtype(), x.device());
  if (shape == x.shape()) return copy(x);
  // Each run of neighbouring dimensions is one fold, the innermost first. Those of size 1 are part of any run.
  Tensor result = cast(x, arithmetic_dtype(x.dtype()));
  for (int64_t last = x.dim(); last > 0; --last) {
    if (shape[last - 1] == x.shape()[last - 1]) continue;
    int64_t first = last - 1;
    while (first > 0 && shape[first - 1] == 1) --first;
    result = reduce_range(prim, result, first, last);
    last = first + 1;
  }
  return cast(result, x.dtype());
}

SmallVector<Tensor, 4> call(Prim prim, std::initializer_list<std::reference_wrapper<const Tensor>> operands,
                            const SmallVector<ResultType, 4>& results, const ir::Attributes& attributes) {
  const Tensor& first = *operands.begin();
  if (prim == Prim::Gather && is_bool_over_bytes(first)) [[unlikely]] {
    const Tensor bytes = relabelled(first, DType::UInt8);
    return {
        cast(call(prim, {bytes, operands.begin()[1]}, {{results[0].shape, DType::UInt8}}, attributes)[0], DType::Bool)};
  }
  Device device = first.device();
  for (const Tensor& operand : operands) {
    if (operand.device() == device) continue;
    device = common_device({first, operand});
    if (Placement::current()) break;
  }
  const engine::Source decider{.dtype = native_dtype(first.dtype()), .shape = &first.shape()};
  const bool falls_back = !engine::backend(device).supports(prim, {&decider, 1}, attributes);
  const Device host = falls_back ? kCpu : device;
  SmallVector<Tensor, 3> ready;
  for (const Tensor& operand : operands) {
    ready.push_back(operand);
    Tensor& x = ready.back();
    if (x.device() != host) x = Placement::current() ? Placement::current()->bring(x, host) : transfer(x, host);
    if (!(prim == Prim::Matmul ? is_matrix(layout_of(x)) : x.is_contiguous())) x = copy(x);
  }
  Sources sources;
  for (const Tensor& operand : ready) sources.add(operand);
  SmallVector<Tensor, 4> tensors = record_call(host, prim, sources.list_for(prim, attributes), results, attributes);
  if (falls_back) {
    ++counters().fallbacks;
    for (Tensor& tensor : tensors) tensor = transfer(tensor, device);
  }
  return tensors;
}

Composite::Composite(Prim prim, const Tensors& operands, const ir::Attributes& attributes)
    : prim_(prim), device_(operands[0].device()), attributes_(attributes) {
  forbid_while_tracing();
  for (const Tensor& x : operands) {
    if (!x.defined()) {
      sources_.push_back({.shape = &kNoDimensions});
      continue;
    }
    values_.push_back(impl(x).storage->value());
    Value& value = *values_.back();
    if (x.device() != device_ || x.numel() == 0 || value.examples || !has_elements_of(value, x)) return;
    sources_.push_back(
        {&value, value.dtype, &x.shape(), covers(x, value) ? nullptr : &x.strides(), x.storage_offset()});
  }
  is_supported_ = engine::backend(device_).supports(prim, {sources_.data(), sources_.size()}, attributes);
}

Tensors Composite::record(const SmallVector<ResultType, 4>& results) const {
  const auto tensors = record_call(device_, prim_, {sources_.data(), sources_.size()}, results, attributes_);
  return {tensors.begin(), tensors.end()};
}

bool is_readable(const Tensor& x) { return x.device().type != DeviceType::Meta && !is_batched(x); }

}  // namespace treadle::prim
