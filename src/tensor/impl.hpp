#pragma once

#include "engine/value.hpp"
#include "tensor/access.hpp"
#include "tensor/tape.hpp"

namespace treadle {

struct PartOf final : Counted {
  PartOf(Tensor whole, bool is_imaginary) : whole(std::move(whole)), is_imaginary(is_imaginary) {}
  Tensor whole;
  bool is_imaginary;
};

/// What views share. It holds an immutable value, and a write gives it another.
class Storage final : public Counted {
 public:
  explicit Storage(Ref<engine::Value> value) : value_(std::move(value)) {}

  /// If the latest value could not be computed, this goes back to the last that was.
  const Ref<engine::Value>& value() {
    if (value_->failed()) [[unlikely]]
      fall_back();
    return value_;
  }
  void assign(Ref<engine::Value> value, Device device);

  /// Counts writes, so that autograd can tell that a saved tensor has changed.
  std::uint32_t version = 0;
  /// Of a copy of the real or imaginary parts of a tensor, where writes go on to.
  Ref<PartOf> part_of;

 private:
  void fall_back();

  Ref<engine::Value> value_;
};

struct TensorImpl final : detail::TensorHeader {
  TensorImpl(Ref<Storage> storage, Layout layout, DType dtype, Device device)
      : TensorHeader(std::move(layout), dtype, device), storage(std::move(storage)) {}
  ~TensorImpl() override;

  /// A leaf that wants gradients.
  bool is_variable = false;
  /// Writes through this tensor leave the storage's version alone, as those through `.data` do.
  bool hides_writes = false;
  /// Of a base, how often a write has replaced its history. Of a view, the base's count that its own history is for.
  std::uint32_t history_epoch = 0;
  Ref<Storage> storage;
  /// The derivative that made the tensor. Read it through `tape::port_of`, since a view's can be out of date.
  tape::Port history;
  Ref<tape::Node> sink;
  /// Of a view: the tensor that is no view itself, and whose history a write through the view changes.
  Tensor base;
  /// The object that stands for this tensor in a binding, while there is one.
  void* binding = nullptr;
};

inline TensorImpl& impl(const Tensor& tensor) { return static_cast<TensorImpl&>(header_of(tensor)); }

/// A tensor over `storage`, outside the graph.
inline Tensor tensor_over(Ref<Storage> storage, Layout&& layout, DType dtype, Device device) {
  return detail::TensorAccess::handle_to(make_ref<TensorImpl>(std::move(storage), std::move(layout), dtype, device));
}

/// A row-major tensor with a new storage.
inline Tensor tensor_of(Ref<engine::Value> value, const Shape& shape, Device device) {
  const DType dtype = value->dtype;
  return tensor_over(make_ref<Storage>(std::move(value)), Layout::dense(shape), dtype, device);
}

/// Whether `layout` is all of `value`, in order.
inline bool covers(const Layout& layout, const engine::Value& value) {
  return layout.offset == 0 && numel(layout.shape) == value.size && layout.is_contiguous();
}

/// A tensor like `x`, outside the graph, with the elements that `x` has now, whatever is written to it later.
Tensor snapshot(const Tensor& x);

}  // namespace treadle
