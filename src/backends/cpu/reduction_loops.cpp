#include <cstring>
#include <limits>

#include "backends/cpu/highway.hpp"
#include "backends/cpu/loops.hpp"
#include "core/element.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduction_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using ir::Prim;
namespace hn = hwy::HWY_NAMESPACE;

template <Prim kPrim, class T>
T combine(T a, T b) {
  using W = Wrapping<T>;
  // NOLINTBEGIN(misc-redundant-expression): a != a is the test for NaN
  if constexpr (kPrim == Prim::ReduceSum)
    return static_cast<T>(W(a) + W(b));
  else if constexpr (kPrim == Prim::ReduceProd)
    return static_cast<T>(W(a) * W(b));
  else if constexpr (kPrim == Prim::ReduceMax)
    return ((a > b) | (a != a)) ? a : b;
  else
    return ((a < b) | (a != a)) ? a : b;
  // NOLINTEND(misc-redundant-expression)
}

template <Prim kPrim, class T>
T reduce_in_order(const T* in, int64_t length) {
  T total = in[0];
  for (int64_t i = 1; i < length; ++i) total = combine<kPrim>(total, in[i]);
  return total;
}

/// A floating sum, maximum or minimum of at least one vector, in several chains that hide each other's latency.
template <Prim kPrim, class T>
HWY_INLINE T reduce_in_lanes(const T* in, int64_t length) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  constexpr bool kIsSum = kPrim == Prim::ReduceSum;
  V last = hn::LoadU(d, in + length - lanes);
  auto saw_nan = hn::IsNaN(last);
  const auto absorb = [&](V total, V next) {
    if constexpr (kIsSum) return hn::Add(total, next);
    // Highway's Ne is false for NaN on x86.
    saw_nan = hn::Or(saw_nan, hn::IsNaN(next));
    return kPrim == Prim::ReduceMax ? hn::Max(total, next) : hn::Min(total, next);
  };

  // The last vector ends with the row. Lanes that overlap the one before it count once in a sum.
  const int64_t body = (length - 1) / lanes * lanes;
  if constexpr (kIsSum) last = hn::IfThenZeroElse(hn::FirstN(d, body + lanes - length), last);
  const V neutral = kIsSum ? hn::Zero(d) : last;
  V total = last;
  int64_t i = 0;
  const auto absorb_in_chains = [&]<int kChains>(std::integral_constant<int, kChains>) {
    V chains[kChains];
    for (V& chain : chains) chain = neutral;
    for (; i + kChains * lanes <= body; i += kChains * lanes) {
      for (int chain = 0; chain < kChains; ++chain)
        chains[chain] = absorb(chains[chain], hn::LoadU(d, in + i + chain * lanes));
    }
    for (int half = kChains / 2; half > 0; half /= 2) {
      for (int chain = 0; chain < half; ++chain) chains[chain] = absorb(chains[chain], chains[chain + half]);
    }
    total = absorb(total, chains[0]);
  };
  if (body >= 32 * lanes) absorb_in_chains(std::integral_constant<int, 8>());
  absorb_in_chains(std::integral_constant<int, 2>());
  if (i < body) total = absorb(total, hn::LoadU(d, in + i));

  if constexpr (kIsSum) return hn::GetLane(hn::SumOfLanes(d, total));
  if (!hn::AllFalse(d, saw_nan)) return std::numeric_limits<T>::quiet_NaN();
  return hn::GetLane(kPrim == Prim::ReduceMax ? hn::MaxOfLanes(d, total) : hn::MinOfLanes(d, total));
}

template <Prim kPrim, class T>
void reduce_rows(T* out, const T* in, int64_t rows, int64_t length) {
  if constexpr (std::is_floating_point_v<T> && kPrim != Prim::ReduceProd) {
    if (length >= static_cast<int64_t>(hn::Lanes(hn::ScalableTag<T>()))) {
      for (int64_t row = 0; row < rows; ++row) out[row] = reduce_in_lanes<kPrim>(in + row * length, length);
      return;
    }
  }
  for (int64_t row = 0; row < rows; ++row) out[row] = reduce_in_order<kPrim>(in + row * length, length);
}

template <Prim kPrim, class T>
void reduce(void* results, const void* elements, const ir::Fold& fold, bool resume) {
  auto* out = static_cast<T*>(results);
  const auto* in = static_cast<const T*>(elements);
  const auto [outer, length, inner] = fold;
  if (inner == 1 && !resume) return reduce_rows<kPrim>(out, in, outer, length);
  for (int64_t block = 0; block < outer; ++block, out += inner) {
    if (!resume) std::memcpy(out, in, inner * sizeof(T));
    const int64_t count = inner;
    int64_t row = resume ? 0 : 1;
    // A sum takes four rows to each store, in the same order. The compiler would not vectorise that for an extreme.
    for (; kPrim == Prim::ReduceSum && row + 4 <= length; row += 4) {
      const T* next = in + row * count;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        const T total = combine<kPrim>(combine<kPrim>(out[i], next[i]), next[count + i]);
        out[i] = combine<kPrim>(combine<kPrim>(total, next[2 * count + i]), next[3 * count + i]);
      }
    }
    for (; row < length; ++row) {
      const T* next = in + row * count;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = combine<kPrim>(out[i], next[i]);
    }
    in += length * inner;
  }
}

}  // namespace

bool find_within(const int64_t* numbers, int64_t count, int64_t low, int64_t high) {
  // A number outside the range makes one of its two distances negative.
  std::uint64_t distances = 0;
  for (int64_t i = 0; i < count; ++i)
    distances |= (static_cast<std::uint64_t>(numbers[i]) - low) | (high - static_cast<std::uint64_t>(numbers[i]));
  return distances >> 63 == 0;
}

ReduceLoop find_reduce(Prim prim, DType dtype) {
  return visit_arithmetic(dtype, [&]<class T>(T) -> ReduceLoop {
    switch (prim) {
      case Prim::ReduceSum: return reduce<Prim::ReduceSum, T>;
      case Prim::ReduceProd: return reduce<Prim::ReduceProd, T>;
      case Prim::ReduceMax: return reduce<Prim::ReduceMax, T>;
      case Prim::ReduceMin: return reduce<Prim::ReduceMin, T>;
      default: ir::fail_unhandled(prim);
    }
  });
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(find_within);
bool are_within(const int64_t* numbers, int64_t count, int64_t low, int64_t high) {
  return HWY_DYNAMIC_DISPATCH(find_within)(numbers, count, low, high);
}

HWY_EXPORT(find_reduce);
ReduceLoop reduce_loop(ir::Prim prim, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_reduce)(prim, dtype); }

}  // namespace treadle::cpu
#endif
