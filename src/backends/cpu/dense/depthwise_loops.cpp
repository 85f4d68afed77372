#include <algorithm>

#include "backends/cpu/dense/depthwise.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/depthwise_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using depthwise::kPixel;
using depthwise::Row;
using std::int64_t;

/// Enough sums at once to hide the latency of each.
constexpr int kSums = 4;

template <int kCount>
HWY_INLINE void convolve_pixels(const Row& row, const float* filter, int64_t first, int64_t lane) {
  const float* source = row.source + first * row.source_step + lane;
  Floats sums[kCount];
  for (Floats& sum : sums) sum = splat(0);
  for (const auto& tap : row.taps) {
    const Floats weight = hn::LoadU(kFloats, filter + tap.weight + lane);
    for (int i = 0; i < kCount; ++i)
      sums[i] = hn::MulAdd(weight, hn::LoadU(kFloats, source + tap.source + i * row.source_step), sums[i]);
  }
  for (int i = 0; i < kCount; ++i) hn::StoreU(sums[i], kFloats, row.target + (first + i) * row.target_step + lane);
}

template <int kCount>
HWY_INLINE void correlate_taps(const Row& row, float* filter, const depthwise::Tap* taps, int64_t lane) {
  Floats sums[kCount];
  for (Floats& sum : sums) sum = splat(0);
  for (int64_t x = 0; x < row.count; ++x) {
    const float* source = row.source + x * row.source_step + lane;
    const Floats pixel = hn::LoadU(kFloats, row.target + x * row.target_step + lane);
    for (int i = 0; i < kCount; ++i) sums[i] = hn::MulAdd(pixel, hn::LoadU(kFloats, source + taps[i].source), sums[i]);
  }
  for (int i = 0; i < kCount; ++i) {
    float* total = filter + taps[i].weight + lane;
    hn::StoreU(hn::LoadU(kFloats, total) + sums[i], kFloats, total);
  }
}

}  // namespace

void convolve_row(const Row row, const float* filter) {
  for (int64_t lane = 0; lane < kPixel; lane += HWY_LANES(float)) {
    int64_t x = 0;
    for (; x + 2 * kSums <= row.count; x += 2 * kSums) convolve_pixels<2 * kSums>(row, filter, x, lane);
    // The last few overlap those before them.
    for (; x < row.count && row.count >= kSums; x += kSums)
      convolve_pixels<kSums>(row, filter, std::min(x, row.count - kSums), lane);
    for (; x < row.count; ++x) convolve_pixels<1>(row, filter, x, lane);
  }
}

void correlate_row(const Row row, float* filter) {
  for (int64_t lane = 0; lane < kPixel; lane += HWY_LANES(float)) {
    auto taps = row.taps;
    // An odd square is a multiple of 8, plus 1.
    for (; taps.size() > kSums + 1; taps = taps.subspan(kSums)) correlate_taps<kSums>(row, filter, taps.data(), lane);
    if (taps.size() == kSums + 1) {
      correlate_taps<kSums + 1>(row, filter, taps.data(), lane);
    } else {
      for (const auto& tap : taps) correlate_taps<1>(row, filter, &tap, lane);
    }
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(convolve_row);
void depthwise::convolve(const Row& row, const float* filter) { HWY_DYNAMIC_DISPATCH(convolve_row)(row, filter); }

HWY_EXPORT(correlate_row);
void depthwise::correlate(const Row& row, float* filter) { HWY_DYNAMIC_DISPATCH(correlate_row)(row, filter); }

}  // namespace treadle::cpu
#endif
