// Elementwise primitives and reductions.

#include <numbers>

#include "backends/xla/stablehlo/functions.hpp"
#include "backends/xla/stablehlo/primitives.hpp"
#include "core/fail.hpp"
#include "core/geometry.hpp"

namespace treadle::xla::hlo {
namespace {

using ir::Prim;

Array positions(Builder& builder, DType dtype, const Shape& shape) {
  return reshape(convert(iota(builder, index_dtype(numel(shape)), {numel(shape)}, 0), dtype), shape);
}

Array threefry(const Array& key, const Array& counter, DType dtype) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  Arrays keys{convert(key, DType::Int32), convert(key >> 32, DType::Int32)};
  keys.push_back(keys[0] ^ keys[1] ^ like(keys[0], 0x1bd11bda));
  Array low = convert(counter, DType::Int32) + keys[0];
  Array high = convert(counter >> 32, DType::Int32) + keys[1];
  for (int group = 1; group <= 5; ++group) {
    for (int round = 0; round < 4; ++round) {
      const int bits = kRotations[(4 * (group - 1) + round) % 8];
      low = low + high;
      high = (high << bits | high >> (32 - bits)) ^ low;
    }
    low = low + keys[group % 3];
    high = high + keys[(group + 1) % 3] + like(high, group);
  }
  if (dtype == DType::Int32) return low;
  return convert(high, dtype) << 32 | convert(low, dtype) << 32 >> 32;
}

Array cast(const Array& x, DType dtype) {
  if (dtype == DType::Bool && x.dtype != dtype) return compare(x, "NE", like(x, 0));
  // XLA saturates a float that it converts to a narrow integer, where PyTorch wraps.
  const bool wraps = is_floating(x.dtype) && dtype < DType::Int32;
  return convert(wraps ? convert(x, DType::Int32) : x, dtype);
}

Array is_zero(const Array& x) { return compare(x, "EQ", like(x, 0)); }

/// XLA's own gives up after six bits of the exponent.
Array integer_power(const Array& base, const Array& exponent) {
  const auto is_odd = [](const Array& x) { return ~is_zero(x & like(x, 1)); };
  const Array one = like(base, 1);
  const Array bits = constant(*base.builder, 8.0 * static_cast<double>(itemsize(base.dtype)), DType::Int32);
  const Array power = repeat(bits, {one, base, exponent}, [&](const Array& /*turn*/, const Arrays& now) {
    return Arrays{select(is_odd(now[2]), now[0] * now[1], now[0]), now[1] * now[1], now[2] >> 1};
  })[0];
  const Array vanishes = compare(exponent, "LT", like(base, 0)) & compare(map("abs", {base}), "NE", one);
  return select(vanishes, like(base, 0), power);
}

/// The op that does just what `prim` does.
std::string counterpart(Prim prim) {
  switch (prim) {
    case Prim::Neg: return "negate";
    case Prim::Sub: return "subtract";
    case Prim::Mul: return "multiply";
    case Prim::Round: return "round_nearest_even";
    case Prim::Exp: return "exponential";
    case Prim::Expm1: return "exponential_minus_one";
    case Prim::Log1p: return "log_plus_one";
    case Prim::Sin: return "sine";
    case Prim::Cos: return "cosine";
    default: return std::string(to_string(prim));
  }
}

}  // namespace

Array lower_elementwise(Builder& builder, const ir::Node& node, const Arrays& operands) {
  if (node.prim == Prim::Iota) return positions(builder, node.dtype, node.shape);
  const Array& a = operands.front();
  const Array& b = operands.back();
  const bool is_float = is_floating(node.dtype);
  switch (node.prim) {
    case Prim::Copy: return a;
    case Prim::Cast: return cast(a, node.dtype);
    case Prim::Random: return threefry(a, b + positions(builder, DType::Int64, node.shape), node.dtype);
    case Prim::Div:
      // XLA would multiply by the reciprocal of a divisor that it sees repeated, and 49 / 49 would be less than 1.
      return is_float ? a / select(is_nan(a), a, b) : select(is_zero(b), b, a / b);
    case Prim::Rem: return is_float ? map("remainder", operands) : select(is_zero(b), b, map("remainder", operands));
    case Prim::Pow: return is_float ? map("power", operands) : integer_power(a, b);
    case Prim::Max: return is_float ? select(compare(a, "GT", b) | is_nan(a), a, b) : map("maximum", operands);
    case Prim::Min: return is_float ? select(compare(a, "LT", b) | is_nan(a), a, b) : map("minimum", operands);
    case Prim::Eq: return compare(a, "EQ", b);
    case Prim::Ne: return compare(a, "NE", b);
    case Prim::Lt: return compare(a, "LT", b);
    case Prim::Le: return compare(a, "LE", b);
    case Prim::Trunc: return select(compare(a, "LT", like(a, 0)), map("ceil", {a}), map("floor", {a}));
    case Prim::Exp2: return map("power", {like(a, 2), a});
    case Prim::Log2: return logarithm(a, 2, std::numbers::log2e);
    case Prim::Log10: return logarithm(a, 10, std::numbers::log10e);
    case Prim::Hypot: return hypotenuse(a, b);
    case Prim::Asin: return map("atan2", {a, other_leg(a)});
    case Prim::Acos: return map("atan2", {other_leg(a), a});
    case Prim::Atan: return map("atan2", {a, like(a, 1)});
    case Prim::Sinh: return hyperbolic_sine(a);
    case Prim::Cosh: return hyperbolic_cosine(a);
    case Prim::Erf: return error_function(a);
    case Prim::Erfc: return complementary_error_function(a);
    case Prim::Lgamma: return log_gamma(a);
    default: return op(counterpart(node.prim), operands, {node.dtype, node.shape});
  }
}

Array lower_reduction(const ir::Node& node, const Array& x) {
  // The operand keeps its own dimensions where the fold follows them, since a reshape moves data on a TPU.
  const ir::Fold fold = ir::Fold::from(node.attributes);
  int64_t first = 0;
  while (first < x.rank() && numel(x.shape, 0, first) < fold.outer) ++first;
  int64_t last = first;
  while (last < x.rank() && numel(x.shape, first, last) < fold.length) ++last;
  if (numel(x.shape, 0, first) != fold.outer || numel(x.shape, first, last) != fold.length)
    return lower_reduction(node, reshape(x, node.attributes));

  Builder& builder = *x.builder;
  switch (node.prim) {
    case Prim::ReduceSum: return reduce(x, "add", constant(builder, 0, x.dtype), first, last);
    case Prim::ReduceProd: return reduce(x, "multiply", constant(builder, 1, x.dtype), first, last);
    case Prim::ReduceMax: return reduce(x, "maximum", lowest(builder, x.dtype), first, last);
    case Prim::ReduceMin: return reduce(x, "minimum", highest(builder, x.dtype), first, last);
    default: ir::fail_unhandled(node.prim);
  }
}

}  // namespace treadle::xla::hlo
