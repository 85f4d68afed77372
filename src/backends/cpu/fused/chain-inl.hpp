// The interpreter of a chain's steps. Highway includes this file once for each instruction set.

#if defined(TREADLE_CPU_FUSED_CHAIN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_CPU_FUSED_CHAIN_INL
#undef TREADLE_CPU_FUSED_CHAIN_INL
#else
#define TREADLE_CPU_FUSED_CHAIN_INL
#endif

#include "backends/cpu/highway.hpp"

#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"
#include "backends/cpu/fused/chain.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
// The instructions give their second operand for equals and for a NaN, as the primitives do but for a NaN in `x`.
HWY_INLINE Floats greater_of(Floats x, Floats y) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Max(x, y)); }
HWY_INLINE Floats lesser_of(Floats x, Floats y) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Min(x, y)); }
#else
HWY_INLINE Floats greater_of(Floats x, Floats y) { return hn::IfThenElse(hn::Or(hn::Gt(x, y), hn::IsNaN(x)), x, y); }
HWY_INLINE Floats lesser_of(Floats x, Floats y) { return hn::IfThenElse(hn::Or(hn::Lt(x, y), hn::IsNaN(x)), x, y); }
#endif

/// The vectors that pass from step to step.
template <int kVectors>
struct Accumulator {
  template <class Function>
  HWY_INLINE void map(const Function& function) {
#pragma GCC unroll 8
    for (Floats& vector : vectors) vector = function(vector);
  }

  Floats vectors[kVectors];
};

/// `x` is an `Accumulator` that can reach the operands and the results by their indices.
template <class Block>
HWY_INLINE void run_steps_on(Block& x, std::span<const ChainStep> steps) {
  using Code = ChainStep::Code;
  const auto second = [](Floats /*x*/, Floats y) { return y; };
  const auto add = [](Floats x, Floats y) { return hn::Add(x, y); };
  const auto mul = [](Floats x, Floats y) { return hn::Mul(x, y); };
  const auto sub = [](Floats x, Floats y) { return hn::Sub(x, y); };
  const auto sub_from = [](Floats x, Floats y) { return hn::Sub(y, x); };
  const auto div = [](Floats x, Floats y) { return hn::Div(x, y); };
  const auto div_into = [](Floats x, Floats y) { return hn::Div(y, x); };
  const auto max = [](Floats x, Floats y) { return greater_of(x, y); };
  const auto min = [](Floats x, Floats y) { return lesser_of(x, y); };

  for (const ChainStep& step : steps) {
    if (step.load != ChainStep::kNothing)
      step.loads_scalar ? x.with_scalar(step.load, second) : x.with_array(step.load, second);
    const std::int32_t y = step.operand;
    switch (step.code) {
      case Code::Add: x.with_array(y, add); break;
      case Code::AddScalar: x.with_scalar(y, add); break;
      case Code::Mul: x.with_array(y, mul); break;
      case Code::MulScalar: x.with_scalar(y, mul); break;
      case Code::Sub: x.with_array(y, sub); break;
      case Code::SubScalar: x.with_scalar(y, sub); break;
      case Code::SubFrom: x.with_array(y, sub_from); break;
      case Code::SubFromScalar: x.with_scalar(y, sub_from); break;
      case Code::Div: x.with_array(y, div); break;
      case Code::DivScalar: x.with_scalar(y, div); break;
      case Code::DivInto: x.with_array(y, div_into); break;
      case Code::DivIntoScalar: x.with_scalar(y, div_into); break;
      case Code::Max: x.with_array(y, max); break;
      case Code::MaxScalar: x.with_scalar(y, max); break;
      case Code::Min: x.with_array(y, min); break;
      case Code::MinScalar: x.with_scalar(y, min); break;
      case Code::Square: x.map([](Floats v) { return hn::Mul(v, v); }); break;
      case Code::Neg: x.map([](Floats v) { return hn::Neg(v); }); break;
      case Code::Abs: x.map([](Floats v) { return hn::Abs(v); }); break;
      case Code::Sqrt: x.map([](Floats v) { return hn::Sqrt(v); }); break;
      case Code::Exp: x.map(ExpOfFloats()); break;
      case Code::Tanh: x.map(TanhOfFloats()); break;
      case Code::Erf: x.map(ErfOfFloats()); break;
      case Code::Condense: x.condense(y); break;
      default: __builtin_unreachable();
    }
    if (step.store != ChainStep::kNothing) x.store(step.store);
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
