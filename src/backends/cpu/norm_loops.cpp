#include <algorithm>
#include <cmath>

#include "backends/cpu/highway.hpp"
#include "backends/cpu/norm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/norm_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kWidth = kLanes<float>;
constexpr int64_t kLine = 64 / sizeof(float);

/// The sum of `term(x)` over a row. Meanwhile the processor fetches as many floats at `ahead`. The terms go to `kept`,
/// if that is not null.
template <class Term>
HWY_INLINE double sum_of(const float* x, int64_t length, const float* ahead, const Term& term, float* kept = nullptr) {
  constexpr int kChains = 4;
  // Runs are added up in double precision, so that rounding errors do not grow with the length.
  constexpr int64_t kRun = 32 * kChains * kWidth;
  double total = 0;
  for (int64_t i = 0; i < length;) {
    const int64_t end = std::min(i + kRun, length);
    Floats sums[kChains];
    for (Floats& sum : sums) sum = splat(0);
    for (; i + kChains * kWidth <= end; i += kChains * kWidth) {
      for (int64_t line = 0; line < kChains * kWidth; line += kLine) __builtin_prefetch(ahead + i + line, 0, 2);
#pragma GCC unroll 4
      for (int chain = 0; chain < kChains; ++chain) {
        const Floats terms = term(hn::LoadU(kFloats, x + i + chain * kWidth));
        if (kept) hn::StoreU(terms, kFloats, kept + i + chain * kWidth);
        sums[chain] += terms;
      }
    }
    for (; i < end; i += kWidth) {
      const int64_t count = std::min(kWidth, end - i);
      const Floats terms = term(load_first(kFloats, x + i, count));
      if (kept) store_first(terms, kFloats, kept + i, count);
      sums[0] += hn::IfThenElseZero(hn::FirstN(kFloats, count), terms);
    }
    total += hn::GetLane(hn::SumOfLanes(kFloats, (sums[0] + sums[1]) + (sums[2] + sums[3])));
  }
  return total;
}

template <class Term>
HWY_INLINE float mean_of(const float* x, int64_t length, const float* ahead, const Term& term) {
  return static_cast<float>(sum_of(x, length, ahead, term) / static_cast<double>(length));
}

/// Of a row that fills a vector. It may pass over a NaN. The processor fetches `ahead` as above.
HWY_INLINE Floats peak_of(const float* x, int64_t length, const float* ahead) {
  Floats even = hn::LoadU(kFloats, x);
  Floats odd = hn::LoadU(kFloats, x + length - kWidth);
  for (int64_t i = 0; i + kWidth < length; i += 2 * kWidth) {
    for (int64_t line = 0; line < 2 * kWidth; line += kLine) __builtin_prefetch(ahead + i + line, 0, 2);
    even = hn::Max(even, hn::LoadU(kFloats, x + i));
    odd = hn::Max(odd, hn::LoadU(kFloats, x + std::min(i + kWidth, length - kWidth)));
  }
  return hn::MaxOfLanes(kFloats, hn::Max(even, odd));
}

}  // namespace

HWY_FLATTEN void standardize_rows(const NormRows& given, int64_t first, int64_t last) {
  const NormRows rows = given;
  const int64_t length = rows.length;
  for (int64_t row = first; row < last; ++row) {
    const float* x = rows.x + row * length;
    float* y = rows.result + row * length;
    const float mean = rows.is_centred ? mean_of(x, length, y, [](Floats v) HWY_ATTR { return v; }) : 0;
    const Floats centre = splat(mean);
    const float variance =
        mean_of(x, length, x + length, [&](Floats v) HWY_ATTR { return (v - centre) * (v - centre); });
    // A variance that overflows would give a row of zeros, which looks like an answer.
    const float inverse_deviation = 1 / std::sqrt(variance + rows.eps) + (rows.is_centred ? variance * 0 : 0);
    rows.means[row] = mean;
    rows.inverse_deviations[row] = inverse_deviation;
    const Floats scale = splat(inverse_deviation);
    if (rows.run == 1) {
      fill_row(y, 0, length, [&](const auto& load) HWY_ATTR {
        Floats unit = (load(x) - centre) * scale;
        if (rows.weight) unit *= load(rows.weight);
        return rows.bias ? unit + load(rows.bias) : unit;
      });
      continue;
    }
    for (int64_t i = 0, channel = row % rows.period * (length / rows.run); i < length; i += rows.run, ++channel) {
      const Floats weight = splat(rows.weight ? rows.weight[channel] : 1);
      const Floats bias = splat(rows.bias ? rows.bias[channel] : -0.0F);
      fill_row(y, i, i + rows.run,
               [&](const auto& load) HWY_ATTR { return (load(x) - centre) * scale * weight + bias; });
    }
  }
}

HWY_FLATTEN void softmax_rows(const float* x, float* y, int64_t rows, int64_t length, bool is_log) {
  for (int64_t row = 0; row < rows; ++row, x += length, y += length) {
    const Floats peak = peak_of(x, length, y + length);
    const auto power = [&](Floats v) HWY_ATTR { return ExpOfFloats()(v - peak); };
    if (is_log) {
      const Floats shift = splat(std::log(static_cast<float>(sum_of(x, length, x + length, power))));
      fill_row(y, 0, length, [&](const auto& load) HWY_ATTR { return load(x) - peak - shift; });
    } else {
      const Floats share = splat(static_cast<float>(1 / sum_of(x, length, x + length, power, y)));
      fill_row(y, 0, length, [&](const auto& load) HWY_ATTR { return load(y) * share; });
    }
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(softmax_rows);
void softmax(const float* x, float* result, std::int64_t rows, std::int64_t length, bool is_log) {
  HWY_DYNAMIC_DISPATCH(softmax_rows)(x, result, rows, length, is_log);
}

HWY_EXPORT(standardize_rows);
void standardize(const NormRows& rows, std::int64_t first, std::int64_t last) {
  HWY_DYNAMIC_DISPATCH(standardize_rows)(rows, first, last);
}

}  // namespace treadle::cpu
#endif
