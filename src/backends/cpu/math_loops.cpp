#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/highway.hpp"
#include "backends/cpu/loops.hpp"
#include "core/element.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/math_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/sleef.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using ir::Prim;
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
using Floats = hn::Vec<hn::ScalableTag<float>>;

/// A `MapLoop` of a function of one or two vectors. The tail goes through the same code as the body.
template <class T, class Function, int kOperands = 1>
void map_vectors(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto apply = [&](const T* first, [[maybe_unused]] const T* second, T* result) __attribute__((always_inline)) {
    if constexpr (kOperands == 1)
      hn::StoreU(Function()(hn::LoadU(d, first)), d, result);
    else
      hn::StoreU(Function()(hn::LoadU(d, first), hn::LoadU(d, second)), d, result);
  };
  const auto* first = static_cast<const T*>(a);
  const auto* second = static_cast<const T*>(kOperands == 1 ? a : b);
  auto* results = static_cast<T*>(out);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) apply(first + i, second + i, results + i);
  if (i == count) return;
  T tails[2][HWY_MAX_BYTES / sizeof(T)];
  for (int64_t lane = 0; lane < lanes; ++lane) {
    tails[0][lane] = first[std::min(i + lane, count - 1)];
    tails[1][lane] = second[std::min(i + lane, count - 1)];
  }
  apply(tails[0], tails[1], tails[0]);
  std::memcpy(results + i, tails[0], (count - i) * sizeof(T));
}

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

/// The coefficients go from the highest power down.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats total = splat(highest);
  ((total = hn::MulAdd(total, x, splat(rest))), ...);
  return total;
}

// The three float32 functions that models spend their time in are inlined, and several times faster than SLEEF's.

/// Within 1 ulp.
struct ExpOfFloats {
  HWY_INLINE Floats operator()(Floats x) const {
    const hn::RebindToSigned<decltype(kFloats)> integers;
    // Masked logits are common, and to let them underflow would be slow on some processors.
    const auto vanishes = hn::Lt(x, splat(-104));
    const Floats bounded = hn::IfThenZeroElse(vanishes, hn::IfThenElse(hn::Gt(x, splat(89)), splat(89), x));
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const Floats rounder = splat(0x1.8p23F);
    const Floats shifted = hn::MulAdd(bounded, splat(1.44269504F), rounder);
    const Floats n = hn::Sub(shifted, rounder);
    const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), bounded));
    const Floats series = polynomial(r, 1 / 5040.F, 1 / 720.F, 1 / 120.F, 1 / 24.F, 1 / 6.F, 0.5F, 1.F, 1.F);
    // 2^n in two factors, so that subnormal and infinite results come out right.
    const auto twice_biased = hn::Sub(hn::BitCast(integers, shifted), hn::Set(integers, 0x4b400000 - 254));
    const auto half = hn::ShiftRight<1>(twice_biased);
    const Floats first = hn::BitCast(kFloats, hn::ShiftLeft<23>(half));
    const Floats second = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Sub(twice_biased, half)));
    return hn::IfThenZeroElse(vanishes, hn::Mul(hn::Mul(series, first), second));
  }
};

/// Within 2 ulp. The polynomial is a least-squares fit on [0, 0.625].
struct TanhOfFloats {
  HWY_INLINE Floats operator()(Floats x) const {
    const Floats size = hn::Abs(x);
    const Floats square = hn::Mul(x, x);
    const Floats fit = polynomial(square, -0.00573112663F, 0.0206646664F, -0.0537484258F, 0.13331561F, -0.333332871F);
    const Floats near = hn::MulAdd(hn::Mul(fit, square), size, size);
    const Floats far = hn::Sub(splat(1), hn::Div(splat(2), hn::Add(ExpOfFloats()(hn::Add(size, size)), splat(1))));
    return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(0.625F)), near, far), x);
  }
};

/// Within 4e-7, relatively: a minimax rational fit on [0, 3.92], beyond which erf rounds to 1.
struct ErfOfFloats {
  HWY_INLINE Floats operator()(Floats x) const {
    const Floats size = hn::Abs(x);
    const Floats square = hn::Mul(x, x);
    const Floats above =
        polynomial(square, 2.05008749e-6F, 2.84883203e-4F, 3.76563024e-3F, 0.0527487652F, 0.190406752F, 1.12837915F);
    const Floats below =
        polynomial(square, 3.80917421e-5F, 1.16253906e-3F, 0.0149692432F, 0.114109233F, 0.502076331F, 1.F);
    const Floats fit = hn::Div(hn::Mul(above, size), below);
    const auto saturated = hn::Or(hn::Gt(size, splat(3.92F)), hn::Gt(fit, splat(1)));
    return hn::CopySign(hn::IfThenElse(saturated, splat(1), fit), x);
  }
};

template <class T, class Function>
MapLoop loop_of(Function /*function*/) {
  return map_vectors<T, Function>;
}

template <class T>
MapLoop find_typed(Prim prim) {
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  switch (prim) {
    case Prim::Floor: return loop_of<T>([](auto x) { return hn::Floor(x); });
    case Prim::Ceil: return loop_of<T>([](auto x) { return hn::Ceil(x); });
    case Prim::Round: return loop_of<T>([](auto x) { return hn::Round(x); });
    case Prim::Trunc: return loop_of<T>([](auto x) { return hn::Trunc(x); });
    case Prim::Sqrt: return loop_of<T>([](auto x) { return hn::Sqrt(x); });
    case Prim::Exp: return map_vectors<T, std::conditional_t<kIsFloat, ExpOfFloats, sleef::exp>>;
    case Prim::Tanh: return map_vectors<T, std::conditional_t<kIsFloat, TanhOfFloats, sleef::tanh>>;
    case Prim::Erf: return map_vectors<T, std::conditional_t<kIsFloat, ErfOfFloats, sleef::erf>>;
    case Prim::Exp2: return map_vectors<T, sleef::exp2>;
    case Prim::Expm1: return map_vectors<T, sleef::expm1>;
    case Prim::Log: return map_vectors<T, sleef::log>;
    case Prim::Log2: return map_vectors<T, sleef::log2>;
    case Prim::Log10: return map_vectors<T, sleef::log10>;
    case Prim::Log1p: return map_vectors<T, sleef::log1p>;
    case Prim::Sin: return map_vectors<T, sleef::sin>;
    case Prim::Cos: return map_vectors<T, sleef::cos>;
    case Prim::Tan: return map_vectors<T, sleef::tan>;
    case Prim::Asin: return map_vectors<T, sleef::asin>;
    case Prim::Acos: return map_vectors<T, sleef::acos>;
    case Prim::Atan: return map_vectors<T, sleef::atan>;
    case Prim::Sinh: return map_vectors<T, sleef::sinh>;
    case Prim::Cosh: return map_vectors<T, sleef::cosh>;
    case Prim::Pow: return map_vectors<T, sleef::pow, 2>;
    case Prim::Atan2: return map_vectors<T, sleef::atan2, 2>;
    case Prim::Hypot: return map_vectors<T, sleef::hypot, 2>;
    default: return nullptr;
  }
}

}  // namespace

MapLoop find_math(Prim prim, DType dtype) {
  if (!is_floating(dtype)) return nullptr;
  return dtype == DType::Float32 ? find_typed<float>(prim) : find_typed<double>(prim);
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(find_math);
MapLoop math_loop(ir::Prim prim, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_math)(prim, dtype); }

}  // namespace treadle::cpu
#endif
