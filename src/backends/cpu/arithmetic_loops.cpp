#include <cmath>

#include "backends/cpu/highway.hpp"
#include "backends/cpu/loops.hpp"
#include "core/element.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/arithmetic_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/map_loop.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using ir::Prim;
using Byte = std::uint8_t;

template <class T>
T integer_power(T base, T exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  Wrapping<T> result = 1;
  for (Wrapping<T> square = base; exponent > 0; exponent >>= 1, square *= square) {
    if (exponent & 1) result *= square;
  }
  return static_cast<T>(result);
}

template <class T, class Function>
MapLoop unary(Function /*function*/) {
  return map<Function, 0, T, T>;
}

/// For what does not vectorise, and so gains nothing from a variant with a uniform operand.
template <class T, class Function>
MapLoop slow_binary(UniformMask uniform, Function /*function*/) {
  return uniform == 0 ? map<Function, 0, T, T, T> : nullptr;
}

template <class Out, class T, class Function>
MapLoop binary(UniformMask uniform, Function /*function*/) {
  if (uniform == 0) return map<Function, 0, Out, T, T>;
  return uniform == 1 ? map<Function, 1, Out, T, T> : map<Function, 2, Out, T, T>;
}

template <class T>
MapLoop logic(Prim prim, UniformMask uniform) {
  switch (prim) {
    case Prim::Not: return unary<T>([](T a) { return sizeof(T) == 1 ? a ^ 1 : ~a; });
    case Prim::And: return binary<T, T>(uniform, [](T a, T b) { return a & b; });
    case Prim::Or: return binary<T, T>(uniform, [](T a, T b) { return a | b; });
    case Prim::Xor: return binary<T, T>(uniform, [](T a, T b) { return a ^ b; });
    default: return nullptr;
  }
}

template <class T>
MapLoop integer_only(Prim prim, UniformMask uniform) {
  using W = Wrapping<T>;
  switch (prim) {
    case Prim::Abs: return unary<T>([](T a) { return a < 0 ? -W(a) : W(a); });
    case Prim::Div: return slow_binary<T>(uniform, [](T a, T b) { return b == -1 ? -W(a) : W(b == 0 ? 0 : a / b); });
    case Prim::Rem: return slow_binary<T>(uniform, [](T a, T b) { return b == 0 || b == -1 ? 0 : a % b; });
    case Prim::Pow: return slow_binary<T>(uniform, [](T a, T b) { return integer_power(a, b); });
    default: return logic<T>(prim, uniform);
  }
}

template <class T>
MapLoop floating_only(Prim prim, UniformMask uniform) {
  switch (prim) {
    case Prim::Abs: return unary<T>([](T a) { return std::abs(a); });
    case Prim::Div: return binary<T, T>(uniform, [](T a, T b) { return a / b; });
    case Prim::Rem: return slow_binary<T>(uniform, [](T a, T b) { return std::fmod(a, b); });
    default: return nullptr;
  }
}

template <class T>
MapLoop arithmetic(Prim prim, UniformMask uniform) {
  using W = Wrapping<T>;
  switch (prim) {
    case Prim::Neg: return unary<T>([](T a) { return -W(a); });
    case Prim::Add: return binary<T, T>(uniform, [](T a, T b) { return W(a) + W(b); });
    case Prim::Sub: return binary<T, T>(uniform, [](T a, T b) { return W(a) - W(b); });
    case Prim::Mul: return binary<T, T>(uniform, [](T a, T b) { return W(a) * W(b); });
    // NOLINTBEGIN(misc-redundant-expression): a != a is the test for NaN
    case Prim::Max: return binary<T, T>(uniform, [](T a, T b) { return ((a > b) | (a != a)) ? a : b; });
    case Prim::Min: return binary<T, T>(uniform, [](T a, T b) { return ((a < b) | (a != a)) ? a : b; });
    // NOLINTEND(misc-redundant-expression)
    case Prim::Eq: return binary<Byte, T>(uniform, [](T a, T b) { return a == b; });
    case Prim::Ne: return binary<Byte, T>(uniform, [](T a, T b) { return a != b; });
    case Prim::Lt: return binary<Byte, T>(uniform, [](T a, T b) { return a < b; });
    case Prim::Le: return binary<Byte, T>(uniform, [](T a, T b) { return a <= b; });
    default: break;
  }
  if constexpr (std::is_integral_v<T>)
    return integer_only<T>(prim, uniform);
  else
    return floating_only<T>(prim, uniform);
}

}  // namespace

MapLoop find_arithmetic(Prim prim, DType operands, UniformMask uniform) {
  if (operands == DType::Bool) return logic<Byte>(prim, uniform);
  return visit_arithmetic(operands, [&]<class T>(T) { return arithmetic<T>(prim, uniform); });
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(find_arithmetic);
MapLoop arithmetic_loop(ir::Prim prim, DType operands, UniformMask uniform) {
  return HWY_DYNAMIC_DISPATCH(find_arithmetic)(prim, operands, uniform);
}

}  // namespace treadle::cpu
#endif
