#include <algorithm>
#include <limits>

#include "backends/cpu/attention/rows.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/rows_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;

constexpr int64_t kLanes = HWY_LANES(float);

HWY_INLINE float total_of(Floats lanes) { return hn::GetLane(hn::SumOfLanes(kFloats, lanes)); }

}  // namespace

HWY_FLATTEN void attention_weights(const attention::Scores& scores) {
  const auto [row, seen, width, scale, bias, bias_hides] = scores;
  const Floats hidden = splat(-std::numeric_limits<float>::infinity());
  Floats peak = splat(std::numeric_limits<float>::lowest());
  for (int64_t i = 0; i < seen; i += kLanes) {
    Floats logits = hn::Load(kFloats, row + i) * splat(scale);
    if (bias) {
      const Floats added = hn::Load(kFloats, bias + i);
      logits = bias_hides ? hn::IfThenElse(hn::Eq(added, hidden), hidden, logits) : logits + added;
    }
    if (i + kLanes > seen) logits = hn::IfThenElse(hn::FirstN(kFloats, seen - i), logits, hidden);
    hn::Store(logits, kFloats, row + i);
    peak = hn::Max(logits, peak);
  }
  peak = hn::MaxOfLanes(kFloats, peak);
  Floats sums = hn::Zero(kFloats);
  for (int64_t i = 0; i < seen; i += kLanes) {
    const Floats powers = ExpOfFloats()(hn::Load(kFloats, row + i) - peak);
    hn::Store(powers, kFloats, row + i);
    sums += powers;
  }
  // The largest power is 1, unless all are 0.
  const Floats share = splat(1 / std::max(total_of(sums), 1.0F));
  int64_t i = 0;
  for (; i < seen; i += kLanes) hn::Store(hn::Load(kFloats, row + i) * share, kFloats, row + i);
  for (; i < width; i += kLanes) hn::Store(hn::Zero(kFloats), kFloats, row + i);
}

HWY_FLATTEN void attention_score_gradient(float* gradient, const float* weights, int64_t count, float scale) {
  Floats sums = hn::Zero(kFloats);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats products = hn::Load(kFloats, gradient + i) * hn::Load(kFloats, weights + i);
    sums += i + kLanes > count ? hn::IfThenElseZero(hn::FirstN(kFloats, count - i), products) : products;
  }
  const Floats mean = splat(total_of(sums));
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats pull = hn::Load(kFloats, gradient + i) - mean;
    hn::Store(pull * hn::Load(kFloats, weights + i) * splat(scale), kFloats, gradient + i);
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(attention_weights);
void attention::to_weights(const Scores& scores) { HWY_DYNAMIC_DISPATCH(attention_weights)(scores); }

HWY_EXPORT(attention_score_gradient);
void attention::to_score_gradient(float* gradient, const float* weights, std::int64_t count, float scale) {
  HWY_DYNAMIC_DISPATCH(attention_score_gradient)(gradient, weights, count, scale);
}

}  // namespace treadle::cpu
#endif
