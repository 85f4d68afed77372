#include "tensor/primitives.hpp"

#include <algorithm>

#include "core/diagnostics.hpp"
#include "core/draws.hpp"
#include "core/element.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "engine/engine.hpp"
#include "tensor/sources.hpp"

namespace treadle::prim {
namespace {

using engine::Value;

const Shape kNoDimensions;

const Shape& shape_of(const Operand& operand) { return operand.is_tensor() ? operand.tensor().shape() : kNoDimensions; }

Tensor map_one(Prim prim, const Tensor& x, DType result) {
  Sources sources;
  sources.add(x);
  return sources.apply(x.device(), prim, x.shape(), result);
}

DType computed_in(Prim prim, DType dtype) {
  const bool is_logic = prim >= Prim::Not && prim <= Prim::Xor;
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
  return sources.apply(device, prim, shape, prim == Prim::Complex ? complex_dtype(dtype) : result);
}

Tensor reduce_range(Prim prim, const Tensor& x, int64_t first, int64_t last) {
  const ir::Fold fold{numel(x.shape(), 0, first), numel(x.shape(), first, last), numel(x.shape(), last, x.dim())};
  Shape shape = x.shape();
  std::fill(shape.begin() + first, shape.begin() + last, 1);
  Sources sources;
  sources.add(x);
  return sources.apply(x.device(), prim, shape, x.dtype(), fold.attributes());
}

SmallVector<Tensor, 4> call_on(Device device, Prim prim, const SmallVector<Tensor, 3>& operands,
                               const SmallVector<ResultType, 4>& results, const ir::Attributes& attributes) {
  forbid_while_tracing();
  SmallVector<Ref<Value>, 4> values(results.size(), nullptr);
  SmallVector<engine::ResultType, 4> types;
  for (const ResultType& result : results) {
    check_shape(result.shape);
    types.push_back({&result.shape, result.dtype});
  }
  Sources sources;
  for (const Tensor& operand : operands) sources.add(operand);
  engine::record(device, prim, sources.list(), {types.data(), types.size()}, attributes, values.data());
  SmallVector<Tensor, 4> tensors;
  for (std::size_t i = 0; i < results.size(); ++i)
    tensors.push_back(tensor_of(std::move(values[i]), results[i].shape, device));
  return tensors;
}

bool are_same_elements(const Tensor& a, const Tensor& b) {
  return impl(a).storage == impl(b).storage && layout_of(a) == layout_of(b);
}

/// Replaces a part of the target's storage. An `exposed` one keeps its address, which others hold.
void update(const Tensor& target, const Operand& source, bool exposed) {
  Storage& storage = *impl(target).storage;
  // A source in the same memory is read in full before any of it is written.
  const Value* from = source.is_tensor() ? impl(source.tensor()).storage->value().get() : nullptr;
  const bool may_overlap = from && (from == storage.value().get() || (exposed && from->is_exposed()));
  const Tensor apart = may_overlap ? unary(Prim::Copy, source.tensor()) : Tensor();
  const Tensor all = alias(target, Layout::dense({storage.value()->size}));
  Sources sources;
  sources.add(all);
  sources.add(may_overlap ? apart : source, target.dtype(), target.shape(), target.device());
  sources.add(target);
  if (exposed) return engine::update_in_place(target.device(), Prim::Update, sources.list());
  storage.assign(sources.record(target.device(), Prim::Update, all.shape(), target.dtype()), target.device());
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
  check_shape(shape);
  device = engine::resolve(device);
  const Generator::State state = reserve_draws(generator, numel(shape));
  Sources sources;
  sources.add(state.seed, DType::Int64, shape);
  sources.add(state.counter, DType::Int64, shape);
  return sources.apply(device, Prim::Random, shape, dtype);
}

Tensor copy(const Tensor& x) {
  forbid_while_tracing();
  const Ref<Value>& value = impl(x).storage->value();
  // Values are immutable, so two storages can share one.
  if (covers(layout_of(x), *value) && !value->is_exposed()) return tensor_of(value, x.shape(), x.device());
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
  const bool needs_float = (is_half(from) && dtype != DType::Float32) || (is_half(dtype) && from != DType::Float32);
  return map_one(Prim::Cast, needs_float ? map_one(Prim::Cast, x, DType::Float32) : x, dtype);
}

Tensor alias(const Tensor& x, Layout layout) {
  forbid_while_tracing();
  const TensorImpl& source = impl(x);
  Tensor view = tensor_over(source.storage, std::move(layout), source.dtype, source.device);
  impl(view).hides_writes = source.hides_writes;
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
  const bool rounds_numbers = ir::is_comparison(prim) && is_half(dtype);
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
  return sources.apply(device, Prim::Select, shape, dtype);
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

void write(const Tensor& target, const Operand& source) {
  forbid_while_tracing();
  // Python's `x[1:] += 1` ends by assigning the slice to itself.
  if (target.numel() == 0 || (source.is_tensor() && are_same_elements(source.tensor(), target))) return;
  Storage& storage = *impl(target).storage;
  const Device device = target.device();
  const bool exposed = storage.value()->is_exposed();
  if (exposed || !covers(layout_of(target), *storage.value())) return update(target, source, exposed);

  if (source.is_tensor() && source.dtype() == target.dtype() && source.tensor().device() == device) {
    const Ref<Value>& value = impl(source.tensor()).storage->value();
    if (value->size == target.numel() && covers(layout_of(source.tensor()), *value) && !value->is_exposed() &&
        (value->pending_in() || !engine::is_in_round())) {  // a loop has to see every write
      return storage.assign(value, device);
    }
  }
  Sources sources;
  sources.add(source, target.dtype(), target.shape(), device);
  storage.assign(sources.record(device, Prim::Copy, target.shape(), target.dtype()), device);
}

SmallVector<Tensor, 4> call(Prim prim, std::initializer_list<std::reference_wrapper<const Tensor>> operands,
                            const SmallVector<ResultType, 4>& results, const ir::Attributes& attributes) {
  const Tensor& first = *operands.begin();
  Device device = first.device();
  for (const Tensor& operand : operands) {
    if (operand.device() == device) continue;
    device = common_device({first, operand});
    if (Placement::current()) break;
  }
  const bool falls_back = !device.is_cpu() && !engine::backend(device).supports(prim, first.dtype(), first.shape());
  const Device host = falls_back ? kCpu : device;
  SmallVector<Tensor, 3> ready;
  for (const Tensor& operand : operands) {
    ready.push_back(operand);
    Tensor& x = ready.back();
    if (x.device() != host) x = Placement::current() ? Placement::current()->bring(x, host) : transfer(x, host);
    if (!(prim == Prim::Matmul ? is_matrix(layout_of(x)) : x.is_contiguous())) x = copy(x);
  }
  SmallVector<Tensor, 4> tensors = call_on(host, prim, ready, results, attributes);
  if (falls_back) {
    ++counters().fallbacks;
    for (Tensor& tensor : tensors) tensor = transfer(tensor, device);
  }
  return tensors;
}

}  // namespace treadle::prim
