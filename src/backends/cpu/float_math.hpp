// The three float32 functions that models spend their time in, inlined, and several times faster than SLEEF's. It is
// included once for each instruction set, after Highway.
#if defined(TREADLE_FLOAT_MATH_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_FLOAT_MATH_HPP
#undef TREADLE_FLOAT_MATH_HPP
#else
#define TREADLE_FLOAT_MATH_HPP
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::RebindToSigned<hn::ScalableTag<float>> kIntegers;
using Floats = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

/// The coefficients go from the highest power down.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats total = splat(highest);
  ((total = hn::MulAdd(total, x, splat(rest))), ...);
  return total;
}

/// Within 1 ulp.
struct ExpOfFloats {
  HWY_INLINE Floats operator()(Floats x) const {
    // Masked logits are common, and to let them underflow would be slow on some processors.
    const auto vanishes = hn::Lt(x, splat(-104));
    const Floats bounded = hn::IfThenZeroElse(vanishes, hn::IfThenElse(hn::Gt(x, splat(89)), splat(89), x));
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const Floats rounder = splat(0x1.8p23F);
    const Floats shifted = hn::MulAdd(bounded, splat(1.44269504F), rounder);
    const Floats n = hn::Sub(shifted, rounder);
    const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), bounded));
    const Floats series = polynomial(r, 1 / 5040.F, 1 / 720.F, 1 / 120.F, 1 / 24.F, 1 / 6.F, 0.5F, 1.F, 1.F);
#if HWY_TARGET == HWY_AVX3
    return {_mm512_maskz_scalef_ps(hn::Not(vanishes).raw, series.raw, n.raw)};
#else
    // 2^n in two factors, so that subnormal and infinite results come out right.
    const auto twice_biased = hn::Sub(hn::BitCast(kIntegers, shifted), hn::Set(kIntegers, 0x4b400000 - 254));
    const auto half = hn::ShiftRight<1>(twice_biased);
    const Floats first = hn::BitCast(kFloats, hn::ShiftLeft<23>(half));
    const Floats second = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Sub(twice_biased, half)));
    return hn::IfThenZeroElse(vanishes, hn::Mul(hn::Mul(series, first), second));
#endif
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

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
