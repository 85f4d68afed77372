#include <algorithm>

#include "backends/cpu/highway.hpp"
#include "backends/cpu/sampling.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/sampling_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"
#include "backends/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

constexpr int kWidth = kLanes<float>;
using Integers = hn::Vec<hn::RebindToSigned<hn::ScalableTag<float>>>;

/// One of the two pixels beside each point, along one axis.
struct Neighbour {
  Integers index;
  Integers is_inside;
  Floats weight;
};

HWY_INLINE void find_neighbours(Floats x, int size, Neighbour* pair) {
  const Floats beyond = splat(static_cast<float>(size + 1));
  const Floats raised = hn::IfThenElse(hn::Gt(x, splat(-2)), x, splat(-2));
  const Floats near = hn::Min(raised, beyond);
  const Floats below = hn::Floor(near);
  // NaN for a point that is not finite.
  const Floats fraction = near - below + x * splat(0);
  for (int side = 0; side < 2; ++side) {
    const Integers index = hn::ConvertTo(kIntegers, below) + hn::Set(kIntegers, side);
    const auto is_inside = hn::AndNot(hn::Lt(index, hn::Zero(kIntegers)), hn::Lt(index, hn::Set(kIntegers, size)));
    pair[side] = {hn::IfThenElseZero(is_inside, index), hn::VecFromMask(kIntegers, is_inside),
                  side == 1 ? fraction : splat(1) - fraction};
  }
}

}  // namespace

void sample_image(const PlanarImage& image, const float* rows, const float* columns, int count, float* result,
                  int64_t channel_stride) {
  // The four pixels around each point, which all channels share.
  HWY_ALIGN std::int32_t offsets[kMostPoints * 4];
  HWY_ALIGN std::int32_t masks[kMostPoints * 4];
  HWY_ALIGN float weights[kMostPoints * 4];
  for (int first = 0; first < count; first += kWidth) {
    Neighbour down[2];
    Neighbour across[2];
    find_neighbours(load_first(kFloats, rows + first, std::min(kWidth, count - first)), image.height, down);
    find_neighbours(load_first(kFloats, columns + first, std::min(kWidth, count - first)), image.width, across);
    for (int k = 0, at = 4 * first; k < 4; ++k, at += kWidth) {
      const Neighbour &y = down[k % 2], &x = across[k / 2];
      hn::Store(y.index * hn::Set(kIntegers, image.width) + x.index, kIntegers, offsets + at);
      hn::Store(hn::And(y.is_inside, x.is_inside), kIntegers, masks + at);
      hn::Store(y.weight * x.weight, kFloats, weights + at);
    }
  }
  HWY_ALIGN float pixels[kMostPoints * 4];
  for (int64_t channel = 0; channel < image.channels; ++channel, result += channel_stride) {
    const float* plane = image.pixels + channel * image.height * image.width;
    // Plain loads are faster than the processors' gathers.
    for (int i = 0, end = 4 * round_up(count, kWidth); i < end; ++i) pixels[i] = plane[offsets[i]];
    for (int first = 0; first < count; first += kWidth) {
      const auto term = [&](int k) HWY_ATTR {
        const int at = 4 * first + k * kWidth;
        const Floats mask = hn::BitCast(kFloats, hn::Load(kIntegers, masks + at));
        return hn::And(hn::Load(kFloats, pixels + at), mask) * hn::Load(kFloats, weights + at);
      };
      store_first(term(0) + term(1) + term(2) + term(3), kFloats, result + first, std::min(kWidth, count - first));
    }
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(sample_image);
void sample(const PlanarImage& image, const float* rows, const float* columns, int count, float* result,
            std::int64_t channel_stride) {
  HWY_DYNAMIC_DISPATCH(sample_image)(image, rows, columns, count, result, channel_stride);
}

}  // namespace treadle::cpu
#endif
