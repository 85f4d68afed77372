#include "tensor/stored_dtypes.hpp"

#include "core/element.hpp"
#include "core/float8.hpp"
#include "tensor/bytes.hpp"
#include "tensor/host.hpp"
#include "tensor/order.hpp"
#include "tensor/primitives.hpp"

namespace treadle::prim {
namespace {

using enum DType;

template <class Numbers>
Tensor table_on(Device device, const Numbers& numbers) {
  return upload(numbers.data(), {1, std::ssize(numbers)}, dtype_of<typename Numbers::value_type>(), device);
}

Tensor look_up(const Tensor& table, const Tensor& positions) {
  return call(Prim::Gather, {table, positions}, {{positions.shape(), table.dtype()}}, {1})[0];
}

Tensor float8_codes(const Tensor& numbers, const Float8Format& format) {
  const Tensor bounds = table_on(numbers.device(), format.bounds);
  const Tensor magnitudes = reshape(unary(Prim::Abs, numbers), {1, numbers.numel()});
  const Tensor reached = call(Prim::SearchSorted, {bounds, magnitudes}, {{magnitudes.shape(), Int64}}, {true})[0];
  // The reciprocal shows the sign of a zero.
  const Tensor lower = binary(Prim::Min, numbers, binary(Prim::Div, 1, numbers, Float32), Float32);
  const Tensor half = select(binary(Prim::Lt, lower, 0, Float32), format.codes.size() / 2, 0, Int64);
  return look_up(table_on(numbers.device(), format.codes),
                 binary(Prim::Add, reshape(reached, numbers.shape()), half, Int64));
}

/// `bits` are those of a uint64, and `dtype` is float32 or float64.
Tensor uint64_as_float(const Tensor& bits, DType dtype) {
  // Half of a large number fits an int64, and rounds as the whole does if it keeps the last bit.
  const Tensor last_bit = binary(Prim::And, bits, 1, Int64);
  const Tensor halved = binary(Prim::Div, binary(Prim::Xor, bits, last_bit, Int64), 2, Int64);
  const Tensor half = binary(Prim::Or, binary(Prim::And, halved, INT64_MAX, Int64), last_bit, Int64);
  return select(binary(Prim::Lt, bits, 0, Int64), binary(Prim::Mul, half, 2, dtype), bits, dtype);
}

Tensor float_as_uint64_bits(const Tensor& x) {
  const Tensor upper = binary(Prim::Xor, binary(Prim::Sub, x, 0x1p63, Float64), INT64_MIN, Int64);
  return select(binary(Prim::Le, 0x1p63, x, Float64), upper, x, Int64);
}

/// The numbers of `x` in a native dtype from which they convert to `wanted` as they should.
Tensor decode(const Tensor& x, DType wanted) {
  const DType dtype = x.dtype();
  if (is_native(dtype)) return x;
  Tensor bits = relabelled(x, native_dtype(dtype));
  if (is_float8(dtype)) return look_up(table_on(x.device(), Float8Format::of(dtype).numbers), cast(bits, Int64));
  if (dtype != UInt64) return binary(Prim::And, bits, highest_value(dtype), arithmetic_dtype(dtype));
  return is_integral(wanted) ? bits : uint64_as_float(bits, wanted == Float64 ? Float64 : Float32);
}

/// The bits of the native `x` converted to `dtype`.
Tensor encode(const Tensor& x, DType dtype) {
  if (is_float8(dtype)) return float8_codes(cast(x, Float32), Float8Format::of(dtype));
  if (is_native(dtype) || is_integral(x.dtype())) return cast(x, native_dtype(dtype));
  return dtype == UInt64 ? float_as_uint64_bits(x) : cast(cast(x, Int64), native_dtype(dtype));
}

}  // namespace

Tensor cast_stored(const Tensor& x, DType dtype) {
  if (x.numel() == 0) return uninitialized(x.shape(), dtype, x.device());
  // The copy parts int64 from uint64, between which no bit changes.
  return in_memory_order(x, [&](const Tensor& y) { return relabelled(copy(encode(decode(y, dtype), dtype)), dtype); });
}

}  // namespace treadle::prim
