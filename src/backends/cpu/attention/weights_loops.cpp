#include <algorithm>
#include <limits>

#include "backends/cpu/attention/weights.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/attention/weights_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using attention::Columns;
using attention::Logits;
using std::int64_t;

constexpr int64_t kLanes = HWY_LANES(float);

HWY_INLINE Floats hidden() { return splat(-std::numeric_limits<float>::infinity()); }
HWY_INLINE Floats lowest() { return splat(std::numeric_limits<float>::lowest()); }

HWY_INLINE Floats biased(Floats scaled, Floats bias, bool hides) {
  return hides ? hn::IfThenElse(hn::Eq(bias, hidden()), hidden(), scaled) : scaled + bias;
}

/// The largest power is 1, unless all are 0.
HWY_INLINE Floats share_of(Floats total) { return splat(1) / hn::IfThenElse(hn::Lt(total, splat(1)), splat(1), total); }

/// Replaces `count` vectors of logits, `step` apart, with their powers, and returns the sum of those.
HWY_INLINE Floats exponentiate(float* logits, int64_t count, int64_t step, Floats peak) {
  Floats sums = hn::Zero(kFloats);
  for (int64_t i = 0; i < count; ++i, logits += step) {
    const Floats powers = ExpOfFloats()(hn::Load(kFloats, logits) - peak);
    hn::Store(powers, kFloats, logits);
    sums += powers;
  }
  return sums;
}

}  // namespace

HWY_FLATTEN void attention_row(float* row, int64_t seen, int64_t keys, const Logits& logits) {
  const auto [scale, bias, bias_hides] = logits;
  Floats peak = lowest();
  for (int64_t i = 0; i < seen; i += kLanes) {
    Floats x = hn::Load(kFloats, row + i) * splat(scale);
    if (bias) x = biased(x, hn::Load(kFloats, bias + i), bias_hides);
    if (i + kLanes > seen) x = hn::IfThenElse(hn::FirstN(kFloats, seen - i), x, hidden());
    hn::Store(x, kFloats, row + i);
    peak = hn::Max(x, peak);
  }
  const Floats sums = exponentiate(row, (seen + kLanes - 1) / kLanes, kLanes, hn::MaxOfLanes(kFloats, peak));
  const Floats share = share_of(hn::SumOfLanes(kFloats, sums));
  int64_t i = 0;
  for (; i < seen; i += kLanes) hn::Store(hn::Load(kFloats, row + i) * share, kFloats, row + i);
  for (; i < keys; i += kLanes) hn::Store(hn::Zero(kFloats), kFloats, row + i);
}

HWY_FLATTEN void attention_powers(const Columns& scores, const std::int32_t* seen, const Logits& logits,
                                  bool has_one_bias, float* shares) {
  const auto [data, keys, width] = scores;
  const auto [scale, bias, bias_hides] = logits;
  for (int64_t column = 0; column < width; column += kLanes) {
    const auto counts = hn::Load(kIntegers, seen + column);
    const int64_t fewest = seen[column];
    const int64_t most = seen[column + kLanes - 1];
    Floats peak = lowest();
    for (int64_t key = 0, at = column; key < most; ++key, at += width) {
      Floats x = hn::Load(kFloats, data + at) * splat(scale);
      if (bias) x = biased(x, has_one_bias ? splat(bias[key]) : hn::Load(kFloats, bias + at), bias_hides);
      if (key >= fewest) {
        const auto is_seen = hn::Lt(hn::Set(kIntegers, static_cast<std::int32_t>(key)), counts);
        x = hn::IfThenElse(hn::RebindMask(kFloats, is_seen), x, hidden());
      }
      hn::Store(x, kFloats, data + at);
      peak = hn::Max(x, peak);
    }
    // In runs, so that rounding errors do not grow with the length.
    constexpr int64_t kRun = 64;
    Floats total = hn::Zero(kFloats);
    for (int64_t key = 0; key < most; key += kRun)
      total += exponentiate(data + key * width + column, std::min(kRun, most - key), width, peak);
    hn::Store(share_of(total), kFloats, shares + column);
    for (int64_t key = most; key < keys; ++key) hn::Store(hn::Zero(kFloats), kFloats, data + key * width + column);
  }
}

void attention_scale(const Columns& columns, const float* factors) {
  const auto [data, keys, width] = columns;
  for (int64_t column = 0; column < width; column += kLanes) {
    const Floats factor = hn::Load(kFloats, factors + column);
    for (int64_t at = column; at < keys * width; at += width)
      hn::Store(hn::Load(kFloats, data + at) * factor, kFloats, data + at);
  }
}

void attention_score_gradient(const Columns& gradient, const float* weights, float scale) {
  const auto [data, keys, width] = gradient;
  for (int64_t column = 0; column < width; column += kLanes) {
    Floats mean = hn::Zero(kFloats);
    for (int64_t at = column; at < keys * width; at += width)
      mean += hn::Load(kFloats, data + at) * hn::Load(kFloats, weights + at);
    for (int64_t at = column; at < keys * width; at += width) {
      const Floats pull = hn::Load(kFloats, data + at) - mean;
      hn::Store(pull * hn::Load(kFloats, weights + at) * splat(scale), kFloats, data + at);
    }
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(attention_row);
void attention::row_to_weights(float* scores, std::int64_t seen, std::int64_t keys, const Logits& logits) {
  HWY_DYNAMIC_DISPATCH(attention_row)(scores, seen, keys, logits);
}

HWY_EXPORT(attention_powers);
void attention::to_powers(const Columns& scores, const std::int32_t* seen, const Logits& logits, bool has_one_bias,
                          float* shares) {
  HWY_DYNAMIC_DISPATCH(attention_powers)(scores, seen, logits, has_one_bias, shares);
}

HWY_EXPORT(attention_scale);
void attention::scale_columns(const Columns& columns, const float* factors) {
  HWY_DYNAMIC_DISPATCH(attention_scale)(columns, factors);
}

HWY_EXPORT(attention_score_gradient);
void attention::to_score_gradient(const Columns& gradient, const float* weights, float scale) {
  HWY_DYNAMIC_DISPATCH(attention_score_gradient)(gradient, weights, scale);
}

}  // namespace treadle::cpu
#endif
