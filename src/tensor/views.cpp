#include "tensor/views.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/geometry.hpp"
#include "tensor/bytes.hpp"
#include "tensor/derivative.hpp"
#include "tensor/primitives.hpp"
#include "tensor/tracing.hpp"

// A view's derivatives go through the flat array that it is a view of: `pick` reads a view of such an array, and
// `place` is its transpose.

namespace treadle {
namespace {

using ir::Prim;

Tensor place(const Tensor& values, const Layout& view, const Shape& shape);

/// The view `view` of the row-major elements of `x`.
Tensor pick(const Tensor& x, Layout view) {
  const Tensor flat = prim::dense(x);
  Layout shifted = view;
  shifted.offset += flat.storage_offset();
  return Derivative("AsStridedBackward0", prim::alias(flat, std::move(shifted)))
      .wrt(x, [view = std::move(view), shape = x.shape()](const Tensor& g) { return place(g, view, shape); });
}

/// The offset of each element of `view`.
Tensor offsets_of(const Layout& view, Device device) {
  Tensor offsets = prim::fill({}, view.offset, DType::Int64, device);
  for (std::size_t d = 0; d < view.shape.size(); ++d) {
    Shape along(view.shape.size(), 1);
    along[d] = view.shape[d];
    const Tensor steps =
        prim::binary(Prim::Mul, prim::iota(along, DType::Int64, device), view.strides[d], DType::Int64);
    offsets = prim::binary(Prim::Add, offsets, steps, DType::Int64);
  }
  return offsets;
}

Tensor add_up(const Tensor& values, const Layout& view, const Shape& shape) {
  if (is_complex(values.dtype())) {
    return prim::binary(Prim::Complex, add_up(prim::unary(Prim::Real, values), view, shape),
                        add_up(prim::unary(Prim::Imag, values), view, shape), real_dtype(values.dtype()));
  }
  const Tensor wide = prim::cast(values, is_half(values.dtype()) ? DType::Float32 : values.dtype());
  const Tensor zeros = prim::fill(shape, 0, wide.dtype(), wide.device());
  const Tensor offsets = offsets_of(view, wide.device());
  const ir::Attributes single_sums{1, static_cast<int64_t>(ir::Combine::Add)};
  return prim::cast(prim::call(Prim::Scatter, {zeros, offsets, wide}, {{shape, wide.dtype()}}, single_sums)[0],
                    values.dtype());
}

/// Zeros of `shape`, with `values` added to their view `view`.
Tensor place(const Tensor& values, const Layout& view, const Shape& shape) {
  Tensor result;
  if (may_overlap_itself(view)) {
    result = add_up(values, view, shape);
  } else {
    result = prim::fill(shape, 0, values.dtype(), values.device());
    prim::write(prim::alias(result, view), values);
  }
  return Derivative("AsStridedScatterBackward0", std::move(result)).wrt(values, [view](const Tensor& g) {
    return pick(g, view);
  });
}

/// `x` with zeros in the view `view` of its row-major elements.
Tensor without(const Tensor& x, const Layout& view) {
  Tensor result = prim::copy(x);
  prim::write(prim::alias(result, view), 0);
  return Derivative("ZeroBackward0", std::move(result)).wrt(x, [view](const Tensor& g) { return without(g, view); });
}

/// The history of `tensor` changes, and a gradient that it retains is then that of its new value.
void replace_history(const Tensor& tensor, tape::Port port) {
  TensorImpl& self = impl(tensor);
  if (self.sink && self.history.node && self.history.node->observers) {
    const auto is_ours = [&](const tape::Port& retainer) { return retainer.node == self.sink; };
    if (std::erase_if(self.history.node->observers->retainers, is_ours) > 0 && port.node) {
      port.node->observe().retainers.push_back({self.sink, port.output});
    }
  }
  self.history = std::move(port);
}

Tensor base_of(const Tensor& tensor) {
  const Tensor& base = impl(tensor).base;
  // Assigning the base's `data` parts it from its views.
  return base.defined() && impl(base).storage == impl(tensor).storage ? base : Tensor();
}

void check_writable(const Tensor& target, const Tensor& base) {
  const Layout& layout = layout_of(target);
  for (std::size_t d = 0; d < layout.shape.size(); ++d) {
    if (layout.strides[d] == 0 && layout.shape[d] > 1 && target.numel() > 0) {
      fail(
          "more than one element of the written-to tensor of shape {} refers to a single memory location; clone() it "
          "first",
          layout.shape);
    }
  }
  if (impl(base.defined() ? base : target).is_variable && is_grad_enabled()) {
    fail("{} leaf Variable that requires grad is being used in an in-place operation; write to it under no_grad()",
         base.defined() ? "a view of a" : "a");
  }
}

Tensor cloned(const Tensor& x) {
  return Derivative("CloneBackward0", prim::copy(x)).wrt(x, [](const Tensor& g) { return g; });
}

/// Where a tensor lies in the flat array that it shares with another. If just one of the two is complex, that array
/// holds real numbers.
struct Region {
  Region(const Tensor& x, const Tensor& other)
      : is_split(is_complex(x.dtype()) && !is_complex(other.dtype())),
        is_negated(impl(x).is_negated),
        layout(is_split ? split_elements(layout_of(x), 2) : layout_of(x)) {}

