#include "tensor/whereabouts.hpp"

#include "core/fail.hpp"
#include "tensor/impl.hpp"
#include "tensor/primitives.hpp"
#include "tensor/tracing.hpp"
#include "treadle/modes.hpp"

namespace treadle {
namespace {

Whereabouts* whereabouts_of(const Tensor& x) { return impl(x).whereabouts.load(std::memory_order_acquire); }

Whereabouts& ensure_whereabouts(const Tensor& x) {
  Whereabouts* known = whereabouts_of(x);
  if (known) return *known;
  Ref<Whereabouts> fresh = make_ref<Whereabouts>();
  return impl(x).whereabouts.compare_exchange_strong(known, fresh.get()) ? *fresh.leak() : *known;
}

}  // namespace

Tensor pinned(const Tensor& x) {
  Tensor alias = x.detach();
  impl(alias).history = tape::port_of(x);
  return alias;
}

Tensor following(Tensor view, const Tensor& x) {
  if (!is_grad_enabled() || is_tracing() || whereabouts_of(view) || view.is_same(x)) return view;
  if (impl(view).storage != impl(x).storage || !x.is_contiguous()) return view;
  follow(view, x);
  impl(view).is_rearranged = true;
  return view;
}

void follow(const Tensor& alias, const Tensor& x) {
  Whereabouts& whereabouts = ensure_whereabouts(x);
  TensorImpl& self = impl(alias);
  self.whereabouts.store(Ref(&whereabouts).leak(), std::memory_order_relaxed);
  self.moves_seen = whereabouts.moves;
  self.is_rearranged = impl(x).is_rearranged;
}

void note_move(const Tensor& x, const Tensor& data) {
  Whereabouts* whereabouts = whereabouts_of(x);
  if (!whereabouts) return;
  ++whereabouts->moves;
  whereabouts->version_shift += impl(x).storage->version() - impl(data).storage->version();
  whereabouts->data = data.detach();
}

void drop_followers(const Tensor& x) {
  if (const Whereabouts* whereabouts = impl(x).whereabouts.exchange(nullptr)) whereabouts->release();
}

bool has_moved(const Tensor& alias) {
  const Whereabouts* whereabouts = whereabouts_of(alias);
  return whereabouts && whereabouts->moves != impl(alias).moves_seen;
}

std::uint32_t followed_version(const Tensor& alias) {
  const Whereabouts* whereabouts = whereabouts_of(alias);
  if (!whereabouts) return impl(alias).storage->version();
  return impl(has_moved(alias) ? whereabouts->data : alias).storage->version() + whereabouts->version_shift;
}

Tensor moved_alias(const Tensor& alias) {
  const TensorImpl& saved = impl(alias);
  const Tensor data = whereabouts_of(alias)->data.to(saved.dtype).to(saved.device);
  if (saved.is_rearranged ? data.numel() != alias.numel() : data.shape() != alias.shape()) {
    fail("a tensor that the gradient needs in the shape {} has since been given `data` of shape {}", alias.shape(),
         data.shape());
  }
  Tensor moved = data.detach();
  if (saved.is_rearranged) {
    const Tensor rows = prim::dense(data);
    moved = prim::alias(rows, {alias.shape(), alias.strides(), rows.storage_offset()});
  }
  impl(moved).history = saved.history;
  return moved;
}

}  // namespace treadle
