#include "tensor/sources.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "tensor/bytes.hpp"
#include "tensor/order.hpp"

namespace treadle::prim {

void Sources::add_decoded(const Tensor& x, const Shape& shape) { add(decoded(x, values_[count_]), shape); }

void Sources::require_movement(Prim prim, const ir::Attributes& attributes) const {
  const bool assigns = prim == Prim::Scatter && attributes[1] == static_cast<int64_t>(ir::Combine::Assign);
  if (assigns || prim == Prim::Copy || prim == Prim::Select || prim == Prim::Update || prim == Prim::Gather) return;
  const DType dtype = foreign_dtype_.value_or(DType::UInt64);
  fail(ErrorKind::NotImplemented, "{} is not supported; convert the tensor with .{}() first", dtype,
       is_float8(dtype) ? "float" : "long");
}

Tensor Sources::map_in_order(Device device, Prim prim, const Shape& shape, DType dtype) {
  if (!keeps_order()) return apply(device, prim, shape, dtype);
  // A number's strides are all 0, so it has no say.
  for (std::size_t i = 0; i < count_; ++i) {
    if (!sources_[i].strides) strides_[i] = sources_[i].value ? Layout::dense(shape).strides : Strides(shape.size(), 0);
  }
  const Dims order = order_of(shape, {strides_, count_});
  if (std::ranges::is_sorted(order)) return apply(device, prim, shape, dtype);

  const Shape in_memory = permuted(shape, order);
  for (std::size_t i = 0; i < count_; ++i) {
    engine::Source& source = sources_[i];
    source.shape = &in_memory;
    if (!source.value) continue;
    strides_[i] = permuted(strides_[i], order);
    // Only an operand that is read whole fuses with its producer.
    const bool is_whole = numel(shape) == source.value->size && Layout{in_memory, strides_[i]}.is_contiguous();
    source.strides = is_whole ? nullptr : &strides_[i];
  }
  Tensor result = apply(device, prim, in_memory, dtype);
  impl(result).layout = dense_in_order(shape, order);
  return result;
}

}  // namespace treadle::prim
