// C's mathematical functions as function objects on Highway's vectors: SLEEF's where it has them for the instruction
// set, and the C library's, lane by lane, elsewhere. It is included once for each instruction set, after Highway.
#if defined(TREADLE_SLEEF_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TREADLE_SLEEF_HPP
#undef TREADLE_SLEEF_HPP
#else
#define TREADLE_SLEEF_HPP
#endif

#include <hwy/highway.h>

#include <cmath>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE::sleef {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Doubles = hn::Vec<hn::ScalableTag<double>>;

template <class V, class Function>
V lane_by_lane(const Function& function, V x, V y) {
  const hn::DFromV<V> d;
  hn::TFromV<V> lanes[2][HWY_MAX_BYTES / sizeof(hn::TFromV<V>)];
  hn::StoreU(x, d, lanes[0]);
  hn::StoreU(y, d, lanes[1]);
  for (std::size_t i = 0; i < hn::Lanes(d); ++i) lanes[0][i] = function(lanes[0][i], lanes[1][i]);
  return hn::LoadU(d, lanes[0]);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define TREADLE_LIBC_1(name)                                                           \
  struct name {                                                                        \
    template <class V>                                                                 \
    V operator()(V x) const {                                                          \
      return lane_by_lane([](auto a, auto /*unused*/) { return std::name(a); }, x, x); \
    }                                                                                  \
  }
#define TREADLE_LIBC_2(name)                                                     \
  struct name {                                                                  \
    template <class V>                                                           \
    V operator()(V x, V y) const {                                               \
      return lane_by_lane([](auto a, auto b) { return std::name(a, b); }, x, y); \
    }                                                                            \
  }

// sleef.h declares only what the whole file is compiled for, so the entry points are declared here.
#define TREADLE_SLEEF_1(name, of_floats, of_doubles)                    \
  extern "C" decltype(Floats::raw) of_floats(decltype(Floats::raw));    \
  extern "C" decltype(Doubles::raw) of_doubles(decltype(Doubles::raw)); \
  struct name {                                                         \
    Floats operator()(Floats x) const { return {of_floats(x.raw)}; }    \
    Doubles operator()(Doubles x) const { return {of_doubles(x.raw)}; } \
  }
#define TREADLE_SLEEF_2(name, of_floats, of_doubles)                                            \
  extern "C" decltype(Floats::raw) of_floats(decltype(Floats::raw), decltype(Floats::raw));     \
  extern "C" decltype(Doubles::raw) of_doubles(decltype(Doubles::raw), decltype(Doubles::raw)); \
  struct name {                                                                                 \
    Floats operator()(Floats x, Floats y) const { return {of_floats(x.raw, y.raw)}; }           \
    Doubles operator()(Doubles x, Doubles y) const { return {of_doubles(x.raw, y.raw)}; }       \
  }
// NOLINTEND(bugprone-macro-parentheses)

#undef TREADLE_MATH
#ifdef __clang__
// Unless the whole file is compiled for AVX, Clang puts wide vectors on the stack; SLEEF expects them in registers.
#define TREADLE_MATH(name, operands, ulp) TREADLE_LIBC_##operands(name)
#elif HWY_TARGET == HWY_AVX3
#define TREADLE_MATH(name, operands, ulp) \
  TREADLE_SLEEF_##operands(name, Sleef_##name##f16_##ulp##avx512f, Sleef_##name##d8_##ulp##avx512f)
#elif HWY_TARGET == HWY_AVX2
#define TREADLE_MATH(name, operands, ulp) \
  TREADLE_SLEEF_##operands(name, Sleef_##name##f8_##ulp##avx2, Sleef_##name##d4_##ulp##avx2)
#else
#define TREADLE_MATH(name, operands, ulp) TREADLE_LIBC_##operands(name)
#endif

TREADLE_MATH(exp, 1, u10);
TREADLE_MATH(exp2, 1, u10);
TREADLE_MATH(expm1, 1, u10);
TREADLE_MATH(log, 1, u10);
TREADLE_MATH(log2, 1, u10);
TREADLE_MATH(log10, 1, u10);
TREADLE_MATH(log1p, 1, u10);
TREADLE_MATH(sin, 1, u10);
TREADLE_MATH(cos, 1, u10);
TREADLE_MATH(tan, 1, u10);
TREADLE_MATH(asin, 1, u10);
TREADLE_MATH(acos, 1, u10);
TREADLE_MATH(atan, 1, u10);
TREADLE_MATH(sinh, 1, u10);
TREADLE_MATH(cosh, 1, u10);
TREADLE_MATH(tanh, 1, u10);
TREADLE_MATH(erf, 1, u10);
TREADLE_MATH(erfc, 1, u15);
TREADLE_MATH(lgamma, 1, u10);
TREADLE_MATH(pow, 2, u10);
TREADLE_MATH(atan2, 2, u10);
TREADLE_MATH(hypot, 2, u05);

}  // namespace treadle::cpu::HWY_NAMESPACE::sleef
HWY_AFTER_NAMESPACE();

#endif
