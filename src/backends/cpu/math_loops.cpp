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

#include "backends/cpu/float_math.hpp"
#include "backends/cpu/sleef.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using ir::Prim;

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
    case Prim::Erfc: return map_vectors<T, sleef::erfc>;
    case Prim::Lgamma: return map_vectors<T, sleef::lgamma>;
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
