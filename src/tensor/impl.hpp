#pragma once

#include "core/element.hpp"
#include "tensor/access.hpp"
#include "tensor/storage.hpp"
#include "tensor/tape.hpp"

namespace treadle {

/// Through this, the aliases of a tensor that derivatives have saved follow it when its `data` is assigned.
struct Whereabouts final : Counted {
  std::uint32_t moves = 0;
  /// Added to the version of the tensor's storage, it makes a count that a move leaves as it was.
  std::uint32_t version_shift = 0;
  /// An alias of the tensor as the last move left it.
  Tensor data;
};

struct TensorImpl final : detail::TensorHeader {
  TensorImpl(Ref<Storage>&& storage, Layout&& layout, DType dtype, Device device)
      : TensorHeader(std::move(layout), dtype, device), storage(std::move(storage)) {}
  /// Row-major. Every op makes one, so it is worth sparing the layout a move.
  TensorImpl(Ref<Storage>&& storage, const Shape& shape, DType dtype, Device device)
      : TensorHeader(Layout::dense(shape), dtype, device), storage(std::move(storage)) {}
  ~TensorImpl() override;

  /// A leaf that wants gradients.
  bool is_variable = false;
  /// Writes through this tensor leave the storage's version alone, as those through `.data` do.
  bool hides_writes = false;
  /// Its elements are the conjugates of the stored ones, or if it is real, their negatives.
  bool is_negated = false;
  /// It rearranges the row-major elements of the tensor whose `whereabouts` it has.
  bool is_rearranged = false;
  /// Of a base, how often a write has replaced its history. Of a view, the base's count that its own history is for.
  std::uint32_t history_epoch = 0;
  /// Of a saved alias, `Whereabouts::moves` when it was saved.
  std::uint32_t moves_seen = 0;
  /// Owned, and made when the tensor is first saved, which several threads may do at once.
  std::atomic<Whereabouts*> whereabouts{nullptr};
  Ref<Storage> storage;
  /// The derivative that made the tensor. Read it through `tape::port_of`, since a view's can be out of date.
  tape::Port history;
  Ref<tape::Node> sink;
  /// Of a view: the tensor that is no view itself, and whose history a write through the view changes.
  Tensor base;
  /// Of a view that autograd does not know for one, as `no_grad` or a custom op made it: what it is a view of.
  Tensor untracked_base;
  /// The object that stands for this tensor in a binding, while there is one.
  void* binding = nullptr;
};

inline TensorImpl& impl(const Tensor& tensor) { return static_cast<TensorImpl&>(header_of(tensor)); }

/// A tensor over `storage`, outside the graph.
inline Tensor tensor_over(Ref<Storage> storage, Layout&& layout, DType dtype, Device device) {
  return detail::TensorAccess::handle_to(make_ref<TensorImpl>(std::move(storage), std::move(layout), dtype, device));
}

/// A row-major tensor with a new storage.
inline Tensor tensor_of(Ref<engine::Value> value, const Shape& shape, DType dtype, Device device) {
  return detail::TensorAccess::handle_to(
      make_ref<TensorImpl>(make_ref<Storage>(std::move(value)), shape, dtype, device));
}

/// Whether back ends can take the elements of `value` for those of `x`.
inline bool has_elements_of(const engine::Value& value, const Tensor& x) {
  return (value.dtype == x.dtype() || value.dtype == native_dtype(x.dtype())) && !impl(x).is_negated;
}

/// Whether `x` is all the elements of `value`, in order.
inline bool covers(const Tensor& x, const engine::Value& value) {
  const TensorImpl& tensor = impl(x);
  return tensor.layout.offset == 0 && numel(tensor.layout.shape) == value.size && tensor.layout.is_contiguous() &&
         has_elements_of(value, x);
}

/// Counts a write through `x`, which the caller has the turn for.
inline void count_write(const Tensor& x) {
  const TensorImpl& tensor = impl(x);
  if (!tensor.hides_writes) tensor.storage->set_version(tensor.storage->version() + 1);
}

/// A tensor like `x`, outside the graph, with the elements that `x` has now, whatever is written to it later.
Tensor snapshot(const Tensor& x);

}  // namespace treadle
