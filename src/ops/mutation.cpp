#include "ops/mutation.hpp"

#include <cmath>

#include "engine/backend.hpp"
#include "ops/support.hpp"
#include "tensor/order.hpp"
#include "tensor/placement.hpp"
#include "tensor/views.hpp"

// Conversions, and the ways to write into a tensor.

namespace treadle {
namespace {

const auto kSame = [](const Tensor& g) { return g; };

/// `a = op(a, b)`, where `b` may be `a` itself.
template <class Op>
const Tensor& compound(const char* name, const Tensor& a, const Operand& b, const Op& op) {
  const OpCall call(name);
  const bool is_self = b.is_tensor() && b.tensor().is_same(a);
  return a.update_([&](const Tensor& x) { return op(x, is_self ? x : b); });
}

/// `out` stays in its storage, so that a tensor of which it is a view gets the elements.
void reshape_out(const Tensor& out, const Tensor& result) {
  // A program of format 1 overwrites nothing but `out` itself.
  if (RowMajorResults::is_active() && (out.numel() != result.numel() || !out.is_contiguous()))
    return out.set_data(prim::empty(result.shape(), out.dtype(), out.device()));
  const NoGrad no_grad;
  set_(out, out, 0, result.shape(), layout_like(result).strides);
}

}  // namespace

void check_fill_value(const Scalar& number, DType dtype) {
  if (dtype == DType::Bool || is_complex(dtype)) return;
  bool fits = number.imag() == 0;
  if (is_integral(dtype)) {
    // A small negative number wraps into an unsigned dtype, as it does in PyTorch.
    const double lowest = is_unsigned(dtype) ? -highest_value(dtype).real() : lowest_value(dtype).real();
    fits &= number.real() >= lowest && number.real() <= highest_value(dtype).real();
  } else if (std::isfinite(number.real())) {
    fits &= std::abs(number.real()) <= highest_value(dtype).real();
  }
  if (!fits) fail("the value {} cannot be converted to {} without overflow", number, dtype);
}

Tensor Tensor::to(DType dtype) const {
  if (door::is_watched()) return door::call("to", {*this, dtype});
  if (dtype == this->dtype()) return *this;
  const OpCall call("to");
  Tensor converted = in_memory_order(*this, [dtype](const Tensor& x) { return prim::cast(x, dtype); });
  return Derivative("ToCopyBackward0", std::move(converted)).wrt(*this, kSame);
}

Tensor Tensor::to(Device device) const {
  if (door::is_watched()) return door::call("to", {*this, device});
  if (device == this->device()) return *this;
  const OpCall call("to");
  device = engine::resolve(device);
  if (device == this->device()) return *this;
  Tensor moved = in_memory_order(*this, [device](const Tensor& x) { return prim::transfer(x, device); });
  return Derivative("ToCopyBackward0", std::move(moved)).wrt(*this, kSame);
}

const Tensor& Tensor::copy_(const Operand& source) const {
  TREADLE_WRITING_OP(*this, source);
  if (!source.is_tensor()) return fill_(source);
  const Tensor& from = source.tensor();
  if (!broadcasts_to(from.shape(), shape())) fail("cannot broadcast {} to the shape {}", from.shape(), shape());
  assign(*this, from.dim() == 0 && from.device().is_cpu() ? from : from.to(device()), "CopyBackwards");
  return *this;
}

const Tensor& Tensor::fill_(const Operand& value) const {
  TREADLE_WRITING_OP(*this, value);
  if (value.is_tensor()) {
    if (value.tensor().dim() != 0)
      fail("the value must have no dimensions, but has the shape {}", value.tensor().shape());
    return copy_(value);
  }
  check_fill_value(value.scalar(), dtype());
  assign(*this, value, "FillBackward2");
  return *this;
}

const Tensor& Tensor::zero_() const {
  TREADLE_WRITING_OP(*this);
  assign(*this, 0, "ZeroBackward0");
  return *this;
}

Tensor Tensor::begin_update() const {
  if (is_tracing()) return clone(*this);
  // Without a derivative, nothing keeps the operand beyond the op.
  if (!is_grad_enabled()) return *this;
  Tensor before = snapshot(*this);
  tape::set_history(before, tape::port_of(*this));
  return before;
}

const Tensor& Tensor::finish_update(const Tensor& result) const {
  if (door::is_watched()) return door::call("update_", {*this, result}), *this;
  const OpCall call("update_");
  if (result.shape() != shape())
    fail("the result has the shape {}, which does not match the output's {}", result.shape(), shape());
  if (kind_of(result.dtype()) > kind_of(dtype())) {
    fail("result type {} can't be cast to the output's type {}", result.dtype(), dtype());
  }
  if (result.device() != device() && !Placement::current())
    fail("the result is on {}, but the output is on {}", result.device(), device());
  assign(*this, result.to(dtype()).to(device()));
  return *this;
}

void write_out(const Tensor& out, const Tensor& result) {
  if (door::is_watched()) return static_cast<void>(door::call("write_out_", {out, result}));
  if (wants_grad(out) || wants_grad(result))
    fail("out= does not support automatic differentiation, but an argument requires grad");
  if (out.shape() != result.shape()) reshape_out(out, result);
  out.update_([&](const Tensor& /*old*/) { return result; });
}

const Tensor& operator+=(const Tensor& a, const Operand& b) {
  return compound("add_", a, b, [](const Tensor& x, const Operand& y) { return x + y; });
}
const Tensor& operator-=(const Tensor& a, const Operand& b) {
  return compound("sub_", a, b, [](const Tensor& x, const Operand& y) { return x - y; });
}
const Tensor& operator*=(const Tensor& a, const Operand& b) {
  return compound("mul_", a, b, [](const Tensor& x, const Operand& y) { return x * y; });
}
const Tensor& operator/=(const Tensor& a, const Operand& b) {
  return compound("div_", a, b, [](const Tensor& x, const Operand& y) { return x / y; });
}

namespace {

Tensor copy_into(const Tensor& self, const Operand& source) { return self.copy_(source); }
Tensor fill_with(const Tensor& self, const Operand& value) { return self.fill_(value); }
Tensor set_to_zero(const Tensor& self) { return self.zero_(); }
Tensor update_with(const Tensor& self, const Tensor& result) {
  return self.update_([&](const Tensor& /*old*/) { return result; });
}
Tensor resize_and_update(const Tensor& out, const Tensor& result) {
  write_out(out, result);
  return out;
}
Tensor detached(const Tensor& input) { return input.detach(); }
Tensor detach_self(const Tensor& input) {
  detach_in_place(input);
  return input;
}

const table::Rows kRows{
    table::op<copy_into>("copy_(input, src, ~non_blocking=False)", kMethod, "Copies src, broadcast and converted."),
    table::op<fill_with>("fill_(input, value)", kMethod, "Sets every element to value."),
    table::op<set_to_zero>("zero_(input)", kMethod, "Sets every element to zero."),
    table::op<update_with>("update_(input, result)", 0, "Takes the elements and the history of a result of its shape."),
    table::op<resize_and_update>("write_out_(input, result)", 0, "Takes the shape and the elements of result."),
    table::op<detached>("detach(input)", kBoth, "The same elements, outside the autograd graph."),
    table::op<detach_self>("detach_(input)", kMethod, "Takes this tensor out of the autograd graph."),
};

}  // namespace
}  // namespace treadle
