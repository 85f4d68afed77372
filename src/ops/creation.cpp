#include <cmath>

#include "engine/backend.hpp"
#include "ops/memory_format.hpp"
#include "ops/mutation.hpp"
#include "ops/options.hpp"
#include "ops/support.hpp"
#include "tensor/host.hpp"

namespace treadle {
namespace {

Device device_of(const TensorOptions& options) { return options.device.value_or(default_device()); }

Tensor filled(const Shape& size, const Scalar& value, DType fallback, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(fallback);
  check_fill_value(value, dtype);
  return with_options(prim::fill(size, value, dtype, device_of(options)), options);
}

int64_t count_steps(const Scalar& start, const Scalar& end, const Scalar& step) {
  if (step.equals(0)) fail("the step must not be zero");
  if (!std::isfinite(start.real()) || !std::isfinite(end.real()))
    fail("the range from {} to {} is not finite", start, end);
  const bool exact = start.is_integral() && end.is_integral() && step.is_integral();
  const long double distance = exact ? end.as<long double>() - start.as<long double>() : end.real() - start.real();
  const long double steps = exact ? distance / step.as<long double>() : static_cast<double>(distance) / step.real();
  if (!(steps >= 0)) fail("the step {} does not lead from {} to {}", step, start, end);
  if (steps > 0x1p56) fail("the range from {} to {} by {} has too many elements", start, end, step);
  return static_cast<int64_t>(std::ceil(steps));
}

}  // namespace

Tensor from_host(const void* data, const Shape& shape, DType dtype, Device device) {
  if (is_tracing()) return traced_literal([&] { return from_host(data, shape, dtype, device); });
  const OpCall call("tensor");
  check_shape(shape);
  return upload(data, shape, dtype, engine::resolve(device));
}

Tensor detail::tensor_from(const void* data, std::size_t count, DType dtype, const std::optional<Shape>& shape,
                           const TensorOptions& options) {
  if (is_tracing()) return traced_literal([&] { return tensor_from(data, count, dtype, shape, options); });
  const OpCall call("tensor");
  const auto size = static_cast<int64_t>(count);
  if (shape && numel(*shape) != size) fail("{} values do not fill the shape {}", count, *shape);
  return with_options(from_host(data, shape.value_or(Shape{size}), dtype, device_of(options)), options);
}

Tensor with_options(const Tensor& fresh, const TensorOptions& options) {
  Tensor result = options.dtype ? fresh.to(*options.dtype) : fresh;
  if (options.device) result = result.to(*options.device);
  if (options.memory_format) result = with_layout(result, dense_in_format(result.shape(), *options.memory_format));
  if (options.requires_grad) result.requires_grad_();
  return result;
}

Tensor empty(const Shape& size, const TensorOptions& options) {
  TREADLE_OP(size, options);
  // Zeros cost nothing until they are read, and keep results the same wherever a flush falls.
  return zeros(size, options);
}

Tensor zeros(const Shape& size, const TensorOptions& options) {
  TREADLE_OP(size, options);
  return filled(size, 0, default_dtype(), options);
}

Tensor ones(const Shape& size, const TensorOptions& options) {
  TREADLE_OP(size, options);
  return filled(size, 1, default_dtype(), options);
}

Tensor full(const Shape& size, const Scalar& fill_value, const TensorOptions& options) {
  TREADLE_OP(size, fill_value, options);
  return filled(size, fill_value, fill_value.dtype(), options);
}

TensorOptions options_like(const Tensor& like, TensorOptions options) {
  return {options.dtype.value_or(like.dtype()), options.device.value_or(like.device()), options.requires_grad,
          options.memory_format};
}

Tensor empty_like(const Tensor& input, const TensorOptions& options) {
  TREADLE_OP(input, options);
  return zeros_like(input, options);
}
Tensor zeros_like(const Tensor& input, const TensorOptions& options) {
  TREADLE_OP(input, options);
  return full_like(input, 0, options);
}
Tensor ones_like(const Tensor& input, const TensorOptions& options) {
  TREADLE_OP(input, options);
  return full_like(input, 1, options);
}
Tensor full_like(const Tensor& input, const Scalar& fill_value, const TensorOptions& options) {
  TREADLE_OP(input, fill_value, options);
  return make_like(input, options, [&](const TensorOptions& own) { return full(input.shape(), fill_value, own); });
}

Tensor arange(const Scalar& end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, const TensorOptions& options) {
  TREADLE_OP(start, end, step, options);
  const bool all_integers = start.is_integral() && end.is_integral() && step.is_integral();
  const DType dtype = options.dtype.value_or(all_integers ? DType::Int64 : default_dtype());
  const DType exact = is_integral(dtype) ? DType::Int64 : DType::Float64;
  if (dtype == DType::Int64 && !all_integers && std::isfinite(end.real() - start.real())) {
    return arange(start.integer(), end.integer(), step.integer(), options);
  }
  const Tensor positions = prim::iota({count_steps(start, end, step)}, DType::Int64, device_of(options));
  const Tensor values = prim::binary(Prim::Add, prim::binary(Prim::Mul, positions, step, exact), start, exact);
  return with_options(prim::cast(values, dtype), options);
}

Tensor linspace(const Scalar& start, const Scalar& end, int64_t steps, const TensorOptions& options) {
  TREADLE_OP(start, end, steps, options);
  if (steps < 0) fail("the number of steps must not be negative, but is {}", steps);
  const DType dtype = options.dtype.value_or(floating_dtype(result_type(start, end)));
  if (!is_complex(dtype) && (start.imag() != 0 || end.imag() != 0)) {
    fail("{} cannot hold the numbers from {} to {}", dtype, start, end);
  }
  if (dtype == DType::Bool) fail(ErrorKind::NotImplemented, "bool is not supported");
  if (is_integral(dtype)) {
    for (const Scalar& bound : {start, end}) check_fill_value(bound, dtype);
  }
  const Tensor positions = prim::iota({steps}, DType::Int64, device_of(options)).to(DType::Float64);
  // Each half is measured from its own end, so that both ends are exact.
  const int64_t half = std::max<int64_t>(is_integral(dtype) ? steps / 2 : (steps + 1) / 2, 1);
  const auto between = [&](double first, double last) {
    const double step = steps > 1 ? (last - first) / static_cast<double>(steps - 1) : 0;
    const auto from = [&](double origin, const Tensor& count) {
      if (!is_integral(dtype)) return origin + count * step;
      // Truncation shows the last bit, so the product is kept exact, in two parts, and the sum rounds once.
      const double leading = static_cast<float>(step);
      return (origin + count * leading) + count * (step - leading);
    };
    return where(positions < half, from(first, positions), from(last, positions - (steps - 1)));
  };
  // Integers run between the integers that the ends become.
  const auto held = [&](const Scalar& bound) { return is_integral(dtype) ? std::trunc(bound.real()) : bound.real(); };
  const Tensor real_parts = between(held(start), held(end));
  return with_options(
      (is_complex(dtype) ? complex(real_parts, between(start.imag(), end.imag())) : real_parts).to(dtype), options);
}

Tensor eye(int64_t n, std::optional<int64_t> m, const TensorOptions& options) {
  TREADLE_OP(n, m, options);
  const Tensor rows = prim::iota({n, 1}, DType::Int64, device_of(options));
  const Tensor columns = prim::iota({m.value_or(n)}, DType::Int64, device_of(options));
  return with_options(eq(rows, columns).to(options.dtype.value_or(default_dtype())), options);
}

Tensor clone(const Tensor& input, MemoryFormat format) {
  TREADLE_OP(input, format == MemoryFormat::Preserve ? std::nullopt : std::optional(to_string(format)));
  const bool is_plain = format == MemoryFormat::Preserve && is_row_major(layout_of(input));
  return Derivative("CloneBackward0",
                    is_plain ? prim::copy(input) : copy_with_layout(input, layout_like(input, format)))
      .wrt(input, [](const Tensor& g) { return g; });
}

Tensor contiguous(const Tensor& input, MemoryFormat format) {
  TREADLE_OP(input, format == MemoryFormat::Contiguous ? std::nullopt : std::optional(to_string(format)));
  if (input.is_contiguous(format)) return input;
  if (format == MemoryFormat::Preserve) fail("`memory_format` must name an order, which preserve_format does not");
  return clone(input, format);
}

namespace {

Tensor clone_in(const Tensor& input, std::string_view memory_format) {
  return clone(input, memory_format_named(memory_format));
}
Tensor contiguous_in(const Tensor& input, std::string_view memory_format) {
  return contiguous(input, memory_format_named(memory_format, MemoryFormat::Contiguous));
}

Tensor arange_to(const Scalar& end, const TensorOptions& options) { return arange(end, options); }
Tensor arange_between(const Scalar& start, const Scalar& end, const Scalar& step, const TensorOptions& options) {
  return arange(start, end, step, options);
}

template <Tensor (*Make)(const Shape&, const TensorOptions&)>
Tensor new_of(const Tensor& like, const Shape& size, const TensorOptions& options) {
  return Make(size, options_like(like, options));
}
Tensor new_full(const Tensor& like, const Shape& size, const Scalar& value, const TensorOptions& options) {
  return full(size, value, options_like(like, options));
}

const table::Rows kRows{
    table::op<empty>("(*size, **options)", kFunction, "A tensor whose elements are unspecified."),
    table::op<zeros>("(*size, **options)", kFunction, "A tensor of zeros."),
    table::op<ones>("(*size, **options)", kFunction, "A tensor of ones."),
    table::op<full>("(size, fill_value, **options)", kFunction, "A tensor filled with one number."),
    table::op<empty_like>("(input, **options)", kFunction | kKeepsOrder,
                          "As empty, with the shape, dtype and device of input."),
    table::op<zeros_like>("(input, **options)", kFunction | kKeepsOrder,
                          "Zeros with the shape, dtype and device of input."),
    table::op<ones_like>("(input, **options)", kFunction | kKeepsOrder,
                         "Ones with the shape, dtype and device of input."),
    table::op<full_like>("(input, fill_value, **options)", kFunction | kKeepsOrder,
                         "As full, with the shape, dtype and device of input."),
    table::op<new_of<empty>>("new_empty(input, *size, **options)", kMethod, "As empty, with this dtype and device."),
    table::op<new_of<zeros>>("new_zeros(input, *size, **options)", kMethod, "Zeros with this dtype and device."),
    table::op<new_of<ones>>("new_ones(input, *size, **options)", kMethod, "Ones with this dtype and device."),
    table::op<new_full>("(input, size, fill_value, **options)", kMethod, "As full, with this dtype and device."),
    table::op<arange_to>("arange(end, **options)", kFunction, "The numbers from 0 up to end."),
    table::op<arange_between>("arange(start, end, step=1, **options)", kFunction,
                              "The numbers from start up to end, step apart."),
    table::op<linspace>("(start, end, steps, **options)", kFunction, "Evenly spaced numbers, with both ends."),
    table::op<eye>("(n, m=None, **options)", kFunction, "A matrix with ones on its diagonal and zeros elsewhere."),
    table::op<clone_in>("clone(input, *, memory_format=None)", kBoth | kKeepsOrder, "A copy with its own memory."),
    table::op<contiguous_in>("contiguous(input, memory_format=None)", kMethod,
                             "The tensor with no gaps, in row-major order or in that format."),
};

}  // namespace
}  // namespace treadle
