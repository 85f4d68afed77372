#include "ops/quantized.hpp"

#include "composites/composite.hpp"
#include "ir/quantized.hpp"
#include "tensor/impl.hpp"
#include "treadle/ops/join.hpp"

namespace treadle {
namespace {

using enum DType;
using ir::quantized::group_bytes;
using ir::quantized::kGroup;
using ir::quantized::weights_in;

void require_bits(int64_t bits) {
  if (bits != 8 && bits != 4) fail(ErrorKind::Value, "`bits` must be 8 or 4, not {}", bits);
}

void require_codes(const Tensor& codes, int64_t bits) {
  require_bits(bits);
  if (codes.dtype() != Int8 || codes.dim() == 0 || codes.size(-1) % group_bytes(bits) != 0) {
    fail("`codes` of {} bits must be int8 with a multiple of {} in the last dimension, but they are {} {}", bits,
         group_bytes(bits), codes.dtype(), codes.shape());
  }
}

Tensor as_scale(const Tensor& wanted) { return wanted.to(DType::BFloat16).to(Float32); }

/// The nearest code of each weight, as a float. That of a NaN is 0, and its scale is NaN.
Tensor nearest_codes(const Tensor& groups, const Tensor& scales, int64_t bits) {
  const int64_t limit = int64_t{1} << (bits - 1);
  return clamp(round(nan_to_num(groups / scales, 0)), -limit, limit - 1);
}

/// With so few codes, it pays to give the largest weight the one that has no opposite, and to try scales near that.
Tensor scales_for_four_bits(const Tensor& groups) {
  const Tensor highest = amax(groups, -1, /*keepdim=*/true);
  const Tensor lowest = amin(groups, -1, /*keepdim=*/true);
  const Tensor extreme = where(highest > -lowest, highest, lowest);
  Tensor best;
  Tensor least;
  for (const double code : {-8.0, -7.5, -8.4}) {
    const Tensor scales = as_scale(extreme / code);
    const Tensor misses = nearest_codes(groups, scales, 4) * scales - groups;
    const Tensor error = sum(misses * misses, -1, /*keepdim=*/true);
    best = best.defined() ? where(error < least, scales, best) : scales;
    least = least.defined() ? minimum(error, least) : error;
  }
  return best;
}

}  // namespace

Tensor quantize_weight(const Tensor& weight, int64_t bits) {
  TREADLE_OP(weight, bits);
  require_bits(bits);
  require_floating(weight, "weight");
  if (weight.dim() == 0 || weight.size(-1) % kGroup != 0)
    fail("the last size of `weight` {} must be a multiple of {}", weight.shape(), kGroup);
  const Tensor groups = reshape(weight.detach().to(Float32), {weight.numel() / kGroup, kGroup});
  const Tensor scales =
      bits == 8 ? as_scale(amax(abs(groups), -1, /*keepdim=*/true) / 127) : scales_for_four_bits(groups);
  Tensor codes = nearest_codes(groups, scales, bits).to(Int32);
  if (bits == 4) {
    const Tensors halves = chunk(codes, 2, -1);
    codes = (halves[0] & 15) + halves[1] * 16;
  }
  Shape shape = weight.shape();
  shape.back() = shape.back() / kGroup * group_bytes(bits);
  codes = codes.to(Int8);
  return reshape(cat({codes, view_dtype(scales.to(DType::BFloat16), Int8)}, -1), shape).detach();
}

Tensor dequantize_weight(const Tensor& codes, int64_t bits, std::optional<DType> dtype) {
  TREADLE_OP(codes, bits, dtype);
  require_codes(codes, bits);
  const DType wanted = dtype.value_or(default_dtype());
  if (!is_floating(wanted) || !is_native(wanted)) fail("`dtype` must be a floating one, not {}", wanted);
  const Tensor snapshot = prim::copy(codes);
  Tensor weight = composite::apply(composite::kDequantize, {{snapshot}, {bits, static_cast<int64_t>(wanted)}})[0];
  const Ref<engine::Value> value = impl(weight).storage->value();
  if (weight.numel() > 0 && !value->examples) value->codes = impl(snapshot).storage->value();
  return weight;
}

QuantizedMatrix codes_behind(const Tensor& weight) {
  const Ref<engine::Value> value = impl(weight).storage->value();
  if (!value->codes) [[likely]]
    return {};
  if (weight.dim() != 2 || weight.size(1) % kGroup != 0 || !covers(weight, *value) || wants_grad(weight)) return {};
  const int64_t rows = weight.size(0);
  const int64_t bits = value->codes->size > value->size ? 8 : 4;
  return {tensor_of(value->codes, {rows, value->codes->size / rows}, Int8, weight.device()), bits};
}

Tensor quantized_linear(const Tensor& input, const Tensor& codes, int64_t bits, const Tensor& bias) {
  TREADLE_OP(input, codes, bits, bias);
  require_codes(codes, bits);
  require_floating(input);
  if (input.dim() == 0 || codes.dim() != 2 || input.size(-1) != weights_in(codes.size(1), bits)) {
    fail("`input` {} does not fit `codes` {}, which must be a matrix whose rows have {} weights", input.shape(),
         codes.shape(), weights_in(codes.size(-1), bits));
  }
  if (bias.defined() && bias.shape() != Shape{codes.size(0)})
    fail("`bias` must have the shape [{}], but it is {}", codes.size(0), bias.shape());
  require_same_dtype(input, "input", bias, "bias");
  const ir::Attributes attributes{bits, static_cast<int64_t>(input.dtype())};
  const Tensor product = composite::apply(composite::kQuantizedLinear, {{contiguous(input), codes}, attributes})[0];
  return bias.defined() ? product + bias : product;
}

namespace {

const table::Rows kRows{
    table::op<quantize_weight>("(weight, bits=8)", kFunctional,
                               "The weights rounded to 8 or 4 bits in groups of 32, as int8 bytes with their scales."),
    table::op<dequantize_weight>("(codes, bits=8, dtype=None)", kFunctional,
                                 "The weights that the bytes from quantize_weight stand for."),
    table::op<quantized_linear>("(input, codes, bits=8, bias=None)", kFunctional | kLowPrecision,
                                "linear with the weight that the bytes from quantize_weight stand for."),
};

}  // namespace
}  // namespace treadle
