#include "backends/cpu/fused/chain.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/fused/chain_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using Code = ChainStep::Code;

constexpr int kVectors = kChainVectors;
constexpr std::int64_t kLanes = HWY_LANES(float);

struct Block {
  template <class Function>
  HWY_INLINE void map(const Function& function) {
#pragma GCC unroll 8
    for (Floats& vector : vectors) vector = function(vector);
  }
  template <class Function>
  HWY_INLINE void with_array(const float* array, const Function& function) {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) vectors[i] = function(vectors[i], hn::LoadU(kFloats, array + i * kLanes));
  }
  template <class Function>
  HWY_INLINE void with_scalar(const float* scalar, const Function& function) {
    const Floats y = splat(*scalar);
#pragma GCC unroll 8
    for (Floats& vector : vectors) vector = function(vector, y);
  }
  HWY_INLINE void store(float* array) const {
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) hn::StoreU(vectors[i], kFloats, array + i * kLanes);
  }
  HWY_INLINE Floats total() const {
    const auto four = [&](int i) {
      return hn::Add(hn::Add(vectors[i], vectors[i + 1]), hn::Add(vectors[i + 2], vectors[i + 3]));
    };
    return hn::Add(four(0), four(4));
  }

  Floats vectors[kVectors];
};

}  // namespace

/// A plain sum would spend most of its time in the interpreter, choosing its only step.
std::int64_t condense(float* to, const float* from, std::int64_t count) {
  Block x{};
  std::int64_t done = 0;
  for (; done + kVectors * kLanes <= count; done += kVectors * kLanes) {
    x.with_array(from + done, [](Floats /*x*/, Floats y) { return y; });
    hn::StoreU(x.total(), kFloats, to + done / kVectors);
  }
  return done;
}

HWY_FLATTEN std::int64_t run_steps(std::span<const ChainStep> steps, const void* const* addresses, std::int64_t count) {
  const auto second = [](Floats /*x*/, Floats y) { return y; };
  const auto add = [](Floats x, Floats y) { return hn::Add(x, y); };
  const auto mul = [](Floats x, Floats y) { return hn::Mul(x, y); };
  const auto sub = [](Floats x, Floats y) { return hn::Sub(x, y); };
  const auto sub_from = [](Floats x, Floats y) { return hn::Sub(y, x); };
  const auto div = [](Floats x, Floats y) { return hn::Div(x, y); };
  const auto div_into = [](Floats x, Floats y) { return hn::Div(y, x); };
  const auto max = [](Floats x, Floats y) { return hn::IfThenElse(hn::Or(hn::Gt(x, y), hn::IsNaN(x)), x, y); };
  const auto min = [](Floats x, Floats y) { return hn::IfThenElse(hn::Or(hn::Lt(x, y), hn::IsNaN(x)), x, y); };

  const auto at = [&](std::int32_t index) { return static_cast<const float*>(addresses[index]); };

  Block x{};
  std::int64_t done = 0;
  for (; done + kVectors * kLanes <= count; done += kVectors * kLanes) {
    for (const ChainStep& step : steps) {
      if (step.load != ChainStep::kNothing) {
        step.loads_scalar ? x.with_scalar(at(step.load), second) : x.with_array(at(step.load) + done, second);
      }
      const float* y = at(step.operand);
      switch (step.code) {
        case Code::Add: x.with_array(y + done, add); break;
        case Code::AddScalar: x.with_scalar(y, add); break;
        case Code::Mul: x.with_array(y + done, mul); break;
        case Code::MulScalar: x.with_scalar(y, mul); break;
        case Code::Sub: x.with_array(y + done, sub); break;
        case Code::SubScalar: x.with_scalar(y, sub); break;
        case Code::SubFrom: x.with_array(y + done, sub_from); break;
        case Code::SubFromScalar: x.with_scalar(y, sub_from); break;
        case Code::Div: x.with_array(y + done, div); break;
        case Code::DivScalar: x.with_scalar(y, div); break;
        case Code::DivInto: x.with_array(y + done, div_into); break;
        case Code::DivIntoScalar: x.with_scalar(y, div_into); break;
        case Code::Max: x.with_array(y + done, max); break;
        case Code::MaxScalar: x.with_scalar(y, max); break;
        case Code::Min: x.with_array(y + done, min); break;
        case Code::MinScalar: x.with_scalar(y, min); break;
        case Code::Square: x.map([](Floats v) { return hn::Mul(v, v); }); break;
        case Code::Neg: x.map([](Floats v) { return hn::Neg(v); }); break;
        case Code::Abs: x.map([](Floats v) { return hn::Abs(v); }); break;
        case Code::Sqrt: x.map([](Floats v) { return hn::Sqrt(v); }); break;
        case Code::Exp: x.map(ExpOfFloats()); break;
        case Code::Tanh: x.map(TanhOfFloats()); break;
        case Code::Erf: x.map(ErfOfFloats()); break;
        case Code::Condense: hn::StoreU(x.total(), kFloats, const_cast<float*>(y) + done / kVectors); break;
        default: __builtin_unreachable();
      }
      if (step.store != ChainStep::kNothing) x.store(const_cast<float*>(at(step.store)) + done);
    }
  }
  return done;
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(condense);
HWY_EXPORT(run_steps);
std::int64_t run_chain(std::span<const ChainStep> steps, const void* const* addresses, std::int64_t count) {
  if (steps[0].code == ChainStep::Code::Condense) {
    auto* to = static_cast<float*>(const_cast<void*>(addresses[steps[0].operand]));
    return HWY_DYNAMIC_DISPATCH(condense)(to, static_cast<const float*>(addresses[steps[0].load]), count);
  }
  return HWY_DYNAMIC_DISPATCH(run_steps)(steps, addresses, count);
}

}  // namespace treadle::cpu
#endif
