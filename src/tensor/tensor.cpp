#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "tensor/impl.hpp"
#include "tensor/order.hpp"
#include "tensor/primitives.hpp"
#include "tensor/tracing.hpp"
#include "tensor/whereabouts.hpp"

namespace treadle {

TensorImpl::~TensorImpl() {
  // A gradient with a graph of its own leads back to the sink that holds it.
  if (sink) sink->grad = Tensor();
  if (const Whereabouts* shared = whereabouts.load(std::memory_order_relaxed)) shared->release();
}

void Tensor::fail_undefined() { fail(ErrorKind::Type, "expected a tensor, but got None (an undefined tensor)"); }

int64_t Tensor::size(int64_t dim) const {
  const Shape& sizes = header().layout.shape;
  if (sizes.empty()) fail(ErrorKind::Index, "dimension {} was asked for, but the tensor has no dimensions", dim);
  const int64_t size = sizes[wrap_dim(dim, this->dim())];
  if (header().is_traced && is_tracing()) current_tracer()->sizes_read(*this, dim);
  return size;
}

Tensor snapshot(const Tensor& x) {
  forbid_while_tracing();
  const Ref<engine::Value> value = impl(x).storage->value();
  // To share the value of a larger storage would make the next write to it copy all of it.
  if (value->is_exposed() || x.numel() != value->size || !has_elements_of(*value, x))
    return copy_with_layout(x, layout_like(x));
  return tensor_over(make_ref<Storage>(value), Layout(layout_of(x)), x.dtype(), x.device());
}

Tensor Tensor::detach() const {
  if (door::is_watched()) return door::call("detach", {*this});
  return prim::alias(*this, layout());
}

Tensor Tensor::data() const {
  if (door::is_watched()) return door::call("data", {*this});
  Tensor alias = detach();
  impl(alias).hides_writes = true;
  return alias;
}

void Tensor::set_data(const Tensor& other) const {
  forbid_while_tracing("an assignment to a tensor's `data`");
  TensorImpl& self = impl(*this);
  if (requires_grad() && is_integral(other.dtype())) {
    fail("data: a tensor that requires grad cannot take {} elements", other.dtype());
  }
  self.history = self.history.node ? tape::port_of(*this) : tape::Port{};
  note_move(*this, other);
  self.storage = impl(other).storage;
  self.layout = layout_of(other);
  self.dtype = other.dtype();
  self.device = other.device();
  self.is_negated = impl(other).is_negated;
  self.base = self.untracked_base = Tensor();
  tape::note_layout(*this);
}

}  // namespace treadle
