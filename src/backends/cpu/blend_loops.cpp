#include "backends/cpu/blend.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/blend_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

/// `kVectors` vectors of row `i`, from `column` on.
template <int kVectors, class D, class Sample, class Sum>
HWY_INLINE void blend_vectors(D d, const Blend<Sample, Sum>& rows, int64_t i, int64_t column) {
  hn::Vec<D> sums[kVectors];
  // Minus zero leaves the first term as it is.
  for (auto& sum : sums) sum = hn::Set(d, -Sum{0});
  for (int64_t tap = i; tap < rows.taps * rows.stride; tap += rows.stride) {
    const Sample* from = rows.x + rows.positions[tap] * rows.width + column;
    const auto weight = hn::Set(d, rows.weights[tap]);
    for (int v = 0; v < kVectors; ++v, from += kLanesOf<D>) {
      if constexpr (std::is_same_v<Sample, Sum>) {
        sums[v] += hn::LoadU(d, from) * weight;
      } else {
        sums[v] += hn::PromoteTo(d, hn::LoadU(hn::Rebind<Sample, D>(), from)) * weight;
      }
    }
  }
  for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], d, rows.result + i * rows.width + column + v * kLanesOf<D>);
}

template <class Sample, class Sum>
void blend_rows(const Blend<Sample, Sum> rows) {
  with_vector_within<Sum>(rows.width, [&](auto d) HWY_ATTR {
    constexpr int64_t kWidth = kLanesOf<decltype(d)>;
    for (int64_t i = 0; i < rows.count; ++i) {
      int64_t column = 0;
      for (; column + 4 * kWidth <= rows.width; column += 4 * kWidth) blend_vectors<4>(d, rows, i, column);
      for (; column < rows.width; column += kWidth) blend_vectors<1>(d, rows, i, std::min(column, rows.width - kWidth));
    }
  });
}

}  // namespace

void blend_floats(const Blend<float, float>& rows) { blend_rows(rows); }
void blend_bytes(const Blend<std::uint8_t, std::int32_t>& rows) { blend_rows(rows); }

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(blend_floats);
void blend(const Blend<float, float>& rows) { HWY_DYNAMIC_DISPATCH(blend_floats)(rows); }

HWY_EXPORT(blend_bytes);
void blend(const Blend<std::uint8_t, std::int32_t>& rows) { HWY_DYNAMIC_DISPATCH(blend_bytes)(rows); }

}  // namespace treadle::cpu
#endif
