#include <array>

#include "backends/cpu/dense/winograd.hpp"
#include "backends/cpu/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/winograd_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backends/cpu/float_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using std::int64_t;
using winograd::Squares;
using winograd::Transform;

/// A row or a column of a square; a shorter one leaves the end unused.
using Line = std::array<Floats, 4>;

template <Transform kKind>
HWY_INLINE Line transform_line(const Line& x) {
  if constexpr (kKind == Transform::Input) {
    return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
  } else if constexpr (kKind == Transform::Weight) {
    const Floats ends = x[0] + x[2];
    return {x[0], (ends + x[1]) * splat(0.5F), (ends - x[1]) * splat(0.5F), x[2]};
  } else if constexpr (kKind == Transform::Output) {
    return {x[0] + x[1] + x[2], x[1] - x[2] - x[3]};
  } else if constexpr (kKind == Transform::OutputGradient) {
    return {x[0], x[0] + x[1], x[0] - x[1], hn::Neg(x[1])};
  } else {
    const Floats middle = (x[1] + x[2]) * splat(0.5F);
    return {x[0] + middle, (x[1] - x[2]) * splat(0.5F), middle + x[3]};
  }
}

template <Transform kKind, int kFromSide, int kToSide>
bool transform_squares(const Squares from, const Squares to, int64_t count, int64_t channels) {
  // It stays zero, unless it meets an infinity or a NaN.
  Floats residue = splat(0);
  Floats zeros = splat(0);
  for (int64_t square = 0; square < count; ++square) {
    for (int64_t channel = 0; channel < channels; channel += HWY_LANES(float)) {
      const float* source = from.data + square * from.next + channel;
      float* target = to.data + square * to.next + channel;
      Line rows[kFromSide]{};
      for (int i = 0; i < kFromSide; ++i) {
        for (int j = 0; j < kFromSide; ++j) rows[i][j] = hn::LoadU(kFloats, source + i * from.row + j * from.column);
        if constexpr (kKind == Transform::Weight) {
          const auto count = [](Floats tap) { return hn::IfThenElseZero(hn::Eq(tap, splat(0)), splat(1)); };
          zeros += count(rows[i][0]) + count(rows[i][1]) + count(rows[i][2]);
        }
        rows[i] = transform_line<kKind>(rows[i]);
      }
      Floats total = splat(0);
      for (int j = 0; j < kToSide; ++j) {
        Line column{};
        for (int i = 0; i < kFromSide; ++i) column[i] = rows[i][j];
        column = transform_line<kKind>(column);
        for (int i = 0; i < kToSide; ++i) {
          hn::StoreU(column[i], kFloats, target + i * to.row + j * to.column);
          total += column[i];
        }
      }
      if constexpr (kToSide < 4) residue = hn::MulAdd(total, splat(0), residue);
    }
  }
  // A random draw leaves a lone zero now and then.
  if constexpr (kKind == Transform::Weight) return hn::GetLane(hn::SumOfLanes(kFloats, zeros)) <= 1;
  return hn::AllFalse(kFloats, hn::IsNaN(residue));
}

}  // namespace

bool transform_any(Transform kind, const Squares& from, const Squares& to, int64_t count, int64_t channels) {
  switch (kind) {
    case Transform::Input: return transform_squares<Transform::Input, 4, 4>(from, to, count, channels);
    case Transform::Weight: return transform_squares<Transform::Weight, 3, 4>(from, to, count, channels);
    case Transform::Output: return transform_squares<Transform::Output, 4, 2>(from, to, count, channels);
    case Transform::OutputGradient:
      return transform_squares<Transform::OutputGradient, 2, 4>(from, to, count, channels);
    default: return transform_squares<Transform::WeightGradient, 4, 3>(from, to, count, channels);
  }
}

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(transform_any);

bool winograd::transform(Transform kind, const Squares& from, const Squares& to, std::int64_t count,
                         std::int64_t channels) {
  return HWY_DYNAMIC_DISPATCH(transform_any)(kind, from, to, count, channels);
}

}  // namespace treadle::cpu
#endif
