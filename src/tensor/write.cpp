#include "core/geometry.hpp"
#include "engine/engine.hpp"
#include "tensor/bytes.hpp"
#include "tensor/order.hpp"
#include "tensor/sources.hpp"

// `prim::write`. It reads the storage's value, records the new one and assigns it, all in one turn.

namespace treadle::prim {
namespace {

using engine::Value;

bool are_same_elements(const Tensor& a, const Tensor& b) {
  return impl(a).storage == impl(b).storage && a.dtype() == b.dtype() && impl(a).is_negated == impl(b).is_negated &&
         layout_of(a) == layout_of(b);
}

/// Replaces a part of the target's storage. An exposed one keeps its address, which others hold.
void update(const Tensor& target, const Operand& source) {
  Storage& storage = *impl(target).storage;
  const Exposure exposed(*storage.value());
  // A source in the same memory is read in full before any of it is written.
  const auto shares_memory = [&](const Ref<Value>& from) {
    return from == storage.value() || (exposed && from->is_exposed());
  };
  const bool may_overlap = source.is_tensor() && shares_memory(impl(source.tensor()).storage->value());
  const Tensor apart = may_overlap ? unary(Prim::Copy, source.tensor()) : Tensor();
  const Tensor all = whole_storage(target);
  Sources sources;
  sources.add(all);
  sources.add(may_overlap ? apart : source, target.dtype(), target.shape(), target.device());
  sources.add(target);
  if (exposed) return engine::update_in_place(target.device(), Prim::Update, sources.list_for(Prim::Update));
  storage.assign(sources.record(target.device(), Prim::Update, all.shape(), target.dtype()));
}

/// For a target whose elements its storage cannot hold as they are.
void write_encoded(const Tensor& target, const Operand& source) {
  const Tensor elements = empty(target.shape(), target.dtype(), target.device());
  write(elements, source);
  if (impl(target).is_negated) {
    impl(elements).is_negated = true;
    return write(relabelled(target, target.dtype()), elements);
  }
  if (target.dtype() == DType::Bool) return write(relabelled(target, DType::UInt8), elements);
  write(bytes_of(target), bytes_of(elements));
}

/// Gives a storage that the contiguous `target` fills a new value, whatever the dtype of its old one.
void replace(const Tensor& target, const Operand& source) {
  Storage& storage = *impl(target).storage;
  const Device device = target.device();
  if (source.is_tensor() && source.dtype() == target.dtype() && source.tensor().device() == device) {
    Ref<Value> value = impl(source.tensor()).storage->value();
    if (value->size == target.numel() && covers(source.tensor(), *value) && !value->is_exposed() &&
        (value->pending_in() || !engine::is_in_round())) {  // a loop has to see every write
      return storage.assign(std::move(value));
    }
  }
  Sources sources;
  sources.add(source, target.dtype(), target.shape(), device);
  storage.assign(sources.record(device, Prim::Copy, target.shape(), target.dtype()));
}

/// `replace` for a target that is dense in another order.
void replace_in_order(const Tensor& target, const Operand& source) {
  const Dims order = order_of(layout_of(target));
  const Tensor in_memory = alias(target, permuted(layout_of(target), order));
  if (!source.is_tensor() || source.tensor().dim() == 0) return replace(in_memory, source);
  const Tensor& from = source.tensor();
  const Layout spread{target.shape(), broadcast_strides(layout_of(from), target.shape()), from.storage_offset()};
  replace(in_memory, alias(from, permuted(spread, order)));
}

/// Whether `target` has as many bytes as its storage, which nothing outside can see.
bool may_replace_all(const Tensor& target) {
  const Ref<Value> value = impl(target).storage->value();
  return target.numel() * static_cast<int64_t>(itemsize(target.dtype())) == Storage::bytes_in(*value) &&
         !value->is_exposed();
}

}  // namespace

void write(const Tensor& target, const Operand& source) {
  forbid_while_tracing();
  // Python's `x[1:] += 1` ends by assigning the slice to itself.
  if (target.numel() == 0 || (source.is_tensor() && are_same_elements(source.tensor(), target))) return;
  const WriteTurn turn(target);
  if (may_replace_all(target) && !impl(target).is_negated) {
    if (target.is_contiguous()) return replace(target, source);
    if (is_dense(layout_of(target))) return replace_in_order(target, source);
  }
  adopt_dtype(target) ? update(target, source) : write_encoded(target, source);
}

}  // namespace treadle::prim
