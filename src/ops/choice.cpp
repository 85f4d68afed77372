#include "ops/mutation.hpp"
#include "ops/pointwise_support.hpp"

// Elementwise ops that choose between values.

namespace treadle {
namespace {

Tensor choose(const char* name, const Tensor& condition, const Operand& a, const Operand& b, DType dtype) {
  if (condition.dtype() != DType::Bool) fail("the condition must be a bool tensor, not {}", condition.dtype());
  return Derivative(name, prim::select(condition, a, b, dtype))
      .wrt(
          a, [](Grad g, const Tensor& chosen) { return where(chosen, g, 0); }, condition)
      .wrt(b, [](Grad g, const Tensor& chosen) { return where(chosen, 0, g); }, condition);
}

Tensor extreme(const char* name, Prim prim, const Operand& a, const Operand& b) {
  // A tie shares the gradient.
  const auto rule = [prim](Grad g, const Operand& mine, const Operand& other) {
    return where(prim == Prim::Max ? mine < other : mine > other, 0, where(mine == other, g / 2, g));
  };
  return Derivative(name, prim::binary(prim, a, b, result_type(a, b))).wrt(a, rule, a, b).wrt(b, rule, b, a);
}

/// As `extreme`, but a tie gives the whole gradient to `x`.
Tensor bounded(Prim prim, const Tensor& x, const Operand& bound) {
  const auto within = [prim](const Tensor& x, const Operand& bound) {
    return prim == Prim::Max ? x >= bound : x <= bound;
  };
  return Derivative("ClampBackward1", prim::binary(prim, x, bound, result_type(x, bound)))
      .wrt(
          x, [within](Grad g, const Tensor& x, const Operand& bound) { return where(within(x, bound), g, 0); }, x,
          bound)
      .wrt(
          bound, [within](Grad g, const Tensor& x, const Operand& bound) { return where(within(x, bound), 0, g); }, x,
          bound);
}

/// Fails where a number would wrap on its way into a result of integers.
void require_fits(const Operand& x, DType dtype) {
  if (!x.is_tensor() && is_integral(dtype)) check_fill_value(x.scalar(), dtype);
}

/// As `bounded`. A number beyond the range of an integer `x` limits nothing on its own side, and does not fit the
/// other.
Tensor clamped(Prim prim, const Tensor& x, const Operand& bound) {
  const DType dtype = result_type(x, bound);
  if (bound.is_tensor() || !is_integral(dtype)) return bounded(prim, x, bound);
  const int64_t given = bound.scalar().integer();
  const int64_t limit = prim == Prim::Max ? std::max(given, lowest_value(dtype).integer())
                                          : std::min(given, highest_value(dtype).integer());
  require_fits(limit, dtype);
  return prim::binary(prim, x, limit, dtype);
}

}  // namespace

Tensor where(const Tensor& condition, const Operand& input, const Operand& other) {
  TREADLE_OP(condition, input, other);
  const DType dtype = result_type(input, other);
  require_fits(input, dtype);
  require_fits(other, dtype);
  return choose("WhereBackward0", condition, input, other, dtype);
}

Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value) {
  TREADLE_OP(input, mask, value);
  if (!value.is_tensor()) check_fill_value(value.scalar(), input.dtype());
  if (value.is_tensor() && value.tensor().dim() != 0)
    fail("the value must have no dimensions, but has the shape {}", value.tensor().shape());
  return choose("MaskedFillBackward0", mask, value, input, input.dtype());
}

Tensor maximum(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return extreme("MaximumBackward0", Prim::Max, input, other);
}

Tensor minimum(const Operand& input, const Operand& other) {
  TREADLE_OP(input, other);
  return extreme("MinimumBackward0", Prim::Min, input, other);
}

Tensor clamp(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  TREADLE_OP(input, min, max);
  if (!min && !max) fail("at least one of `min` and `max` must not be None");
  const Tensor raised = min ? clamped(Prim::Max, input, *min) : input;
  return max ? clamped(Prim::Min, raised, *max) : raised;
}

Tensor relu(const Tensor& input) {
  TREADLE_OP(input);
  if (input.dtype() == DType::Bool) fail(ErrorKind::NotImplemented, "bool is not supported");
  return Derivative("ReluBackward0", prim::binary(Prim::Max, input, 0, input.dtype()))
      .wrt(input, [](Grad g, const Tensor& y) { return where(y <= 0, 0, g); }, kResult);
}

Tensor nan_to_num(const Tensor& input, std::optional<double> nan, std::optional<double> posinf,
                  std::optional<double> neginf) {
  TREADLE_OP(input, nan, posinf, neginf);
  const DType dtype = input.dtype();
  if (is_integral(dtype)) return clone(input);
  if (is_complex(dtype))
    return on_parts(input, [&](const Tensor& part) { return nan_to_num(part, nan, posinf, neginf); });
  const Tensor ends = prim::select(input > 0, posinf.value_or(highest_value(dtype).real()),
                                   neginf.value_or(lowest_value(dtype).real()), dtype);
  return named("NanToNumBackward0", where(isfinite(input), input, where(isnan(input), nan.value_or(0), ends)));
}

namespace {

Tensor where_function(const Tensor& condition, const Operand& input, const Operand& other) {
  return where(condition, input, other);
}
Tensor where_method(const Tensor& input, const Tensor& condition, const Operand& other) {
  return where(condition, input, other);
}

const table::Rows kRows{
    table::op<where_function>("where(condition, input, other)", kFunction | kKeepsOrder,
                              "input where condition holds, and other elsewhere."),
    table::op<where_method>("where(input, condition, other)", kMethod | kKeepsOrder,
                            "This tensor where condition holds, and other elsewhere."),
    table::op<masked_fill>("(input, mask, value)", kEverywhere, "value where mask holds, and input elsewhere."),
    table::op<maximum>("(input, other)", kBoth | kKeepsOrder, "The larger of the two; NaN wins."),
    table::op<minimum>("(input, other)", kBoth | kKeepsOrder, "The smaller of the two; NaN wins."),
    table::op<clamp>("clamp|clip(input, min=None, max=None)", kPointwise, "Limits the elements to [min, max]."),
    table::op<relu>("(input)", kPointwise | kFunctional, "max(input, 0)"),
    table::op<nan_to_num>("(input, nan=None, posinf=None, neginf=None)", kPointwise,
                          "Replaces NaN and the infinities."),
};

}  // namespace
}  // namespace treadle
