#include "ir/quantized.hpp"

#include "composites/composite.hpp"
#include "treadle/ops/join.hpp"
#include "treadle/ops/matmul.hpp"

// The attributes of both primitives are the bits of a code and the dtype of the result.

namespace treadle::composite {
namespace {

using enum DType;

DType dtype_of(const Call& call) { return static_cast<DType>(call.attributes[1]); }

Shape weight_shape(const Tensor& codes, int64_t bits) {
  Shape shape = codes.shape();
  shape.back() = ir::quantized::weights_in(shape.back(), bits);
  return shape;
}

/// The bfloat16 with these signed bytes. It is arithmetic, since not every device can take bytes for floats.
Tensor scale_from(const Tensor& low, const Tensor& high) {
  const Tensor mantissa = (low & 127).to(Float32);
  const Tensor exponent = ((high & 127) * 2 + (low < 0).to(Int32)).to(Float32);
  const Tensor size = (where(exponent > 0, mantissa + 128, mantissa) / 128) * exp2(maximum(exponent, 1) - 127);
  return where(high < 0, -size, size);
}

Tensor float_weights(const Tensor& codes, int64_t bits) {
  const int64_t group = ir::quantized::group_bytes(bits);
  const Tensor bytes = reshape(codes, {codes.numel() / group, group});
  const auto part = [&](int64_t first, int64_t count) { return narrow(bytes, 1, first, count).to(Int32); };
  Tensor numbers = part(0, ir::quantized::code_bytes(bits));
  if (bits == 4) {
    const Tensor low = numbers & 15;
    numbers = cat({where(low < 8, low, low - 16).to(Float32), (numbers - low).to(Float32) / 16}, 1);
  }
  return reshape(numbers.to(Float32) * scale_from(part(group - 2, 1), part(group - 1, 1)), weight_shape(codes, bits));
}

Types weight_types(const Call& call) { return {{weight_shape(call.operands[0], call.attributes[0]), dtype_of(call)}}; }

Tensors restored_weights(const Call& call) {
  return {float_weights(call.operands[0], call.attributes[0]).to(dtype_of(call))};
}

Types product_types(const Call& call) {
  Shape shape = call.operands[0].shape();
  shape.back() = call.operands[1].size(0);
  return {{shape, dtype_of(call)}};
}

Tensors product_with_restored_weights(const Call& call) {
  const Tensor x = widened(call.operands[0]);
  const ir::Attributes attributes{call.attributes[0], static_cast<int64_t>(x.dtype())};
  return {linear(x, apply(kDequantize, {{call.operands[1]}, attributes})[0]).to(dtype_of(call))};
}

}  // namespace

const Definition kDequantize{Prim::Dequantize, "NotImplemented", 1, weight_types, restored_weights};
const Definition kQuantizedLinear{Prim::QuantizedLinear, "QuantizedLinearBackward0", 1, product_types,
                                  product_with_restored_weights};

}  // namespace treadle::composite
