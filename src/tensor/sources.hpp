#pragma once

#include "core/element.hpp"
#include "core/geometry.hpp"
#include "engine/engine.hpp"
#include "tensor/batching.hpp"
#include "tensor/host.hpp"
#include "tensor/impl.hpp"
#include "tensor/placement.hpp"
#include "tensor/primitives.hpp"
#include "tensor/tracing.hpp"

namespace treadle::prim {

/// The operands of one primitive, as the engine takes them. The shapes given to it must outlive it.
class Sources {
 public:
  /// `x` broadcast to `shape`.
  void add(const Tensor& x, const Shape& shape) {
    const TensorImpl& tensor = impl(x);
    engine::Value& value = *(values_[count_] = tensor.storage->value());
    if (value.dtype != tensor.dtype || tensor.is_negated) [[unlikely]] {
      if (!has_elements_of(value, x)) return add_decoded(x, shape);
      foreign_dtype_ = tensor.dtype;
    }
    const Layout& layout = tensor.layout;
    const bool is_contiguous = layout.is_contiguous();
    may_have_order_ |= !is_contiguous;
    is_batched_ |= static_cast<bool>(value.examples);
    const Strides* strides = nullptr;
    if (!is_contiguous || layout.offset != 0 || numel(layout.shape) != value.size ||
        (&shape != &layout.shape && numel(shape) != value.size)) {
      strides = &(strides_[count_] = broadcast_strides(layout, shape));
    }
    sources_[count_++] = {&value, value.dtype, &shape, strides, layout.offset};
  }
  void add(const Tensor& x) { add(x, x.shape()); }

  /// A number becomes `dtype`; a complex128 one does not fit.
  void add(const Scalar& number, DType dtype, const Shape& shape) {
    if (!is_native(dtype)) foreign_dtype_ = dtype;
    engine::Source& source = sources_[count_++] = {nullptr, native_dtype(dtype), &shape, nullptr, 0};
    store_element(&source.argument, dtype, number);
  }

  /// `operand` converted to `dtype` and broadcast to `shape`, for a primitive on `device`.
  void add(const Operand& operand, DType dtype, const Shape& shape, Device device) {
    const bool is_number = !operand.is_tensor() || operand.tensor().device() != device;
    if (!is_number)
      return operand.dtype() == dtype ? add(operand.tensor(), shape) : add(cast(operand.tensor(), dtype), shape);
    if (operand.is_tensor() && (operand.tensor().dim() > 0 || !operand.tensor().device().is_cpu())) {
      if (Placement* placement = Placement::current())
        return add(cast(placement->bring(operand.tensor(), device), dtype), shape);
    }
    if (operand.is_tensor() && is_batched(operand.tensor()))
      return add(cast(transfer(operand.tensor(), device), dtype), shape);
    const Scalar number = operand.is_tensor() ? operand.tensor().item() : operand.scalar();
    is_complex(dtype) ? add(fill({}, number, dtype, device), shape) : add(number, dtype, shape);
  }

  /// Fails if `prim` would compute with the bits of a dtype that back ends only carry.
  std::span<const engine::Source> list_for(Prim prim, const ir::Attributes& attributes = {}) const {
    if (foreign_dtype_) [[unlikely]]
      require_movement(prim, attributes);
    return {sources_, count_};
  }

  Ref<engine::Value> record(Device device, Prim prim, const Shape& shape, DType dtype,
                            const ir::Attributes& attributes = {}) {
    forbid_while_tracing();
    const engine::ResultType type{&shape, native_dtype(dtype)};
    Ref<engine::Value> result;
    (is_batched_ ? record_examples : engine::record)(device, prim, list_for(prim, attributes), {&type, 1}, attributes,
                                                     &result);
    return result;
  }

  /// The primitive's only result. Nothing is recorded for an empty one.
  [[gnu::always_inline]] Tensor apply(Device device, Prim prim, const Shape& shape, DType dtype,
                                      const ir::Attributes& attributes = {}) {
    if (numel(shape) == 0) return uninitialized(shape, dtype, device);
    return tensor_of(record(device, prim, shape, dtype, attributes), shape, dtype, device);
  }

  /// `apply` for an elementwise primitive, whose result may take the order of the operands.
  Tensor map(Device device, Prim prim, const Shape& shape, DType dtype) {
    return may_have_order_ && shape.size() > 1 ? map_in_order(device, prim, shape, dtype)
                                               : apply(device, prim, shape, dtype);
  }

 private:
  static constexpr std::size_t kMost = 3;

  void add_decoded(const Tensor& x, const Shape& shape);
  void require_movement(Prim prim, const ir::Attributes& attributes) const;
  Tensor map_in_order(Device device, Prim prim, const Shape& shape, DType dtype);

  std::size_t count_ = 0;
  bool may_have_order_ = false;
  bool is_batched_ = false;
  /// That of an operand, if it is not native.
  std::optional<DType> foreign_dtype_;
  engine::Source sources_[kMost];
  Strides strides_[kMost];
  Ref<engine::Value> values_[kMost];
};

}  // namespace treadle::prim
