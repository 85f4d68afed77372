#include <algorithm>

#include "backends/cpu/dense/planar_depthwise.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/planar_depthwise_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
namespace {

constexpr int64_t kWidth = kLanes<float>;
/// The output rows that are summed at once. It divides the heights that images of 224 pixels lead to.
constexpr int kRows = 7;

/// The lanes of a vector from `first` on that lie in a row of `width` pixels.
HWY_INLINE auto lanes_inside(int64_t first, int64_t width) {
  return hn::AndNot(hn::FirstN(kFloats, std::clamp<int64_t>(-first, 0, kWidth)),
                    hn::FirstN(kFloats, std::clamp<int64_t>(width - first, 0, kWidth)));
}

/// Adds `kColumns` columns of taps. An input row is loaded once, and added to all the output rows that see it.
template <int kTaps, int kStride, int kColumns>
HWY_INLINE void add_columns(Floats* sums, const float* filter, const float* pixels, int64_t top, int64_t left,
                            int64_t height, int64_t width) {
  const auto inside = lanes_inside(left, width);
  const auto further = lanes_inside(left + kWidth, width);
#pragma GCC unroll 32
  for (int line = 0; line < (kRows - 1) * kStride + kTaps; ++line, pixels += width) {
    Floats first = splat(0);
    Floats second = splat(0);
    if (static_cast<std::uint64_t>(top + line) < static_cast<std::uint64_t>(height)) [[likely]] {
      first = hn::MaskedLoad(inside, kFloats, pixels);
      if (kStride == 2) second = hn::MaskedLoad(further, kFloats, pixels + kWidth);
    }
    const Floats row[] = {kStride == 2 ? hn::ConcatEven(kFloats, second, first) : first,
                          hn::ConcatOdd(kFloats, second, first)};
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const int down = line - i * kStride;
      if (down < 0 || down >= kTaps) continue;
      for (int j = 0; j < kColumns; ++j) sums[i] = hn::MulAdd(splat(filter[down * kTaps + j]), row[j], sums[i]);
    }
  }
}

template <int kTaps, int kStride>
void convolve_planes(const depthwise::Planes& planes) {
  const auto [rows, columns, source, filters, target, count] = planes;
  for (int64_t plane = 0; plane < count; ++plane) {
    const float* filter = filters + plane * kTaps * kTaps;
    for (int64_t y = 0; y < rows.output; y += kRows) {
      const int64_t top = y * kStride - rows.padding;
      const float* ahead = source + (plane * rows.input + top + (kRows - 1) * kStride + kTaps) * columns.input;
      for (int64_t x = 0; x < columns.output; x += kWidth) {
        Floats sums[kRows];
        for (Floats& sum : sums) sum = splat(0);
#pragma GCC unroll 1
        for (int across = 0; across < kTaps; across += kStride) {
          const int64_t left = x * kStride + across - columns.padding;
          const float* pixels = source + (plane * rows.input + top) * columns.input + left;
          if (across + kStride <= kTaps) {
            add_columns<kTaps, kStride, kStride>(sums, filter + across, pixels, top, left, rows.input, columns.input);
          } else {
            add_columns<kTaps, kStride, 1>(sums, filter + across, pixels, top, left, rows.input, columns.input);
          }
        }
        // The rows are read side by side, which the processor does not foresee.
        for (int line = 0; line < kRows * kStride * kStride; ++line, ahead += kWidth) __builtin_prefetch(ahead);
        float* to = target + (plane * rows.output + y) * columns.output + x;
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i, to += columns.output) {
          if (y + i < rows.output) store_first(sums[i], kFloats, to, std::min(kWidth, columns.output - x));
        }
      }
    }
  }
}

}  // namespace

depthwise::PlanesLoop find_planes_loop(int64_t taps, int64_t stride) {
  if (taps == 3) return stride == 1 ? convolve_planes<3, 1> : convolve_planes<3, 2>;
  if (taps == 5) return stride == 1 ? convolve_planes<5, 1> : convolve_planes<5, 2>;
  return convolve_planes<7, 1>;
}
#else
depthwise::PlanesLoop find_planes_loop(int64_t /*taps*/, int64_t /*stride*/) { return nullptr; }
#endif

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(find_planes_loop);
depthwise::PlanesLoop depthwise::planes_loop(const Axis& rows, const Axis& columns) {
  if (!is_common(rows, columns) || std::min(rows.output, columns.output) < 6) return nullptr;
  return HWY_DYNAMIC_DISPATCH(find_planes_loop)(rows.taps, rows.stride);
}

}  // namespace treadle::cpu
#endif