  Tensor place_in(const Shape& flat, const Tensor& values) const {
    const Tensor stored = is_negated ? negated_view(values) : values;
    return place(is_split ? pairs_view(stored) : stored, layout, flat);
  }
  Tensor pick_from(const Tensor& flat) const {
    const Tensor stored = is_split ? complex_view(cloned(pick(flat, layout))) : pick(flat, layout);
    return is_negated ? negated_view(stored) : stored;
  }

  bool is_split;
  bool is_negated;
  Layout layout;
};

struct Overlay {
  Overlay(const Tensor& base, const Tensor& view)
      : whole(base, view), part(view, base), flat{std::max(extent(whole.layout), extent(part.layout))} {}

  Region whole;
  Region part;
  Shape flat;
};

/// Gives `base` the history of a tensor whose view `target` has been replaced by `source`.
void record_write_through(const Tensor& base, const Tensor& target, const Operand& source) {
  const Overlay overlay(base, target);
  const auto of_base = [overlay](const Tensor& g) {
    return overlay.whole.pick_from(without(overlay.whole.place_in(overlay.flat, g), overlay.part.layout));
  };
  // A copy, so that the rest of the gradient can be changed in place.
  const auto of_source = [overlay](const Tensor& g) {
    return cloned(overlay.part.pick_from(overlay.whole.place_in(overlay.flat, g)));
  };
  const Tensor updated = Derivative("CopySlices", base.detach()).wrt(base, of_base).wrt(source, of_source);
  replace_history(base, impl(updated).history);
}

/// `gradient` divided by the number of elements of `view` that share each address.
Tensor shared_out(const Tensor& gradient, const Layout& view, const Shape& flat) {
  const DType real = real_dtype(gradient.dtype());
  const Tensor counts = pick(place(prim::fill(view.shape, 1, real, gradient.device()), view, flat), view);
  const auto divided = [&](const Tensor& part) { return prim::binary(Prim::Div, part, counts, real); };
  Tensor shares = is_complex(gradient.dtype()) ? prim::binary(Prim::Complex, divided(prim::unary(Prim::Real, gradient)),
                                                              divided(prim::unary(Prim::Imag, gradient)), real)
                                               : divided(gradient);
  return Derivative("DivBackward0", std::move(shares)).wrt(gradient, [view, flat](const Tensor& g) {
    return shared_out(g, view, flat);
  });
}

/// Writes the windows of a view that overlaps itself in order, so that the last one wins on every device.
void write_in_order(const Tensor& target, const Operand& source) {
  const Tensor values = prim::empty(target.shape(), target.dtype(), target.device());
  prim::write(values, source);
  const Layout view{target.shape(), target.strides(), 0};
  const Tensor all = prim::alias(target, {{extent(view)}, {1}, target.storage_offset()});
  const Tensor offsets = offsets_of(view, target.device());
  const ir::Attributes single_elements{1, static_cast<int64_t>(ir::Combine::Assign)};
  prim::write(all, prim::call(Prim::Scatter, {all, offsets, values}, {{all.shape(), all.dtype()}}, single_elements)[0]);
}

}  // namespace

Tensor make_view(const Tensor& x, Layout layout) {
  Tensor view = prim::alias(x, std::move(layout));
  // Under no_grad, a view of a tensor in the graph stays outside it.
  TensorImpl& self = impl(view);
  if (x.requires_grad() && !is_grad_enabled()) {
    self.untracked_base = x;
    return view;
  }
  Tensor base = base_of(x);
  self.base = base.defined() ? std::move(base) : Tensor(x);
  self.history_epoch = impl(self.base).history_epoch;
  return view;
}

Tensor derived_from_storage(Tensor view, const Tensor& x) {
  if (!wants_grad(x)) return view;
  const Overlay overlay(x, view);
  return Derivative("AsStridedBackward0", std::move(view)).wrt(x, [overlay](const Tensor& g) {
    const Tensor picked = overlay.whole.pick_from(overlay.part.place_in(overlay.flat, g));
    const bool is_repeated = !overlay.whole.is_split && may_overlap_itself(overlay.whole.layout);
    return is_repeated ? shared_out(picked, overlay.whole.layout, overlay.flat) : picked;
  });
}

Tensor negated_view(const Tensor& x) {
  Tensor view = make_view(x, layout_of(x));
  impl(view).is_negated = !impl(x).is_negated;
  return Derivative(is_complex(x.dtype()) ? "ConjBackward0" : "NegViewBackward0", std::move(view))
      .wrt(x, [](const Tensor& g) { return negated_view(g); });
}

Tensor pairs_view(const Tensor& z) {
  if (impl(z).is_negated) return pairs_view(cloned(z));
  Tensor pairs = make_view(z, split_elements(layout_of(z), 2));
  impl(pairs).dtype = real_dtype(z.dtype());
  return Derivative("ViewAsRealBackward0", std::move(pairs)).wrt(z, [](const Tensor& g) {
    return complex_view(cloned(g));
  });
}

Tensor complex_view(const Tensor& pairs) {
  Layout layout = layout_of(pairs);
  layout.shape.pop_back();
  layout.strides.pop_back();
  for (int64_t& stride : layout.strides) stride /= 2;
  layout.offset /= 2;
  Tensor z = make_view(pairs, std::move(layout));
  impl(z).dtype = complex_dtype(pairs.dtype());
  return Derivative("ViewAsComplexBackward0", std::move(z)).wrt(pairs, [](const Tensor& g) { return pairs_view(g); });
}

void become_view(const Tensor& x, const Tensor& view) {
  if (wants_grad(x) && x.is_leaf()) fail("a leaf that requires grad cannot change its shape; do so under no_grad()");
  if (!x.is_leaf()) replace_history(x, tape::port_of(view));
  impl(x).layout = layout_of(view);
  tape::note_layout(x);
}

void detach_in_place(const Tensor& x) {
  TensorImpl& self = impl(x);
  self.is_variable = false;
  if (self.sink) self.sink->is_released = true;
  self.history = {};
  self.base = self.untracked_base = Tensor();
}

Tensor unview(const Tensor& gradient, const Layout& view, const Shape& shape) { return place(gradient, view, shape); }

void refresh_view_history(const Tensor& tensor) {
  TensorImpl& self = impl(tensor);
  if (!is_stale_view(self)) return;
  self.history_epoch = impl(self.base).history_epoch;
  const GradMode recording(true);
  const Untraced untraced;
  const Tensor view = derived_from_storage(tensor.detach(), self.base);
  replace_history(tensor, impl(view).history);
}

void require_tracked_write(const Tensor& target, const Operand& source) {
  const Tensor& base = impl(target).base;
  const Tensor& hidden = impl(base.defined() ? base : target).untracked_base;
  if (!hidden.defined() || impl(hidden).storage != impl(target).storage) return;
  if (!wants_grad(hidden) && !wants_grad(source)) return;
  fail(
      "a view that was created in no_grad mode, or that a custom Function returned, is being modified inplace, and the "
      "gradient of its base would miss the write. Write to a clone, or make the view and the write in one grad mode");
}

void assign(const Tensor& target, const Operand& source, const char* name) {
  const WriteTurn turn(target);
  const Tensor base = base_of(target);
  check_writable(target, base);
  require_tracked_write(target, source);
  const bool is_recorded = !is_integral(target.dtype()) && (wants_grad(target) || wants_grad(source));
  tape::Port history;
  if (is_recorded && !base.defined()) {
    const auto zeros = [](const Tensor& g) { return prim::fill(g.shape(), 0, g.dtype(), g.device()); };
    const auto same = [](const Tensor& g) { return g; };
    const bool takes_history = !name && wants_grad(source) && !source.tensor().is_leaf();
    history = tape::port_of(
        takes_history
            ? source.tensor()
            : Derivative(name ? name : "CopyBackwards", target.detach()).wrt(target, zeros).wrt(source, same));
  }

  may_overlap_itself(layout_of(target)) ? write_in_order(target, source) : prim::write(target, source);
  count_write(target);
  if (!is_recorded) return;
  base.defined() ? record_write_through(base, target, source) : replace_history(target, std::move(history));
  ++impl(base.defined() ? base : target).history_epoch;
}

}  // namespace treadle
